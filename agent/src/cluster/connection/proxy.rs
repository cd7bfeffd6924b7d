//! Which proxy a server is reached through, by the rules of Go's `net/http`.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use hyper::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

/// The part of a URL that may be printed.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    /// An IPv6 address has its brackets.
    host: String,
    port: u16,
}

impl Endpoint {
    pub fn of(url: &Uri) -> Self {
        let default_port = match url.scheme_str() {
            Some("http") => 80,
            Some("socks5" | "socks5h") => 1080,
            _ => 443,
        };
        Self {
            host: url.host().unwrap_or_default().to_ascii_lowercase(),
            port: url.port_u16().unwrap_or(default_port),
        }
    }

    pub fn url(&self, scheme: &str) -> Result<Uri, hyper::http::uri::InvalidUri> {
        format!("{scheme}://{self}").parse()
    }

    fn address(&self) -> Option<IpAddr> {
        let address: IpAddr = self.host.trim_matches(['[', ']']).parse().ok()?;
        Some(address.to_canonical())
    }

    fn is_exempt(&self, no_proxy: &str) -> bool {
        self.host == "localhost"
            || self.address().is_some_and(|address| address.is_loopback())
            || no_proxy.split(',').any(|entry| self.matches(&entry.trim().to_ascii_lowercase()))
    }

    /// An entry that makes no sense matches nothing.
    fn matches(&self, entry: &str) -> bool {
        if entry == "*" {
            return true;
        }
        if let Some(address) = self.address() {
            return entry.parse::<IpNet>().is_ok_and(|network| network.contains(&address))
                || entry.parse() == Ok(address)
                || entry.parse() == Ok(SocketAddr::new(address, self.port));
        }
        let (domain, port) = entry.split_once(':').unwrap_or((entry, ""));
        if domain.is_empty() || !(port.is_empty() || port.parse() == Ok(self.port)) {
            return false;
        }
        match domain.strip_prefix("*.").or(domain.strip_prefix('.')) {
            Some(parent) => self.host.ends_with(&format!(".{parent}")),
            None => self.host == domain || self.host.ends_with(&format!(".{domain}")),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Https,
    Socks5,
}

/// It has no `Debug`, so that the password cannot reach a message.
#[derive(Clone)]
pub struct Proxy {
    pub protocol: Protocol,
    pub endpoint: Endpoint,
    /// The user and the password.
    pub login: Option<(String, String)>,
}

impl Proxy {
    pub fn from_environment(server: &Uri) -> Result<Option<Self>> {
        let variable = |name: &str| {
            let spellings = [name.to_owned(), name.to_ascii_lowercase()];
            spellings.into_iter().find_map(|name| {
                Some((std::env::var(&name).ok().filter(|value| !value.is_empty())?, name))
            })
        };
        let wanted = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
        let Some((url, name)) = variable(wanted) else { return Ok(None) };
        let (no_proxy, _) = variable("NO_PROXY").unwrap_or_default();
        if Endpoint::of(server).is_exempt(&no_proxy) {
            return Ok(None);
        }
        url.parse().map(Some).with_context(|| format!("the variable {name} is not valid"))
    }
}

/// No error quotes the text: where it is malformed, any part of it may be the password.
impl FromStr for Proxy {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let scheme = scheme.to_ascii_lowercase();
        let protocol = match &*scheme {
            "http" => Protocol::Http,
            "https" => Protocol::Https,
            "socks5" | "socks5h" => Protocol::Socks5,
            _ => bail!("a proxy's scheme is http, https or socks5"),
        };
        // Cut off first, since a URL's parser takes a password with a slash for the host and port.
        let (login, address) = match rest.rsplit_once('@') {
            Some((login, address)) => (Some(login.split_once(':').unwrap_or((login, ""))), address),
            None => (None, rest),
        };
        let url: Uri =
            format!("{scheme}://{address}").parse().context("it has no valid host and port")?;
        let is_only_host = url.authority().map(|authority| authority.as_str()) == url.host();
        ensure!(is_only_host || url.port().is_some(), "its port is not a number");
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|(user, password)| (decode(user), decode(password)));
        Ok(Self { protocol, endpoint: Endpoint::of(&url), login })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, is_exempt) in [
            ("https://api.corp.test", "", false),
            ("https://api.corp.test", "*", true),
            ("https://api.corp.test", "other.test, *", true),
            ("https://api.corp.test", "corp.test", true),
            ("https://API.corp.test", " ,Corp.Test ,", true),
            ("https://corp.test", "corp.test", true),
            ("https://corp.test", ".corp.test", false),
            ("https://corp.test", "*.corp.test", false),
            ("https://api.corp.test", ".corp.test", true),
            ("https://api.corp.test", "*.corp.test", true),
            ("https://api.megacorp.test", "corp.test", false),
            ("https://api.corp.test", "corp.test:443", true),
            ("http://api.corp.test", "corp.test:443", false),
            ("https://api.corp.test:6443", "corp.test:443", false),
            ("https://api.corp.test.", ",", false),
            ("https://api.corp.test", "<local>,10.0.0.0/99,:443,corp.test", true),
            ("https://10.1.2.3:6443", "10.1.2.3", true),
            ("https://10.1.2.3:6443", "10.1.2.3:6443", true),
            ("https://10.1.2.3:6443", "10.1.2.3:443", false),
            ("https://10.1.2.3", "10.9.9.9/8", true),
            ("https://10.1.2.3", "10.0.0.0/16,10.*,2.3", false),
            ("https://[fd00::1]:6443", "fd00::/8", true),
            ("https://[fd00::1]:6443", "fd00:0::1", true),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
            ("https://[fd00::1]:6443", "[fd00::1]:443", false),
            ("https://localhost:6443", "", true),
            ("https://127.8.9.1", "", true),
            ("https://[::1]", "", true),
        ] {
            let endpoint = Endpoint::of(&server.parse().unwrap());
            assert_eq!(endpoint.is_exempt(no_proxy), is_exempt, "{server} with {no_proxy:?}");
        }
    }

    #[test]
    fn a_proxys_address_is_told_from_its_login() {
        for (url, protocol, endpoint, password) in [
            ("proxy:3128", Protocol::Http, "proxy:3128", None),
            ("HTTP://proxy/", Protocol::Http, "proxy:80", None),
            ("https://me:p%40ss@proxy", Protocol::Https, "proxy:443", Some("p@ss")),
            ("socks5h://me:12/3@4#5@[::1]", Protocol::Socks5, "[::1]:1080", Some("12/3@4#5")),
        ] {
            let proxy: Proxy = url.parse().unwrap();
            assert_eq!((proxy.protocol, &*proxy.endpoint.to_string()), (protocol, endpoint));
            assert_eq!(proxy.login.map(|(_, password)| password).as_deref(), password);
        }
    }
}
