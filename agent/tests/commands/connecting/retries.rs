use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use mountscope::cluster::client::{Access, Kubernetes};
use serde_json::json;

use super::servers::{RUNTIME, Reply, Server};
use super::{Laptop, cluster_at};
use crate::feed;

fn failing_at_first(times: usize, fault: fn() -> Reply) -> Server {
    Server::start(
        "https",
        move |request, before| {
            if before < times { fault() } else { Reply::of_empty_cluster(request) }
        },
    )
}

#[test]
fn one_bad_answer_does_not_fail_a_command() {
    let faults: [fn() -> Reply; 4] = [
        || Reply::with_header(429, "Content-Type: text/plain", "Too many requests"),
        || Reply::failure(503, "ServiceUnavailable"),
        || Reply::Bytes(String::new()),
        || {
            Reply::Bytes(
                "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{"
                    .to_owned(),
            )
        },
    ];
    for fault in faults {
        Laptop::of(&failing_at_first(1, fault)).assert_connects(&[]);
        let output =
            feed(&mut Laptop::of(&failing_at_first(1, fault)).command(&["incidents"]), b"");
        assert!(output.status.success(), "{output:?}");
    }
}

#[test]
fn a_request_that_is_never_answered_is_made_again() {
    Laptop::of(&failing_at_first(1, || Reply::Silence)).assert_connects(&[]);
}

#[test]
fn a_server_that_asks_for_a_pause_gets_it_as_often_as_it_asks() {
    let (server, began) = (
        failing_at_first(3, || Reply::with_header(429, "Retry-After: 1", "Later")),
        Instant::now(),
    );
    Laptop::of(&server).assert_connects(&[]);
    assert!(began.elapsed() >= Duration::from_secs(3));
}

#[test]
fn what_will_not_pass_soon_is_reported() {
    let faults: [(fn() -> Reply, _, _); 3] = [
        (|| Reply::with_header(429, "Retry-After: 3600", "Much later"), "Much later", 1),
        (|| Reply::failure(401, "Unauthorized"), "Unauthorized", 1),
        (|| Reply::failure(500, "InternalError"), "InternalError", 3),
    ];
    for (fault, complaint, tries) in faults {
        let server = failing_at_first(usize::MAX, fault);
        Laptop::of(&server).assert_fails(&[], complaint);
        assert_eq!(server.take_requests().len(), tries, "{complaint}");
    }
}

#[test]
fn a_server_that_cannot_be_connected_to_is_tried_once() {
    // It stands for a proxy that refuses the tunnel, and counts the tries.
    let server = Server::start("http", |_, _| Reply::failure(400, "BadRequest"));
    let mut cluster = cluster_at(&server.url("localhost").replace("http", "https"));
    cluster["proxy-url"] = json!(server.url("localhost"));
    Laptop::new(cluster, json!({})).assert_fails(&[], "does not answer");
    assert_eq!(server.take_requests().len(), 1);
}

fn page(pods: &[&str], next: &str) -> Reply {
    let names = pods.iter().filter_map(|pod| pod.split_once('/'));
    let items: Vec<_> = names
        .map(|(namespace, name)| json!({"metadata": {"namespace": namespace, "name": name}}))
        .collect();
    Reply::json(200, json!({"metadata": {"continue": next}, "items": items}))
}

fn list_pods(server: &Server) -> anyhow::Result<Vec<String>> {
    let laptop = Laptop::new(cluster_at(&server.url("localhost")), json!({}));
    RUNTIME.block_on(async {
        let access = Access { kubeconfig: Some(laptop.path("config")), context: None };
        let (kubernetes, mut names) = (Kubernetes::connect(&access, None).await?, Vec::new());
        let take =
            |pod: Pod| names.push(format!("{}/{}", pod.namespace().unwrap(), pod.name_any()));
        kubernetes.list(kubernetes.api(None), "", take).await?;
        Ok(names)
    })
}

#[test]
fn a_list_that_expires_halfway_gives_each_object_once() {
    let server = Server::start("https", |request, before| {
        match (request.line.split_once("continue="), before) {
            (None, 0) => page(&["a/2", "a/3"], "old"),
            (None, _) => page(&["a/1", "a/2"], "new"),
            (Some((_, token)), _) if token.starts_with("new") => page(&["a/3", "b/3"], ""),
            _ => Reply::failure(410, "Expired"),
        }
    });
    assert_eq!(list_pods(&server).unwrap(), ["a/2", "a/3", "a/1", "b/3"]);
}

#[test]
fn a_list_that_always_expires_is_an_error_and_no_short_list() {
    let server = Server::start("https", |request, _| match request.line.contains("continue=") {
        true => Reply::failure(410, "Expired"),
        false => page(&["a/1"], "old"),
    });
    assert!(list_pods(&server).unwrap_err().to_string().contains("Expired"));
}
