//! The commands as someone runs them away from the node.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use test_node::agent::{Event, for_the_corpus};
use test_node::cluster::Tenant;
use test_node::lab::eventually;

use crate::rig::{PLAIN, Rig};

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

    /// Waits for `explain` to print all of `parts`. `view` names what it saw in the corpus.
    pub fn await_verdict(&self, view: &str, args: &[&str], parts: &[&str]) -> Result<()> {
        let file = for_the_corpus(&format!("{view}.view"));
        let save = file.map(|file| format!("--save-view={}", file.display()));
        let args = [&["explain"], args, save.as_deref().as_slice()].concat();
        self.await_printed(&args, |printed| {
            let text = Vec::from_iter(printed.stdout.split_whitespace()).join(" ");
            parts.iter().all(|part| text.contains(part))
        })
    }

    pub fn await_listed(&self, namespace: &str, is_right: impl Fn(&[Event]) -> bool) -> Result<()> {
        self.await_printed(&["incidents", "-n", namespace, "-o", "json"], |printed| {
            Event::parse_lines(&printed.stdout).is_ok_and(|open| is_right(&open))
        })
    }
}

pub fn each_state_of_a_workload_gets_its_verdict(rig: &Rig) -> Result<()> {
    let (cluster, laptop) = (&rig.cluster, rig.laptop());
    let tenant = cluster.tenant("judged")?;
    rig.add_class("judged.example.org", "WaitForFirstConsumer")?;
    let unbound = tenant.pending_claim("unbound", "judged.example.org")?;
    laptop.await_verdict("unused_claim", &["judged/unbound"], &["UNKNOWN", "no pod uses it"])?;
    // A pod that waits for CPU is none of ours.
    let mut spec = Tenant::pod_spec(&[&unbound]);
    spec["containers"][0]["resources"] = json!({"requests": {"cpu": "999"}});
    let unplaced = tenant.pod_from("unplaced", spec)?;
    let parts = ["UNKNOWN", "FailedScheduling", "Insufficient cpu", "is not bound"];
    laptop.await_verdict("unplaced_pod", &["judged/unplaced"], &parts)?;

    let broken = tenant.claim(PLAIN, rig.unformatted_volume("judged")?)?;
    let pod = tenant.pod("app", &[&broken.object])?;
    laptop.await_verdict("failing_pod", &["judged/app"], &["FAILED", "unformatted_read_only"])?;
    crate::rig::format(&broken.volume)?;
    cluster.await_running(&pod)?;
    // The lab's agent is in no pod, so it has no log that shows its check.
    laptop.await_verdict("running_pod", &["judged/app"], &["UNKNOWN", "could not be checked"])?;
    rig.checks.ensure_silent(|event| event.volume.namespace == tenant.namespace)?;
    [unplaced, pod].iter().try_for_each(|pod| cluster.remove(pod))
}
