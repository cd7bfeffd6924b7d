use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::servers::{HOST, IDENTITY, Reply, Server};
use super::{Laptop, cluster_at};
use crate::feed;

/// Its plugin notes in `runs` what it was told, and prints the status.
fn with_plugin(server: &Server, status: Value) -> Laptop {
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
    let script = r#"echo "$KUBERNETES_EXEC_INFO" >> "$HOME/.kube/runs"; printf %s "$ANSWER""#;
    let exec = json!({
        "apiVersion": version, "command": "/bin/sh", "args": ["-c", script],
        "env": [{"name": "ANSWER", "value": credential.to_string()}],
        "interactiveMode": "IfAvailable", "provideClusterInfo": true,
    });
    Laptop::new(cluster_at(&server.url(HOST)), json!({"exec": exec}))
}

fn take_runs(laptop: &Laptop) -> Vec<Value> {
    let runs = fs::read_to_string(laptop.path("runs")).unwrap();
    laptop.write("runs", "");
    runs.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn an_exec_plugin_is_run_once_for_a_command() {
    let server = Server::empty_cluster("https");
    let soon = (Timestamp::now() + SignedDuration::from_secs(55)).to_string();
    for (status, authorization, has_certificate) in [
        (json!({"token": "t"}), "Bearer t", false),
        (json!({"token": "t", "expirationTimestamp": soon}), "Bearer t", false),
        (
            json!({"clientCertificateData": IDENTITY.cert.pem(), "clientKeyData": IDENTITY.signing_key.serialize_pem()}),
            "",
            true,
        ),
    ] {
        let laptop = with_plugin(&server, status);
        laptop.assert_connects(&[]);
        let runs = take_runs(&laptop);
        assert_eq!(runs.len(), 1);
        assert_eq!(runs[0]["spec"]["interactive"], false);
        assert_eq!(runs[0]["spec"]["cluster"]["server"], server.url(HOST));
        for request in server.take_requests() {
            assert_eq!(
                (request.header("authorization"), request.has_certificate),
                (authorization, has_certificate)
            );
        }
    }
}

#[test]
fn a_bundle_logs_in_once_though_it_asks_twice() {
    let pod = json!({"metadata": {"namespace": "default", "name": "web-0", "uid": "u"}, "spec": {"containers": []}});
    let server =
        Server::start("https", move |request, _| match request.line.contains("/pods/web-0") {
            true => Reply::json(200, pod.clone()),
            false => Reply::of_empty_cluster(request),
        });
    let laptop = with_plugin(&server, json!({"token": "t"}));
    let output = feed(&mut laptop.command(&["bundle", "pod/web-0", "--to=-"]), b"");
    assert!(output.status.success(), "{output:?}");
    assert_eq!(take_runs(&laptop).len(), 1);
}

#[test]
fn an_exec_plugins_token_is_renewed_when_it_has_expired() {
    let server = Server::empty_cluster("https");
    let laptop =
        with_plugin(&server, json!({"token": "t", "expirationTimestamp": "2001-01-01T00:00:00Z"}));
    laptop.assert_connects(&[]);
    assert!(take_runs(&laptop).len() > 1);
}

#[test]
fn an_exec_plugin_that_fails_is_named_and_not_quoted() {
    let cluster = cluster_at(&Server::empty_cluster("https").url(HOST));
    for (exec, complaint) in [
        (
            json!({"command": "/bin/sh", "args": ["-c", "echo hunter2; exit 7"]}),
            "the exec plugin /bin/sh failed: exit status: 7",
        ),
        (
            json!({"command": "/bin/sh", "args": ["-c", "echo status: hunter2"]}),
            "printed no ExecCredential",
        ),
        (json!({"command": "./login", "installHint": "Ask Ann."}), "it is not installed. Ask Ann."),
        (json!({"command": "/bin/sh", "interactiveMode": "Always"}), "it needs a terminal"),
    ] {
        Laptop::new(cluster.clone(), json!({"exec": exec})).assert_fails(&[], complaint);
    }
}

fn id_token(expires: u64) -> String {
    format!("e30.{}.hunter2", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expires}).to_string()))
}

const FAR_AHEAD: u64 = 1 << 33;

/// Takes the refresh token `hunter2/1`, from a client that names itself as `proof` shows.
fn provider(proof: String) -> Server {
    Server::start("https", move |request, _| {
        let is_known = request.header("authorization") == proof || request.body.contains(&proof);
        if request.line == "GET /.well-known/openid-configuration" {
            Reply::json(
                200,
                json!({"token_endpoint": format!("https://{}/token", request.header("host"))}),
            )
        } else if is_known && request.body.contains("refresh_token=hunter2%2F1") {
            Reply::json(
                200,
                json!({"access_token": "a", "id_token": id_token(FAR_AHEAD), "refresh_token": "hunter2/2"}),
            )
        } else {
            Reply::json(400, json!({"error": "invalid_grant", "error_description": request.body}))
        }
    })
}

fn with_oidc(server: &Server, provider: &Server, mut config: Value) -> Laptop {
    config["idp-issuer-url"] = json!(provider.url(HOST) + "/");
    config["idp-certificate-authority-data"] = json!(BASE64_STANDARD.encode(IDENTITY.cert.pem()));
    config["client-id"] = json!("007");
    Laptop::new(
        cluster_at(&server.url(HOST)),
        json!({"auth-provider": {"name": "oidc", "config": config}}),
    )
}

#[test]
fn an_oidc_user_is_refreshed_once_and_keeps_the_new_tokens() {
    let server = Server::empty_cluster("https");
    for (config, proof) in [
        (
            json!({"id-token": id_token(1), "refresh-token": "hunter2/1", "client-secret": "s"}),
            format!("Basic {}", BASE64_STANDARD.encode("007:s")),
        ),
        (json!({"refresh-token": "hunter2/1"}), "client_id=007".to_owned()),
    ] {
        let provider = provider(proof);
        let laptop = with_oidc(&server, &provider, config);
        let file = laptop.path("config");
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        let read = || serde_saphyr::from_str::<Value>(&fs::read_to_string(&file).unwrap()).unwrap();
        let mut expected = read();
        let saved = &mut expected["users"][0]["user"]["auth-provider"]["config"];
        saved["id-token"] = json!(id_token(FAR_AHEAD));
        saved["refresh-token"] = json!("hunter2/2");

        laptop.assert_connects(&[]);
        assert_eq!(read(), expected);
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        provider.take_requests();
        laptop.assert_connects(&[]);
        assert!(provider.take_requests().is_empty());
        for request in server.take_requests() {
            assert_eq!(request.header("authorization"), format!("Bearer {}", id_token(FAR_AHEAD)));
        }
    }
}

#[test]
fn an_oidc_user_who_cannot_be_refreshed_is_told_why() {
    let (server, provider) = (Server::empty_cluster("https"), provider("client_id=007".to_owned()));
    with_oidc(&server, &provider, json!({"id-token": id_token(1)}))
        .assert_fails(&[], "there is no refresh-token");
    with_oidc(&server, &provider, json!({"refresh-token": "hunter2/0"}))
        .assert_fails(&[], "(invalid_grant): log in again");
}

#[test]
fn a_refresh_token_is_not_spent_if_its_successor_cannot_be_saved() {
    let (server, provider) = (Server::empty_cluster("https"), provider("client_id=007".to_owned()));
    let laptop = with_oidc(&server, &provider, json!({"refresh-token": "hunter2/1"}));
    let piped = fs::read(laptop.path("config")).unwrap();
    let output = feed(&mut laptop.command(&["incidents", "--kubeconfig=/dev/stdin"]), &piped);
    crate::assert_refused(&output, 1, "cannot save new tokens in /dev/stdin");
    assert!(provider.take_requests().is_empty());
}
