//! Which web pages may call. A browser reaches ports that the author of a page cannot, such as those
//! on loopback.

use std::net::IpAddr;

use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Request, Response, StatusCode, Uri};
use tao_model::{Excerpt, Reason, Result};
use tonic::body::Body;

/// Returns an origin as a browser writes it: in lower case, and without a default port or a slash.
pub fn parse_origin(text: &str) -> Result<HeaderValue, &'static str> {
    let origin = || {
        let uri: Uri = text.trim().to_ascii_lowercase().parse().ok()?;
        let (scheme, authority) = (uri.scheme_str()?, uri.authority()?.as_str());
        let default_port = if scheme == "https" { ":443" } else { ":80" };
        let host = authority.strip_suffix(default_port).unwrap_or(authority);
        let is_bare = uri.path_and_query()? == "/" && !host.contains(['*', '@']);
        format!("{scheme}://{host}").try_into().ok().filter(|_| is_bare)
    };
    origin().ok_or("write an origin without a path or wildcard, such as https://app.example.com")
}

/// The origin of the page that is calling, if any.
pub fn check_origin(headers: &HeaderMap, allowed: &[HeaderValue]) -> Result<Option<HeaderValue>> {
    match headers.get(header::ORIGIN) {
        Some(origin) if !allowed.contains(origin) => {
            Err(Reason::PermissionDenied.because(format!(
                "pages from {} may not call this server; name the origin in --cors-origin",
                Excerpt(&String::from_utf8_lossy(origin.as_bytes()))
            )))
        }
        origin => Ok(origin.cloned()),
    }
}

/// Whether the host's name is absent, localhost or an IP address. This stops DNS rebinding, in which a
/// web page points its own name at 127.0.0.1 to make a browser read a loopback port.
pub fn host_is_ip_or_localhost<B>(request: &Request<B>) -> bool {
    let is_local = |name: &Authority| {
        name.host().eq_ignore_ascii_case("localhost")
            || name.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    let header = request.headers().get(header::HOST);
    header.is_none_or(|host| Authority::try_from(host.as_bytes()).is_ok_and(|it| is_local(&it)))
        && request.uri().authority().is_none_or(is_local)
}

/// The answer to a browser that asks whether a page may make a call.
pub fn preflight(request: &HeaderMap) -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("POST"));
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, 7200.into());
    // Older versions of Chrome need this before a public page may call a private address.
    headers.insert("access-control-allow-private-network", HeaderValue::from_static("true"));
    let wanted = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    headers.extend(wanted.map(|names| (header::ACCESS_CONTROL_ALLOW_HEADERS, names)));
    response
}

/// Lets the page with this origin read a response.
pub fn allow(response: &mut HeaderMap, origin: Option<HeaderValue>) {
    response.insert(header::VARY, HeaderValue::from_static("origin"));
    response.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, header::RETRY_AFTER.into());
    response.extend(origin.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_taken_as_people_type_it() {
        for text in ["https://app.test", "https://App.Test/", " HTTPS://app.test:443"] {
            assert_eq!(parse_origin(text).unwrap(), "https://app.test");
        }
        assert_eq!(parse_origin("http://[::1]:8080/").unwrap(), "http://[::1]:8080");
        for text in
            ["*", "null", "app.test", "app.test:80", "https://*.test", "https://app.test/a", ""]
        {
            assert!(parse_origin(text).is_err(), "{text}");
        }
    }
}
