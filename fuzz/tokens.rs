//! The tokens file: it never opens a server up, its errors name a line and show no token, and the way an
//! editor saves it makes no difference.

use hopperq::router::access::Tokens;

const SECRET: &str = "Zq7Xw";

pub fn file(input: &[u8]) {
    let text = String::from_utf8_lossy(input).replace('\u{feff}', "").replace('$', SECRET);
    let parsed = Tokens::parse(&text);
    match &parsed {
        Ok(tokens) => assert!(tokens.is_guarded()),
        Err(fault) => assert!(fault.contains("line ") && !fault.contains(SECRET), "{fault}"),
    }
    let from_windows = format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', " \r\n"));
    assert_eq!(shown(&parsed), shown(&Tokens::parse(&from_windows)));
}

/// Sorted, since tokens are kept in no particular order.
fn shown(parsed: &Result<Tokens, String>) -> Vec<String> {
    let mut parts: Vec<_> = format!("{parsed:?}").split(['{', '}']).map(str::to_owned).collect();
    parts.sort();
    parts
}
