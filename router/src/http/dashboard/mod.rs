//! The page at `/`: one reply that holds its own style and script, and may run nothing else.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::{Outcome, Request};
use crate::Context;

const STYLE: &str = include_str!("style.css");
/// Each after those that it imports. They share one scope in the page, so their names must differ.
const MODULES: [&str; 10] = [
    include_str!("view.js"),
    include_str!("server.js"),
    include_str!("charts.js"),
    include_str!("history.js"),
    include_str!("commands.js"),
    include_str!("detail.js"),
    include_str!("queues.js"),
    include_str!("stream.js"),
    include_str!("cluster.js"),
    include_str!("main.js"),
];

struct Page {
    html: String,
    policy: String,
}

/// The policy names hashes, not `'self'`, since this origin also serves whatever clients have stored.
static PAGE: LazyLock<Page> = LazyLock::new(|| {
    let lines = MODULES.iter().flat_map(|module| module.lines());
    let script = lines.filter(|line| !line.starts_with("import ")).collect::<Vec<_>>().join("\n");
    let hash = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
    Page {
        html: include_str!("page.html")
            .replace("</style>", &format!("{STYLE}</style>"))
            .replace("</script>", &format!("{script}</script>")),
        policy: format!(
            "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; connect-src 'self'; img-src data:; \
             base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
            hash(&script),
            hash(STYLE),
        ),
    }
});

pub fn page(request: &mut Request<'_>, context: &mut Context<'_>) -> Outcome {
    request.reply.page(context, &PAGE.policy, &PAGE.html)
}
