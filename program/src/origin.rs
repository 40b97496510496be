//! Keeps web pages from driving a server through a visitor's browser.
//!
//! A page can send requests to loopback, which `Origin` betrays, or point its own name at
//! loopback, which `Host` betrays.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{HOST, ORIGIN};

use crate::listen::{host_name, is_loopback, split_address};
use crate::tls::ServerTls;

pub(crate) struct OwnHosts {
    names: Vec<String>,
    /// Behind address translation a server cannot know its addresses, and no page can rebind one.
    any_ip: bool,
    tls: Option<ServerTls>,
}

impl OwnHosts {
    /// `given` holds hosts, `HOST:PORT`s or URLs.
    pub fn new(bound: IpAddr, given: &[String], tls: Option<ServerTls>) -> Self {
        let mut names = vec!["localhost".to_owned()];
        for text in given {
            let address = text
                .split_once("://")
                .map_or(text.as_str(), |(_, rest)| rest);
            names.extend(host_of(address.trim_end_matches('/')).map(str::to_owned));
        }
        let any_ip = !is_loopback(bound);
        if any_ip {
            names.extend(host_name());
        }
        Self { names, any_ip, tls }
    }

    /// Why the request is refused, if it is.
    pub fn objection(&self, headers: &HeaderMap) -> Option<String> {
        let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        // No browser leaves Host out, but some health checks do.
        let host = header(HOST.as_str());
        if let Some(host) = host.filter(|host| !self.is_own(host)) {
            return Some(format!(
                "this server is not known as `{host}`; use the address it printed, or advertise that name"
            ));
        }
        let foreign_origin = header(ORIGIN.as_str()).is_some_and(|origin| {
            let authority = origin
                .strip_prefix("http://")
                .or(origin.strip_prefix("https://"));
            !authority
                .zip(host)
                .is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
        });
        // Images and frames carry no Origin. Following a link to the console is fine.
        let embedded = matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"))
            && header("sec-fetch-dest") != Some("document");
        (foreign_origin || embedded).then(|| {
            "pages from other sites may not use this server; open its own address".to_owned()
        })
    }

    fn is_own(&self, authority: &str) -> bool {
        host_of(authority).is_some_and(|host| {
            self.names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(host))
                || host.parse().is_ok_and(|ip| self.any_ip || is_loopback(ip))
                || self.tls.as_ref().is_some_and(|tls| tls.covers(host))
        })
    }
}

fn host_of(authority: &str) -> Option<&str> {
    split_address(authority).ok()?.0
}
