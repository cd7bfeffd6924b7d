//! What one scenario works with. A wrong verdict is noted and the scenario goes on, so that its
//! remedy is still tried and its recording is whole.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use test_node::agent::Event;
use test_node::kubelet::Volume;
use test_node::node::{KUBELET_ROOT, Node};
use test_node::process::Process;
use tonic::Code;

use crate::harness::{Rig, mentions, refusal};
use crate::host;
use crate::neighbour::Neighbour;
use crate::report::Report;

enum Cleanup {
    Run(String),
    Kill(Process),
}

pub struct Scene {
    pub node: Node,
    pub rig: Rig,
    pub report: Report,
    pub neighbour: Option<Neighbour>,
    problems: Vec<String>,
    cleanups: Vec<Cleanup>,
}

impl Scene {
    pub fn new(node: &Node, rig: Rig, report: Report) -> Self {
        Self {
            node: node.clone(),
            rig,
            report,
            neighbour: None,
            problems: Vec::new(),
            cleanups: Vec::new(),
        }
    }

    /// Runs this command line after the scenario, whatever it answers. The last one runs first.
    pub fn defer(&mut self, line: &str) {
        self.cleanups.push(Cleanup::Run(line.into()));
    }

    /// Starts a daemon that lives until the scenario ends.
    pub fn daemon(&mut self, line: &str, is_ready: impl FnMut() -> bool) -> Result<()> {
        let name = &host::words(line)[0];
        let mut daemon = self.node.spawn(name, &mut host::command(line))?;
        daemon.await_ready(name, is_ready)?;
        self.cleanups.push(Cleanup::Kill(daemon));
        Ok(())
    }

    pub fn loop_device(&mut self, mebibytes: u64) -> Result<String> {
        let image = host::image(&format!("loop-{}", self.cleanups.len()), mebibytes)?;
        let device = host::run(&format!("losetup --find --show {image}"))?.trim().to_owned();
        self.defer(&format!("losetup --detach {device}"));
        Ok(device)
    }

    pub fn check(&mut self, holds: bool, problem: &str) {
        if !holds {
            self.problems.push(problem.into());
        }
    }

    pub fn check_verdict(&mut self, event: &Event, kind: &str, causes: &[&str]) {
        let Event { kind: given, cause, summary, .. } = event;
        let problem = format!("expected {kind} {causes:?}, got {given} {cause}: {summary}");
        self.check(given == kind && causes.contains(&cause.as_str()), &problem);
    }

    /// By any of these spellings.
    pub fn check_summary_names(&mut self, event: &Event, names: &[&str]) {
        let is_named = names.iter().any(|name| mentions(&event.summary, name));
        self.check(is_named, &format!("the summary does not name {}", names[0]));
    }

    /// The first event about the volume.
    pub fn first_event(&mut self, volume: &Volume) -> Result<Event> {
        let event = self.rig.agent.await_event("an event", |event| event.volume.id == volume.id)?;
        let leaked = volume.secrets.values().any(|own| !own.is_empty() && event.line.contains(own));
        self.check(!leaked, "the event has a secret");
        Ok(event)
    }

    /// Mounts a volume that the plugin must refuse, and gives the event, which must name `cause`.
    pub fn failed_mount(&mut self, volume: &Volume, cause: &str) -> Result<Event> {
        refusal(self.rig.kubelet.mount(volume), Code::Internal)?;
        let event = self.first_event(volume)?;
        self.report.node_state("after the failure");
        self.check_verdict(&event, "failed", &[cause]);
        Ok(event)
    }

    /// For a remedy that needs systemd or Kubernetes, and so was applied by hand. A retry must succeed and end the incident.
    pub fn recovers(&mut self, volume: &Volume, incident: &Event) -> Result<()> {
        self.rig.kubelet.mount(volume).context("the retry after the remedy")?;
        let resolved = self.await_resolved(incident)?;
        self.check(resolved.reason == "succeeded", &format!("resolved as {}", resolved.reason));
        Ok(self.rig.kubelet.unmount(volume)?)
    }

    pub fn await_resolved(&mut self, incident: &Event) -> Result<Event> {
        self.rig.agent.await_event("the incident's end", |event| {
            event.kind == "resolved" && event.incident == incident.incident
        })
    }

    /// Mounts the volume, writes to it and unmounts it, all without an event.
    pub fn quiet_life(&mut self, volume: &Volume) -> Result<()> {
        self.rig.kubelet.mount(volume)?;
        fs::write(self.rig.kubelet.target_path(volume).join("file"), "data")?;
        self.rig.kubelet.stats(volume)?;
        self.report.node_state("while mounted");
        self.check_quiet()?;
        self.rig.kubelet.unmount(volume)?;
        self.check_quiet()
    }

    /// An earlier scenario's incident may still end, but none may begin.
    pub fn check_quiet(&mut self) -> Result<()> {
        self.rig.settled_events()?;
        for event in self.rig.agent.take_events()? {
            let problem = format!("false alarm: {} {}: {}", event.kind, event.cause, event.summary);
            self.check(event.kind == "resolved", &problem);
        }
        Ok(())
    }

    /// Clears the node for the next scenario, and gives what went wrong in this one.
    pub fn finish(mut self) -> Result<(Rig, Vec<String>)> {
        self.report.finish(&self.problems)?;
        self.neighbour = None;
        host::reconnect_all()?;
        host::make_all_loadable()?;
        unmount_volumes()?;
        while let Some(cleanup) = self.cleanups.pop() {
            match cleanup {
                Cleanup::Run(line) => drop(host::run(&line)),
                Cleanup::Kill(daemon) => drop(daemon),
            }
        }
        host::run("udevadm settle")?;
        self.rig.agent.take_events()?;
        Ok((self.rig, self.problems))
    }
}

/// Those that a scenario left when it broke off.
fn unmount_volumes() -> Result<()> {
    let table = fs::read_to_string("/proc/self/mounts")?;
    let points = table.lines().rev().filter_map(|line| line.split(' ').nth(1));
    for point in points.filter(|point| point.starts_with(&format!("{KUBELET_ROOT}/"))) {
        nix::mount::umount2(point, nix::mount::MntFlags::MNT_DETACH)?;
    }
    for folder in ["pods", "plugins/kubernetes.io"] {
        let _ = fs::remove_dir_all(Path::new(KUBELET_ROOT).join(folder));
    }
    Ok(fs::create_dir_all(Path::new(KUBELET_ROOT).join("pods"))?)
}
