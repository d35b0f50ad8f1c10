//! An SVG bar chart of hopperq against the best other server in each row.

use crate::report::Standing;

const WIDTH: f64 = 760.0;
const PLOT_LEFT: f64 = 190.0;
const PLOT_RIGHT: f64 = 620.0;
const PLOT_TOP: f64 = 56.0;
const LINE_HEIGHT: f64 = 20.0;
const MOST_TICKS: f64 = 10.0;
// Middle tones, which show on a light page and on a dark one.
const INK: &str = "#768390";
const WON: &str = "#2f86d6";
const LOST: &str = "#dd6b20";

pub fn draw(standings: &[Standing]) -> String {
    let bars: Vec<_> = standings.iter().filter_map(|it| Some((&it.row.name, it.advantage()?))).collect();
    // The scale counts doublings, and always has room for a loss.
    let doublings = || bars.iter().map(|(_, (_, ratio))| ratio.log2());
    let (low, high) = (doublings().fold(-1.0, f64::min).floor(), doublings().fold(1.0, f64::max).ceil());
    let x =
        |doublings: f64| (PLOT_LEFT + (doublings - low) / (high - low) * (PLOT_RIGHT - PLOT_LEFT)).round();
    let bottom = PLOT_TOP + LINE_HEIGHT * bars.len() as f64;
    let text = |x: f64, y: f64, anchor: &str, words: &str| {
        format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
    };
    let rule = |x: f64, opacity: f64| {
        format!(r#"<path d="M{x} {PLOT_TOP}V{bottom}" stroke="{INK}" stroke-opacity="{opacity}"/>"#)
    };

    let title = "hopperq against the best peer: longer to the right is better (log scale)";
    let size = format!(r#"width="{WIDTH}" viewBox="0 0 {WIDTH} {}""#, bottom + 8.0);
    let style = format!(r#"font-family="sans-serif" font-size="13" fill="{INK}""#);
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" {size} {style} role="img"><title>{title}</title>"#
        ),
        text(WIDTH / 2.0, 20.0, "middle", title),
    ];
    let step = ((high - low) / MOST_TICKS).ceil() as i32;
    for tick in (low as i32..=high as i32).filter(|tick| tick % step == 0) {
        let label = format!("{}{}x", if tick < 0 { "1/" } else { "" }, 2f64.powi(tick.abs()));
        lines.extend([rule(x(tick.into()), 0.25), text(x(tick.into()), PLOT_TOP - 8.0, "middle", &label)]);
    }
    for (index, (name, (peer, ratio))) in bars.iter().enumerate() {
        let middle = PLOT_TOP + LINE_HEIGHT * (index as f64 + 0.5);
        let (start, end, colour) = (x(0.0), x(ratio.log2()), if *ratio < 1.0 { LOST } else { WON });
        lines.extend([
            text(PLOT_LEFT - 12.0, middle + 4.0, "end", name),
            format!(r#"<path d="M{start} {middle}H{end}" stroke="{colour}" stroke-width="13"/>"#),
            text(start.max(end) + 6.0, middle + 4.0, "start", &format!("{ratio:.2}x {peer}")),
        ]);
    }
    lines.extend([rule(x(0.0), 1.0), "</svg>\n".into()]);
    lines.join("\n")
}
