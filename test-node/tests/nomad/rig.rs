//! What the scenarios on Nomad share: an agent that was told nothing, then Nomad and the plugin.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use test_node::agent::{self, Event, Mountscope, SharedAgent};
use test_node::kubelet::Volume;
use test_node::lab::{Lab, eventually};
use test_node::node::Image;
use test_node::nomad::{DATA_FOLDER, Job, NAMESPACE, Nomad};
use test_node::plugin::Lookup;
use test_node::process::run;
use test_node::wait;

pub const DRIVER: &str = "disk.example.org";
/// Every volume's secret.
pub const PASSWORD: &str = "correct-horse-battery";
const STALL_AFTER: Duration = Duration::from_secs(8);
/// The agent's last look at a call, and its next look at every volume.
const LATE_EVENTS: Duration = Duration::from_secs(6);
const JOURNAL: &[&str] = &["--state-dir", "/run/state"];
const BLANK_DISKS: usize = 10;
const PARTITIONED_DISKS: usize = 2;

pub struct Rig {
    pub nomad: Nomad,
    pub mountscope: Mountscope,
    pub agent: SharedAgent,
    pub blank: Shelf,
    pub partitioned: Shelf,
}

/// Disks made in advance, because the plugin's container opens only those it was started with.
/// They are kept to the end, so that no other process gets their numbers.
pub struct Shelf {
    volumes: Vec<Volume>,
    taken: Mutex<usize>,
}

impl Shelf {
    fn fill(count: usize, image: impl Fn() -> Result<Image>) -> Result<Self> {
        let volume = |_| {
            let mut volume = Volume::new("spare")?.on(image()?.attach()?, Lookup::Lun)?;
            volume.secrets.insert("password".into(), PASSWORD.into());
            Ok(volume)
        };
        Ok(Self { volumes: (0..count).map(volume).collect::<Result<_>>()?, taken: Mutex::new(0) })
    }

    pub fn take(&self) -> Result<Volume> {
        let mut taken = self.taken.lock().unwrap();
        *taken += 1;
        self.volumes.get(*taken - 1).cloned().context("the shelf needs more disks")
    }
}

/// A job and its one volume.
pub struct Workload<'a> {
    /// Nomad's id for the volume.
    pub name: &'a str,
    pub volume: Volume,
    pub job: Job<'a>,
}

impl Rig {
    pub fn start(lab: &Lab) -> Result<Self> {
        let mountscope = Mountscope::locate(&lab.node, None)?;
        let agent = SharedAgent::default();
        start_agent(&agent, &mountscope, JOURNAL)?;
        let blank = Shelf::fill(BLANK_DISKS, || lab.node.image(16))?;
        let partitioned = Shelf::fill(PARTITIONED_DISKS, || lab.node.partitioned_image())?;
        let nomad = Nomad::start(lab)?;
        // Otherwise Nomad may connect to the plugin unseen, as if the agent had started late.
        eventually::holds("the agent to watch Nomad's directory", || {
            let log = lab.node.read_log(agent::LOG)?;
            Ok(log.lines().any(|line| line.contains("watching") && line.contains(DATA_FOLDER)))
        })?;
        let devices: Vec<_> =
            blank.volumes.iter().chain(&partitioned.volumes).map(Volume::device).collect();
        nomad.run_plugin(DRIVER, &devices)?;
        Ok(Self { nomad, mountscope, agent, blank, partitioned })
    }

    /// In place of the one that runs, if any.
    pub fn start_agent(&self) -> Result<()> {
        start_agent(&self.agent, &self.mountscope, JOURNAL)
    }

    pub fn run<'a>(&'a self, name: &'a str, volume: Volume) -> Result<Workload<'a>> {
        self.nomad.register_volume(name, &volume)?;
        Ok(Workload { name, volume, job: self.nomad.run_job(name)? })
    }

    pub fn ask(&self, args: &[&str]) -> Result<String> {
        run(self.mountscope.command(args).args(["--output", "json"]))
    }

    /// What `explain` gives for each of the names that a user of Nomad may have.
    pub fn explanations(&self, workload: &Workload, allocation: &str) -> Result<Vec<Vec<Event>>> {
        let explain = |name: &str| {
            let text = self.ask(&["explain", name])?;
            ensure!(!text.is_empty() && !text.contains(PASSWORD), "explain {name} gave {text:?}");
            Event::parse_lines(&text)
        };
        [&workload.volume.id, workload.name, allocation].into_iter().map(explain).collect()
    }
}

impl Workload<'_> {
    pub fn is_in(&self, event: &Event) -> bool {
        event.volume.id == self.volume.id
    }

    /// The event must have Nomad's names, and no secret.
    pub fn expect_names(&self, event: &Event) -> Result<()> {
        let Event { volume, line, .. } = event;
        ensure!(
            volume.namespace == NAMESPACE && volume.nomad_volume == self.name,
            "wrong names in {line}"
        );
        ensure!(!line.contains(PASSWORD), "a secret in {line}");
        Ok(())
    }
}

pub fn start_agent(agent: &SharedAgent, mountscope: &Mountscope, flags: &[&str]) -> Result<()> {
    let threshold = format!("--stall-after={}ms", wait::scaled(STALL_AFTER).as_millis());
    agent.replace(|| mountscope.start_with_only(&[&[threshold.as_str()], flags].concat()))
}

pub fn allow_for_late_events() {
    sleep(wait::scaled(LATE_EVENTS));
}
