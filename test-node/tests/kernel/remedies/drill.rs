//! What the tests of remedies share: a volume with data, its workload, and a neighbour.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::libc::O_EXCL;
use nix::mount::{MsFlags, mount};
use tempfile::NamedTempFile;
use test_node::agent::Event;
use test_node::kubelet::Volume;
use test_node::ledger;
use test_node::node::{Disk, DriverSpec, Node};
use test_node::plugin::device::by_id_link;
use test_node::plugin::{Lookup, Quirks};
use test_node::process::{Process, run};
use test_node::reader::Reader;
use test_node::services::fuse;

use super::neighbour::{Neighbour, data_of};
use crate::harness::{Rig, stall_after, text, volume_on, workload};

pub const MEBIBYTES: u64 = 32;

pub struct Drill {
    pub node: Node,
    pub rig: Rig,
    pub volume: Volume,
    pub pod: Option<Process>,
    /// The volume, as its provider has it.
    pub backing: NamedTempFile,
    content: Content,
    neighbour: Neighbour,
}

enum Content {
    Nothing,
    /// With its owner, which a copy of the volume keeps.
    Ledger(String),
    Bucket,
}

impl Drill {
    /// With an ext4 volume that has data and is attached.
    pub fn new(node: &Node) -> Result<Self> {
        Self::blank(node, "ext4", MEBIBYTES)?.with_data()
    }

    /// The same, with an agent that soon takes an unfinished operation for a stall.
    pub fn impatient(node: &Node) -> Result<Self> {
        Self::set_up(node, "ext4", MEBIBYTES, &["--stall-after", &stall_after()])?.with_data()
    }

    pub fn blank(node: &Node, fs_type: &str, mebibytes: u64) -> Result<Self> {
        Self::set_up(node, fs_type, mebibytes, &[])
    }

    /// With a workload that has written its data to a new volume.
    pub fn running(node: &Node, fs_type: &str) -> Result<Self> {
        let mut drill = Self::blank(node, fs_type, 320)?;
        drill.start()?;
        drill.write_data()?;
        Ok(drill)
    }

    fn set_up(node: &Node, fs_type: &str, mebibytes: u64, flags: &[&str]) -> Result<Self> {
        // Remedies save files there.
        mount(Some("tmpfs"), "/var/tmp", Some("tmpfs"), MsFlags::empty(), None::<&str>)?;
        let rig = Rig::with(node, &DriverSpec::default(), flags)?;
        let neighbour = Neighbour::start(node, &rig, volume_on("neighbour", node.image(8)?)?)?;
        let (volume, backing) =
            (Volume::new("db")?.fs_type(fs_type), NamedTempFile::new_in("/run")?);
        backing.as_file().set_len(mebibytes << 20)?;
        let (node, content) = (node.clone(), Content::Nothing);
        let mut drill = Self { node, rig, volume, pod: None, backing, content, neighbour };
        drill.attach(true)?;
        Ok(drill)
    }

    fn with_data(mut self) -> Result<Self> {
        ledger::format(self.volume.device(), &self.volume.id)?;
        self.expect_data();
        Ok(self)
    }

    pub fn expect_data(&mut self) {
        self.content = Content::Ledger(self.volume.id.clone());
    }

    /// For a volume whose data is what the test's FUSE daemon serves.
    pub fn of_a_bucket(mut self) -> Result<Self> {
        self.detach()?;
        Ok(Self { content: Content::Bucket, ..self })
    }

    pub fn write_data(&mut self) -> Result<()> {
        self.expect_data();
        ledger::write(&self.data()?, &self.volume.id)
    }

    /// The volume, as its workload sees it.
    pub fn data(&self) -> Result<PathBuf> {
        self.pod.as_ref().map(data_of).context("the workload is not running")
    }

    pub fn target(&self) -> PathBuf {
        self.rig.kubelet.target_path(&self.volume)
    }

    pub fn disk(&self) -> Result<&Disk> {
        self.volume.disk.as_deref().context("the disk is not attached")
    }

    pub fn quirk(&mut self, change: impl FnOnce(&mut Quirks)) {
        change(&mut self.volume.quirks);
    }

    pub fn attach(&mut self, writable: bool) -> Result<()> {
        self.detach()?;
        let disk = Disk::attach(&self.node, self.backing.path(), writable)?;
        self.volume = self.volume.clone().on(disk, Lookup::ById)?;
        Ok(())
    }

    pub fn detach(&mut self) -> Result<()> {
        if self.volume.disk.take().is_some() {
            fs::remove_file(by_id_link(&self.volume.id))?;
        }
        Ok(())
    }

    /// Copies the volume at its provider.
    pub fn snapshot(&self) -> Result<()> {
        let mut copy = Command::new("cp");
        run(copy.arg("--sparse=always").arg(self.backing.path()).arg("/run/snapshot")).map(drop)
    }

    /// Rolls out another deployment of the plugin.
    pub fn deploy(&mut self, spec: &DriverSpec) -> Result<()> {
        self.rig.driver = spec.start(&self.node)?;
        Ok(())
    }

    /// Mounts the volume and starts its workload, unless that runs.
    pub fn start(&mut self) -> Result<()> {
        if self.pod.is_none() {
            self.rig.kubelet.mount(&self.volume)?;
            self.pod = Some(workload(&self.node, &self.rig, &self.volume)?);
        }
        Ok(())
    }

    /// The same, and waits until the agent has checked the mount.
    pub fn start_healthy(&mut self) -> Result<()> {
        self.start()?;
        self.rig.await_verdict(&self.volume, "healthy").map(drop)
    }

    pub fn stop(&mut self) -> Result<()> {
        self.pod = None;
        Ok(self.rig.kubelet.unmount(&self.volume)?)
    }

    /// Stops the workload, and leaves the volume staged.
    pub fn unpublish(&mut self) -> Result<()> {
        self.pod = None;
        Ok(self.rig.kubelet.unpublish(&self.volume)?)
    }

    /// For a fault after which kubelet has nothing to try again.
    pub fn idle(&mut self) -> Result<()> {
        self.rig.agent.process.ensure_running()
    }

    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    pub fn ask_for_statistics(&mut self) -> Result<()> {
        Ok(self.rig.kubelet.stats(&self.volume).map(drop)?)
    }

    pub fn fail_to(&mut self, operation: fn(&mut Self) -> Result<()>) -> Result<()> {
        ensure!(operation(self).is_err(), "there is no fault");
        Ok(())
    }

    /// The latest event of the volume with this cause, and a reader of its remedy.
    pub fn read(&mut self, cause: &str) -> Result<(Event, Reader)> {
        let id = &self.volume.id;
        let is_it = |event: &Event| event.volume.id == *id && event.cause == cause;
        self.rig.agent.await_event(cause, is_it)?;
        let event = self.rig.agent.events()?.into_iter().rfind(is_it).context("no event")?;
        let link = by_id_link(id);
        let reader = Reader::new(&self.node, &event, &mut Command::new("sh"))?;
        Ok((event, reader.watching(move || fingerprint(&link))))
    }

    /// Follows the remedy, with `steps` for what it leaves to its reader. `retry` is what kubelet
    /// does next by itself.
    pub fn follow(
        mut self,
        cause: &str,
        retry: fn(&mut Self) -> Result<()>,
        steps: impl FnOnce(&mut Self, &mut Reader) -> Result<()>,
    ) -> Result<()> {
        let (incident, mut reader) = self.read(cause)?;
        steps(&mut self, &mut reader)?;
        reader.finish()?;
        retry(&mut self).context("the retry")?;
        self.rig.agent.await_event("the incident's end", |event| {
            event.kind == "resolved" && event.incident == incident.incident
        })?;
        self.ensure_unharmed()?;
        self.rig.agent.await_metric("incidents_open", &[], 0)
    }

    /// The workload must start with its data, and the neighbour be untouched.
    pub fn ensure_unharmed(&mut self) -> Result<()> {
        self.start()?;
        match &self.content {
            Content::Nothing => {}
            Content::Ledger(owner) => ledger::ensure_whole(&self.data()?, owner)?,
            Content::Bucket => ensure!(self.data()?.join(fuse::FOLDER).is_dir(), "no bucket"),
        }
        self.neighbour.ensure_untouched(&mut self.rig)
    }
}

/// The mount table, and how much has been written to the disk unless a filesystem is using it.
fn fingerprint(link: &Path) -> Result<String> {
    let mut state = fs::read_to_string("/proc/self/mountinfo")?;
    if File::options().read(true).custom_flags(O_EXCL).open(link).is_ok() {
        let device = text(&fs::canonicalize(link)?);
        let counters = fs::read_to_string(device.replace("/dev/", "/sys/block/") + "/stat")?;
        state += counters.split_whitespace().nth(6).context("no count of written sectors")?;
    }
    Ok(state)
}

#[track_caller]
pub fn assert_shows(output: &str, part: &str) {
    assert!(output.contains(part), "no {part:?} in: {output}");
}

/// `table` is what ps printed.
#[track_caller]
pub fn assert_lists_only(table: &str, process: &Process) {
    let pids: Vec<_> =
        table.lines().skip(1).filter_map(|row| row.split_whitespace().next()).collect();
    assert_eq!(pids, [process.pid().to_string()], "{table}");
}

/// The action for a step that has a process stopped, or a device let go.
pub fn end<T>(holder: T) -> Result<()> {
    drop(holder);
    Ok(())
}
