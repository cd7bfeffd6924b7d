//! Ways to the API server that kubectl takes, and so must the commands.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use test_node::agent;
use test_node::lab::{ADDRESS, eventually};
use test_node::process::run;

use crate::rig::Rig;

const PASSWORD: &str = "hunter2";
/// `me:hunter2`.
const LOGIN: &str = "Basic bWU6aHVudGVyMg==";

/// The laptop's kubeconfig, with a change.
fn kubeconfig(rig: &Rig, name: &str, change: impl FnOnce(&mut Value)) -> Result<String> {
    let mut config = serde_json::from_str(&fs::read_to_string(&rig.laptop_kubeconfig)?)?;
    change(&mut config);
    let file = rig.cluster.lab.file(name);
    fs::write(&file, config.to_string())?;
    Ok(file)
}

/// As older MicroK8s makes them.
pub fn with_a_version_1_certificate(rig: &Rig) -> Result<()> {
    let lab = &rig.cluster.lab;
    let openssl = |args: &str| run(lab.command("openssl")?.args(args.split_whitespace()));
    openssl(
        "req -new -newkey rsa:2048 -nodes -keyout old.key -out old.csr -subj /O=system:masters/CN=old",
    )?;
    // From 3.2 on, OpenSSL makes version 3 unless it is told otherwise, by a flag that is as new.
    let certify =
        "req -x509 -in old.csr -CA ca.crt -CAkey ca.key -days 2 -out old.crt -config /dev/null";
    openssl(&format!("{certify} -x509v1")).or_else(|_| openssl(certify))?;
    let certificate = openssl("x509 -in old.crt -noout -text")?;
    ensure!(certificate.contains("Version: 1"), "{certificate}");
    let file = kubeconfig(rig, "old.kubeconfig", |config| {
        config["users"][0]["user"] =
            json!({"client-certificate": "old.crt", "client-key": "old.key"});
    })?;
    // The commands run as nobody.
    run(lab.command("chmod")?.args(["a+r", "old.key"]))?;
    run(&mut rig.away_from_the_node(&["incidents", "--kubeconfig", &file])).map(drop)
}

fn tunnel(mut client: TcpStream, tunnels: &mpsc::Sender<String>) -> io::Result<()> {
    let head: Vec<String> = BufReader::new(&client)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    if !head.iter().any(|line| line.ends_with(LOGIN)) {
        return client.write_all(b"HTTP/1.1 407 Who?\r\n\r\n");
    }
    let _ = tunnels.send(head[0].clone());
    let server = TcpStream::connect((ADDRESS, 443))?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &server, &mut &client));
        let _ = io::copy(&mut &client, &mut &server);
        server.shutdown(Shutdown::Both)
    })
}

pub fn through_a_proxy(rig: &Rig) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (proxy, (sender, tunnels)) = (listener.local_addr()?, mpsc::channel());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let sender = sender.clone();
            thread::spawn(move || tunnel(client, &sender));
        }
    });
    let file = kubeconfig(rig, "proxied.kubeconfig", |config| {
        config["clusters"][0]["cluster"]["server"] = json!(format!("https://{ADDRESS}"));
    })?;
    let asked_for = format!("CONNECT {ADDRESS}:443 HTTP/1.1");
    for (no_proxy, expected) in [(String::new(), Some(asked_for)), (format!("{ADDRESS}/24"), None)]
    {
        let mut ours = rig.away_from_the_node(&["incidents"]);
        let mut kubectl = rig.cluster.lab.command("kubectl")?;
        kubectl.args(["get", "--raw", "/api/v1/nodes"]);
        for command in [&mut ours, &mut kubectl] {
            command.args(["--kubeconfig", &file]).env("NO_PROXY", &no_proxy).env_remove("no_proxy");
            run(command.env("HTTPS_PROXY", format!("http://me:{PASSWORD}@{proxy}")))?;
            ensure!(tunnels.try_iter().last() == expected, "{command:?}");
        }
    }

    // An agent that the proxy refuses says so, and not with which password.
    let refused = kubeconfig(rig, "refused.kubeconfig", |config| {
        config["clusters"][0]["cluster"]["proxy-url"] =
            json!(format!("http://you:{PASSWORD}@{proxy}"));
    })?;
    rig.start_agent_as(&refused)?;
    let status = eventually::some("the proxy's refusal to be a blind spot", || {
        let status = rig.status()?.to_string();
        Ok(status.contains("proxy authorization required").then_some(status))
    });
    let log = rig.cluster.lab.node.read_log(agent::LOG)?;
    rig.start_agent()?;
    ensure!(!status?.contains(PASSWORD) && !log.contains(PASSWORD), "{log}");
    Ok(())
}
