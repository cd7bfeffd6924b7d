use std::fs;

use serde_json::json;

use super::servers::{HOST, IDENTITY, Server};
use super::{Laptop, cluster_at, kubeconfig};
use crate::{assert_refused, feed, text};

#[test]
fn every_command_names_the_broken_file_wherever_it_was_found() {
    let laptop = Laptop::of(&Server::empty_cluster("https"));
    let sound = laptop.write("sound", fs::read_to_string(laptop.path("config")).unwrap());
    let broken =
        laptop.write("config", "users:\n- name: me\n  user:\n    token: hunter2\n   oops: [\n");
    for (args, code) in [
        (&["incidents"][..], 1),
        (&["explain", "web-0"], 1),
        (&["agents"], 1),
        (&["drain-check", "--node=n"], 3),
    ] {
        for (variable, value) in [
            ("KUBECONFIG", String::new()),
            ("KUBECONFIG", format!("{sound}:{broken}")),
            ("MOUNTSCOPE_KUBECONFIG", broken.clone()),
        ] {
            let output = feed(laptop.command(args).env(variable, value), b"");
            assert_refused(&output, code, &format!("cannot use the kubeconfig {broken}: line 5"));
            assert!(!text(&output.stderr).contains("hunter2"), "{output:?}");
        }
    }
}

#[test]
fn a_fault_is_named_and_no_value_is_quoted() {
    let laptop = Laptop::new(json!({}), json!({}));
    let with_user = |user| kubeconfig(cluster_at("https://localhost:1"), user).to_string();
    let certificate = laptop.write("me.crt", IDENTITY.cert.pem());
    let other_key = laptop.write("other.key", rcgen::KeyPair::generate().unwrap().serialize_pem());
    for (content, fault) in [
        ("hunter2".to_owned(), "line 1, column 1: expected"),
        ("users: hunter2".to_owned(), "expected"),
        ("users:\n- name: me\n  user: hunter2".to_owned(), "line 3"),
        ("users: *hunter2".to_owned(), "anchor"),
        ("users: !hunter2!x y".to_owned(), "line 1"),
        ("current-context: \"hunter2".to_owned(), "line 1"),
        (with_user(json!({"token": "hunter2\n"})), "its token has a line break"),
        (with_user(json!({"token": "hunter2\u{1}x"})), "its token has a line break"),
        (with_user(json!({"token": "t", "as": "hunter2\n"})), "whom it impersonates"),
        (
            with_user(
                json!({"auth-provider": {"name": "gcp", "config": {"id-token": "hunter2\n"}}}),
            ),
            "its auth-provider is not oidc",
        ),
        (
            with_user(json!({})).replace(r#""user":"me""#, r#""user":"gone""#),
            "it has no user \"gone\", which the context \"test\" names",
        ),
        (with_user(json!({"exec": {"interactiveMode": "hunter2"}})), "expected one of Never"),
        (
            with_user(json!({"client-key-data": "hunter2!"})),
            "its client-key is not valid: it is not base64",
        ),
        (with_user(json!({"client-certificate": "me.crt"})), "no client-key"),
        (
            with_user(json!({"client-certificate": certificate, "client-key": other_key})),
            "is not that of the client certificate",
        ),
        (with_user(json!({"tokenFile": "gone"})), ".kube/gone"),
        (
            with_user(json!({}))
                .replace(r#""current-context":"test""#, r#""current-context":"old""#),
            "it has no context \"old\"",
        ),
    ] {
        let file = laptop.write("config", content);
        laptop.assert_fails(&[], &format!("cannot use the kubeconfig {file}: "));
        laptop.assert_fails(&[], fault);
    }
}

#[test]
fn of_a_key_that_is_given_twice_the_last_counts() {
    let server = Server::empty_cluster("https");
    let laptop = Laptop::of(&server);
    let once = fs::read_to_string(laptop.path("config")).unwrap();
    let twice = once
        .replace(r#""token":"t""#, r#""tokenFile":"gone","tokenFile":"token""#)
        .replace(r#""current-context""#, r#""current-context":"old","current-context""#);
    laptop.write("config", twice);
    laptop.write("token", "the-last\n");
    laptop.assert_connects(&[]);
    assert_eq!(server.take_requests()[0].header("authorization"), "Bearer the-last");
}

#[test]
fn a_plain_http_server_needs_no_user() {
    let server = Server::empty_cluster("http");
    let laptop = Laptop::of(&server);
    let mut config = kubeconfig(json!({"server": server.url(HOST)}), json!({}));
    config["users"] = json!([]);
    laptop.write("config", config);
    laptop.assert_connects(&[]);
}

#[test]
fn only_a_missing_or_empty_kubeconfig_is_none() {
    let laptop = Laptop::new(json!({}), json!({}));
    laptop.write("config", "apiVersion: v1\nclusters: null\ncurrent-context: \"\"\n");
    laptop.assert_fails(&[], "found no kubeconfig");
    assert_refused(&feed(&mut laptop.command(&["explain", "web-0"]), b""), 1, "no agent answers");
    let gone = laptop.path("gone").display().to_string();
    laptop.assert_fails(
        &[("KUBECONFIG", &gone)],
        &format!("found no kubeconfig in KUBECONFIG ({gone})"),
    );
}

#[test]
fn a_list_of_files_is_merged_as_by_kubectl() {
    let server = Server::empty_cluster("https");
    let laptop = Laptop::of(&server);
    let first = laptop.write(
        "first",
        "current-context: \"\"\nusers:\n- name: me\n  user: {token: \"\", tokenFile: token}\n",
    );
    laptop.write("token", "from-the-first\n");
    let list =
        format!("{}::{first}:{}", laptop.path("gone").display(), laptop.path("config").display());
    laptop.assert_connects(&[("KUBECONFIG", &list)]);
    assert_eq!(server.take_requests()[0].header("authorization"), "Bearer from-the-first");
}

#[test]
fn the_server_is_verified_as_the_kubeconfig_says() {
    let server = Server::empty_cluster("https");
    let laptop = |cluster| Laptop::new(cluster, json!({"token": "t"}));
    let mut cluster = cluster_at(&format!("{HOST}:{}", server.port));
    cluster["tls-server-name"] = json!("api.test");
    laptop(cluster.clone()).assert_connects(&[]);
    cluster["tls-server-name"] = json!("other.test");
    laptop(cluster).assert_fails(&[], "not valid for name");

    let stranger = laptop(json!({"server": server.url(HOST), "certificate-authority": "ca.crt"}));
    stranger
        .write("ca.crt", rcgen::generate_simple_self_signed([HOST.to_owned()]).unwrap().cert.pem());
    stranger.assert_fails(&[], "invalid peer certificate");
    laptop(json!({"server": server.url(HOST), "insecure-skip-tls-verify": true}))
        .assert_connects(&[]);
}
