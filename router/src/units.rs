//! Durations and sizes as people write them.

use std::time::Duration;

/// Far beyond any real use, and small enough that deadlines cannot overflow.
const LONGEST_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;

/// Reads seconds (`30`, `0.5`) or a number with a unit (`500ms`, `5m`, `2h`, `5d`).
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let units = [("", 1.0), ("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    match scaled(text, &units) {
        Some(seconds) if seconds <= LONGEST_SECONDS => Ok(Duration::from_secs_f64(seconds)),
        Some(_) => Err(format!("{text:.40} is longer than 100 years")),
        None => Err(format!("{} is not a duration; write seconds, or 500ms, 5m, 2h or 5d", quoted(text))),
    }
}

/// As [`parse_duration`], where zero makes no sense.
pub fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "it must be longer than 0".into())
}

/// Reads bytes (`4096`) or a number with a unit (`64KiB`, `1MiB`, `2GB`).
pub fn parse_size(text: &str) -> Result<u64, String> {
    const KIB: f64 = 1024.0;
    let units = [
        ("", 1.0),
        ("B", 1.0),
        ("KiB", KIB),
        ("MiB", KIB * KIB),
        ("GiB", KIB * KIB * KIB),
        ("TiB", KIB * KIB * KIB * KIB),
        ("kB", 1e3),
        ("MB", 1e6),
        ("GB", 1e9),
        ("TB", 1e12),
    ];
    scaled(text, &units)
        .map(|bytes| bytes as u64)
        .ok_or_else(|| format!("{} is not a size; write bytes, or 64KiB, 1MiB or 2GiB", quoted(text)))
}

/// A user's text made fit for an error message: short, quoted, and on one line.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    const SHOWN_BYTES: usize = 60;
    let text = text.as_ref();
    let shown = String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]);
    format!("{shown:?}{}", if text.len() > SHOWN_BYTES { "..." } else { "" })
}

pub(crate) fn is_json(text: &[u8]) -> bool {
    serde_json::from_slice::<&serde_json::value::RawValue>(text).is_ok()
}

/// Digits and nothing else. A number that is too large saturates, and so meets the size limit.
pub(crate) fn unsigned(digits: &[u8], radix: u32) -> Option<u64> {
    let append = |number: u64, &digit: &u8| {
        Some(number.saturating_mul(radix.into()).saturating_add(char::from(digit).to_digit(radix)?.into()))
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}

/// The digits of a number. Formatting takes many times as long.
#[inline]
pub(crate) fn hexadecimal(number: u64) -> impl Iterator<Item = u8> {
    (0..number.max(1).ilog2() / 4 + 1).rev().map(move |place| hexadecimal_digit(number, place))
}

/// One digit of a number, counting places from the right.
#[inline]
pub(crate) fn hexadecimal_digit(number: u64, place: u32) -> u8 {
    b"0123456789abcdef"[(number >> (4 * place) & 15) as usize]
}

fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_start()))?;
    Some(number.parse::<f64>().ok()? * scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, millis) in
            [("30", 30_000), ("0.5", 500), ("500ms", 500), ("5m", 300_000), ("1.5H", 5_400_000)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "soon", "5x", "1e9", "NaN", "1.2.3", "1,5", "99999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes() {
        for (text, bytes) in [("10", 10), ("64KiB", 65_536), ("1 mib", 1 << 20), ("2MB", 2_000_000)] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "-1", "1M", "big"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
