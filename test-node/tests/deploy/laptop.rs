//! Someone's own machine: a shell, the mountscope binary, kubectl and a kubeconfig.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use test_node::cluster::Cluster;
use test_node::lab::{Lab, eventually};

pub struct Laptop {
    lab: Lab,
    kubeconfig: String,
}

impl Laptop {
    /// Its user has one of Kubernetes' own roles, in the whole cluster or in one namespace.
    pub fn with_role(
        cluster: &Cluster,
        user: &str,
        role: &str,
        namespace: Option<&str>,
    ) -> Result<Self> {
        let kubeconfig = cluster.user(user, role, namespace)?;
        let programs = cluster.lab.file("laptop");
        if fs::create_dir(&programs).is_ok() {
            let binary = std::env::var("MOUNTSCOPE_BIN").context("no MOUNTSCOPE_BIN")?;
            for name in ["mountscope", "kubectl-mountscope"] {
                symlink(&binary, Path::new(&programs).join(name))?;
            }
        }
        Ok(Self { lab: cluster.lab.clone(), kubeconfig })
    }

    pub fn shell(&self, line: &str) -> Result<Command> {
        let mut shell = self.lab.command("sh")?;
        shell
            .env("KUBECONFIG", &self.kubeconfig)
            .args(["-c", &format!("PATH={}:$PATH; {line}", self.lab.file("laptop"))]);
        Ok(shell)
    }

    /// What a line of shell prints, on stdout and then on stderr.
    pub fn run(&self, line: &str) -> Result<String> {
        let output = self.shell(line)?.output()?;
        let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "{line}: {}: {printed}", output.status);
        Ok(printed)
    }

    /// Runs it until it prints all of these, however its lines are wrapped.
    pub fn expect(&self, line: &str, parts: &[&str]) -> Result<String> {
        let mut last = String::new();
        eventually::some(&format!("{line} to print {parts:?}"), || {
            let printed = self.run(line);
            last = format!("{printed:?}");
            let words = printed.map(|own| Vec::from_iter(own.split_whitespace()).join(" "));
            Ok(words.ok().filter(|words| parts.iter().all(|part| words.contains(part))))
        })
        .with_context(|| format!("it gave {last}"))
    }
}
