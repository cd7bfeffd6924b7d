//! The commands and `mountscope cluster` against a simulated API server with a cluster of [full size](super::full_size).

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use test_node::agent::Mountscope;
use test_node::cost::Memory;
use test_node::node::{Node, SHARED};

use super::full_size::{DRIVERS, Kind, NODES, VOLUMES, kind, pods, snapshot};

/// What `explain` may take.
const MAX_REQUESTS: usize = 19;
const MAX_MEBIBYTES: f64 = 32.0;

static SNAPSHOTS: LazyLock<Vec<String>> = LazyLock::new(|| (0..NODES).map(snapshot).collect());

fn number(name: &str) -> Option<usize> {
    name.split(|c: char| !c.is_ascii_digit()).rfind(|digits| !digits.is_empty())?.parse().ok()
}

/// What a request for a list selects.
fn select<'a>(
    kinds: &'a [Kind],
    namespace: Option<&str>,
    query: &BTreeMap<&str, &str>,
) -> Vec<(&'a Kind, usize)> {
    let (labels, fields) =
        (query.get("labelSelector").unwrap_or(&""), query.get("fieldSelector").unwrap_or(&""));
    let all = |kind: &'a Kind| (0..kind.count).map(move |at| (kind, at));
    match (kinds, namespace, fields.split_once("nodeName")) {
        _ if labels.contains("mountscope") => Vec::new(),
        ([.., controllers], Some("kube-system"), _) => all(controllers).collect(),
        ([first, ..], Some(team), _) => {
            all(first).filter(|(_, at)| number(team) == Some(at / 100)).collect()
        }
        (.., Some((_, node))) => kinds
            .iter()
            .take(3)
            .flat_map(all)
            .filter(|(_, at)| number(node) == Some(at / DRIVERS))
            .collect(),
        // Only the provisioners have Leases, so each attacher is examined as one without a leader.
        ([leases], ..) if fields.contains("metadata.name%3D") => all(leases)
            .filter(|(_, at)| fields.ends_with(&format!("%3Dd{at}-example-org")))
            .collect(),
        _ => kinds.iter().flat_map(all).collect(),
    }
}

/// `None` is a 404.
fn answer(path: &str, query: &BTreeMap<&str, &str>, only_metadata: bool) -> Option<String> {
    let parts = Vec::from_iter(path.split('/').skip_while(|part| *part != "v1").skip(1));
    let (namespace, parts) = match parts[..] {
        ["namespaces", namespace, ref rest @ ..] if !rest.is_empty() => (Some(namespace), rest),
        _ => (None, &parts[..]),
    };
    let page = |count: usize, object: &dyn Fn(usize) -> String| {
        let figure = |name| query.get(name).and_then(|text| text.parse::<usize>().ok());
        let from = figure("continue").unwrap_or(0);
        let to = count.min(from + figure("limit").unwrap_or(count));
        let metadata =
            json!({"resourceVersion": "1", "continue": (to < count).then(|| to.to_string())});
        Some(format!(
            r#"{{"metadata":{metadata},"items":[{}]}}"#,
            Vec::from_iter((from..to).map(object)).join(",")
        ))
    };
    let kinds = |resource: &str| {
        if resource == "pods" { Vec::from(pods()) } else { Vec::from_iter(kind(resource)) }
    };
    match parts {
        [] if path == "/version" => Some(json!({"major": "1", "minor": "34"}).to_string()),
        ["subjectaccessreviews"] => {
            Some(json!({"spec": {}, "status": {"allowed": true}}).to_string())
        }
        ["pods", _, "log"] => Some("2020-01-01T00:00:00Z I0101 all is well\n".repeat(5000)),
        ["configmaps"] if query.get("labelSelector")?.contains("has-incidents") => {
            page(NODES / 10, &|at| SNAPSHOTS[at * 10].clone())
        }
        ["configmaps"] => page(NODES, &|at| SNAPSHOTS[at].clone()),
        ["configmaps", _] => Some(json!({"metadata": {}}).to_string()),
        ["namespaces", name] => Some(json!({"metadata": {"name": name}}).to_string()),
        [resource] => {
            let mut kinds = kinds(resource);
            kinds.iter_mut().filter(|_| only_metadata).for_each(Kind::keep_only_metadata);
            let selected = select(&kinds, namespace, query);
            page(selected.len(), &|at| selected[at].0.object(selected[at].1))
        }
        [resource, name] => Some(kinds(resource).first()?.object(number(name)?)),
        _ => None,
    }
}

fn serve(mut stream: &TcpStream, requests: &AtomicUsize) -> Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let head = Vec::from_iter(
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
        );
        let target =
            head.first().and_then(|line| line.split(' ').nth(1)).context("it has been closed")?;
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        reader.read_exact(&mut vec![0; length.unwrap_or(0)])?;
        requests.fetch_add(1, Relaxed);
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query = BTreeMap::from_iter(query.split('&').filter_map(|pair| pair.split_once('=')));
        let missing = || {
            (
                "404 Not Found",
                json!({"kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404})
                    .to_string(),
            )
        };
        if query.contains_key("watch") {
            stream.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")?;
        } else {
            let only_metadata = head.iter().any(|line| line.contains("as=PartialObjectMetadata"));
            let (status, body) =
                answer(path, &query, only_metadata).map_or_else(missing, |body| ("200 OK", body));
            stream.write_all(
                format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
                    .as_bytes(),
            )?;
        }
    }
}

pub fn run(_: &Node, mountscope: &Mountscope) -> Result<()> {
    let (listener, requests, kubeconfig) = (
        TcpListener::bind("127.0.0.1:0")?,
        Arc::new(AtomicUsize::new(0)),
        format!("{SHARED}/kubeconfig"),
    );
    let cluster =
        json!({"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr()?)}});
    std::fs::write(&kubeconfig, json!({"clusters": [cluster], "contexts": [{"name": "c", "context": {"cluster": "c"}}], "current-context": "c"}).to_string())?;
    let counted = requests.clone();
    thread::spawn(move || {
        for (stream, requests) in listener.incoming().flatten().zip(std::iter::repeat(counted)) {
            thread::spawn(move || serve(&stream, &requests));
        }
    });
    println!(
        "{} nodes, {DRIVERS} drivers, {VOLUMES} volumes and {} pods:",
        SNAPSHOTS.len(),
        VOLUMES * 3
    );
    let questions = [
        "explain team-0/app-0",
        "explain node/node-10",
        "explain driver/d0.example.org",
        "explain sc/class-1",
        "explain ns/team-3",
    ];
    let mut too_costly = Vec::new();
    for line in ["doctor", "incidents", "volumes --sort-by used", "volumes -o json"]
        .into_iter()
        .chain(questions)
    {
        let (before, began) = (requests.load(Relaxed), Instant::now());
        let mut command = Command::new("time");
        command
            .args(["-f", "%M"])
            .arg(mountscope.path())
            .args(line.split(' '))
            .args(["--kubeconfig", &kubeconfig]);
        let output = command.output().context("cannot run GNU time")?;
        let stderr = String::from_utf8(output.stderr)?;
        ensure!(
            output.status.success(),
            "{line}: {}{stderr}",
            String::from_utf8_lossy(&output.stdout)
        );
        let peak = stderr.lines().last().context("no peak")?.parse::<f64>()? / 1024.0;
        let (lines, made) = (output.stdout.lines().count(), requests.load(Relaxed) - before);
        println!(
            "  {line}: {lines} lines in {:.1?}, {peak:.1} MiB, {made} requests",
            began.elapsed()
        );
        if questions.contains(&line) && (made > MAX_REQUESTS || peak > MAX_MEBIBYTES) {
            too_costly.push(line);
        }
    }
    let began = Instant::now();
    let mut checks = mountscope.spawn_cluster_checks(&["--kubeconfig", &kubeconfig])?;
    checks.await_ready_in_large_cluster()?;
    println!(
        "  cluster: ready after {:.1?}, {:.1} MiB at its peak",
        began.elapsed(),
        Memory::of(checks.process.pid())?.peak
    );
    ensure!(checks.events()?.is_empty(), "it has reported an incident");
    ensure!(
        too_costly.is_empty(),
        "over {MAX_REQUESTS} requests or {MAX_MEBIBYTES} MiB: {too_costly:?}"
    );
    Ok(())
}
