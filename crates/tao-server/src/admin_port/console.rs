//! The console's files, which are part of the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each file's URL path, content type and content.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
    ("/console.css", "text/css; charset=utf-8", include_str!("../../console/console.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../../console/icon.svg")),
    ("/api.js", SCRIPT, include_str!("../../console/api.js")),
    ("/charts.js", SCRIPT, include_str!("../../console/charts.js")),
    ("/dom.js", SCRIPT, include_str!("../../console/dom.js")),
    ("/drawing.js", SCRIPT, include_str!("../../console/drawing.js")),
    ("/explorer.js", SCRIPT, include_str!("../../console/explorer.js")),
    ("/main.js", SCRIPT, include_str!("../../console/main.js")),
    ("/rates.js", SCRIPT, include_str!("../../console/rates.js")),
    ("/topology.js", SCRIPT, include_str!("../../console/topology.js")),
];

pub fn has(path: &str) -> bool {
    FILES.iter().any(|(known, ..)| *known == path)
}

pub fn files<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(path, kind, text)| {
        router.route(path, get(move || std::future::ready(([(header::CONTENT_TYPE, kind)], text))))
    })
}
