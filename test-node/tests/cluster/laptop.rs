//! The commands as someone runs them away from the node.

use anyhow::{Context, Result, ensure};
use test_node::agent::Event;
use test_node::lab::eventually;

use crate::rig::Rig;

pub struct Laptop<'a> {
    rig: &'a Rig,
    pub kubeconfig: String,
}

#[derive(Debug, Default)]
pub struct Printed {
    pub stdout: String,
    /// On one line, however it was wrapped.
    pub stderr: String,
}

impl Rig {
    /// Its user may read the whole cluster.
    pub fn laptop(&self) -> Laptop<'_> {
        Laptop::new(self, self.laptop_kubeconfig.clone())
    }

    /// Its user has one of Kubernetes' own roles in one namespace.
    pub fn laptop_of(&self, namespace: &str, role: &str) -> Result<Laptop<'_>> {
        let user = format!("{namespace}-{role}");
        Ok(Laptop::new(self, self.cluster.user(&user, role, Some(namespace))?))
    }
}

impl<'a> Laptop<'a> {
    pub fn new(rig: &'a Rig, kubeconfig: String) -> Self {
        Self { rig, kubeconfig }
    }

    pub fn run(&self, args: &[&str]) -> Result<Printed> {
        let mut command = self.rig.away_from_the_node(args);
        let output = command.args(["--kubeconfig", &self.kubeconfig]).output()?;
        ensure!(output.status.success(), "{args:?}: {output:?}");
        let words: Vec<&str> = str::from_utf8(&output.stderr)?.split_whitespace().collect();
        Ok(Printed { stderr: words.join(" "), stdout: String::from_utf8(output.stdout)? })
    }

    pub fn await_printed(&self, args: &[&str], is_right: impl Fn(&Printed) -> bool) -> Result<()> {
        let mut last = String::new();
        eventually::holds(&format!("the right answer to {args:?}"), || {
            let printed = self.run(args);
            last = format!("{printed:?}");
            Ok(printed.is_ok_and(|printed| is_right(&printed)))
        })
        .with_context(|| format!("it gave {last}"))
    }

    pub fn await_listed(&self, namespace: &str, is_right: impl Fn(&[Event]) -> bool) -> Result<()> {
        self.await_printed(&["incidents", "-n", namespace, "-o", "json"], |printed| {
            Event::parse_lines(&printed.stdout).is_ok_and(|open| is_right(&open))
        })
    }
}
