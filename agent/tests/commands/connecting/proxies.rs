use serde_json::json;

use super::servers::{HOST, Proxy, Server};
use super::{Laptop, cluster_at};

fn behind(proxy_url: &str, server_url: &str) -> Laptop {
    let mut cluster = cluster_at(server_url);
    cluster["proxy-url"] = json!(proxy_url);
    Laptop::new(cluster, json!({"token": "t"}))
}

#[test]
fn each_kind_of_proxy_is_used_with_its_password() {
    let server = Server::empty_cluster("https");
    for scheme in ["http", "https", "socks5"] {
        let proxy = Proxy::start(scheme, &server);
        for variable in ["HTTPS_PROXY", "https_proxy"] {
            Laptop::of(&server).assert_connects(&[(variable, &proxy.url())]);
            assert_eq!(proxy.take_wish(), Some(format!("CONNECT {HOST}:{}", server.port)));
        }
        // No exemption holds for the kubeconfig's proxy, and the proxy resolves the name.
        behind(&proxy.url(), &server.url("localhost")).assert_connects(&[("NO_PROXY", "*")]);
        assert_eq!(proxy.take_wish(), Some(format!("CONNECT localhost:{}", server.port)));
    }
    assert!(
        server
            .take_requests()
            .iter()
            .all(|request| request.header("proxy-authorization").is_empty())
    );
}

#[test]
fn plain_http_is_forwarded_by_the_proxy_for_http() {
    let server = Server::empty_cluster("http");
    let (laptop, proxy) = (Laptop::of(&server), Proxy::start("http", &server));
    for variable in ["HTTP_PROXY", "http_proxy"] {
        laptop.assert_connects(&[(variable, proxy.url().trim_start_matches("http://"))]);
        let wish = proxy.take_wish().unwrap();
        assert!(wish.starts_with(&format!("GET {}/api", server.url(HOST))), "{wish}");
    }
    laptop.assert_connects(&[("HTTPS_PROXY", &proxy.url())]);
    assert_eq!(proxy.take_wish(), None);
}

#[test]
fn the_environments_proxy_is_passed_by_where_go_passes_it_by() {
    let server = Server::empty_cluster("https");
    let proxy = Proxy::start("http", &server);
    for (host, variable, value, is_proxied) in [
        (HOST, "NO_PROXY", "corp.test, 0.0.0.0/8,", false),
        (HOST, "no_proxy", &format!("{HOST}:{}", server.port), false),
        (HOST, "NO_PROXY", &format!("{HOST}:1"), true),
        (HOST, "https_proxy", "ftp://the-capitals-win", true),
        ("127.0.0.1", "NO_PROXY", "", false),
        ("localhost", "NO_PROXY", "", false),
    ] {
        behind("", &server.url(host))
            .assert_connects(&[("HTTPS_PROXY", &proxy.url()), (variable, value)]);
        assert_eq!(proxy.take_wish().is_some(), is_proxied, "{host} with {variable}={value}");
    }
}

#[test]
fn a_proxys_password_is_in_no_error() {
    let server = Server::empty_cluster("https");
    let (http, socks) = (Proxy::start("http", &server).port, Proxy::start("socks5", &server).port);
    for (url, complaint) in [
        (
            format!("http://me:hunter2@127.0.0.1:{http}"),
            format!(
                "(through the proxy 127.0.0.1:{http}) does not answer: tunnel error: proxy authorization required"
            ),
        ),
        (
            format!("http://me:1/hunter2#@127.0.0.1:{http}"),
            "proxy authorization required".to_owned(),
        ),
        (format!("socks5://me:hunter2@127.0.0.1:{socks}"), "SOCKS error".to_owned()),
        (
            format!("ftp://me:hunter2@127.0.0.1:{http}"),
            "scheme is http, https or socks5".to_owned(),
        ),
        ("http://me:hunter2@no host".to_owned(), "no valid host".to_owned()),
        ("http://me:hunter2".to_owned(), "port is not a number".to_owned()),
    ] {
        behind(&url, &server.url(HOST)).assert_fails(&[], &complaint);
        Laptop::of(&server).assert_fails(&[("HTTPS_PROXY", &url)], &complaint);
    }
    assert!(server.take_requests().is_empty());
}
