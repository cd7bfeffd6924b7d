//! The commands reach a cluster wherever kubectl does.

mod kubeconfigs;
mod logins;
mod proxies;
mod retries;
mod servers;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::servers::{HOST, IDENTITY, Server};
use crate::{assert_refused, feed, program, text};

/// A home directory, with a kubeconfig in its default place.
struct Laptop(TempDir);

fn cluster_at(url: &str) -> Value {
    json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(IDENTITY.cert.pem())})
}

fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "me"}}],
    })
}

impl Laptop {
    fn new(cluster: Value, user: Value) -> Self {
        let laptop = Self(TempDir::new().unwrap());
        fs::create_dir(laptop.0.path().join(".kube")).unwrap();
        laptop.write("config", kubeconfig(cluster, user));
        laptop
    }

    fn of(server: &Server) -> Self {
        Self::new(cluster_at(&server.url(HOST)), json!({"token": "t"}))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(".kube").join(name)
    }

    fn write(&self, name: &str, content: impl ToString) -> String {
        fs::write(self.path(name), content.to_string()).unwrap();
        self.path(name).display().to_string()
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = program();
        command
            .args(args)
            .env("HOME", self.0.path())
            .env("MOUNTSCOPE_API_SOCKET", self.path("no-agent.sock"));
        command
    }

    /// Makes a get and a list.
    fn ask(&self, variables: &[(&str, &str)]) -> Output {
        feed(self.command(&["drain-check", "--node", "n"]).envs(variables.iter().copied()), b"")
    }

    #[track_caller]
    fn assert_connects(&self, variables: &[(&str, &str)]) {
        let output = self.ask(variables);
        assert!(output.status.success(), "{variables:?}: {output:?}");
    }

    /// Every secret of these tests has `hunter2` in it.
    #[track_caller]
    fn assert_fails(&self, variables: &[(&str, &str)], complaint: &str) {
        let output = self.ask(variables);
        assert_refused(&output, 3, complaint);
        assert!(!text(&output.stderr).contains("hunter2"), "{output:?}");
    }
}
