//! Following a printed remedy. The incident must end, with the data whole and a neighbour untouched.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use test_node::agent::Event;
use test_node::kubelet::Volume;
use test_node::ledger;
use test_node::reader::Reader;

use crate::neighbour::Neighbour;
use crate::scene::Scene;
use crate::{driver, host, luks};

const OWNER: &str = "the tenant";

/// Gives a device or an image the data that [`Scene::follow`] requires.
pub fn format(device: &str) -> Result<()> {
    ledger::format(device, OWNER)
}

/// The same for a share.
pub fn fill(folder: impl AsRef<Path>) -> Result<()> {
    ledger::write(folder.as_ref(), OWNER)
}

pub fn load_the_module(reader: &mut Reader, _: &mut Volume) -> Result<()> {
    reader.does("install the kernel's extra modules", host::make_all_loadable)
}

impl Scene {
    /// `steps` does what the remedy leaves to its reader, and may correct the volume's definition.
    pub fn follow(
        &mut self,
        cause: &str,
        (mut volume, incident): (Volume, Event),
        steps: impl FnOnce(&mut Reader, &mut Volume) -> Result<()>,
    ) -> Result<()> {
        ensure!(incident.cause == cause, "this is not the remedy for {cause}");
        if self.neighbour.is_none() {
            self.start_neighbour()?;
        }
        let mut neighbour = self.neighbour.take().context("no neighbour")?;

        let mut shell = Command::new("sh");
        shell.env("KEY_FILE", luks::KEY_FILE);
        let mut reader = Reader::new(&self.node, &incident, &mut shell)?.in_a_guest();
        steps(&mut reader, &mut volume)?;
        reader.finish()?;

        self.rig.kubelet.mount(&volume).context("the retry after the remedy")?;
        self.rig.kubelet.stats(&volume)?;
        let reason = self.await_resolved(&incident)?.reason;
        self.check(["succeeded", "cleared"].contains(&&*reason), &format!("resolved as {reason}"));
        ledger::ensure_whole(&self.rig.kubelet.target_path(&volume), OWNER)?;
        neighbour.ensure_untouched(&mut self.rig)?;
        let next_door = neighbour.volume.clone();
        drop(neighbour);
        self.rig.kubelet.unmount(&next_door)?;
        Ok(self.rig.kubelet.unmount(&volume)?)
    }

    /// On a disk of its own.
    pub fn start_neighbour(&mut self) -> Result<()> {
        let mut volume = driver::volume("next-door", &[])?;
        volume.publish_context.insert("devicePath".into(), self.loop_device(2)?);
        self.start_neighbour_on(volume)
    }

    pub fn start_neighbour_on(&mut self, volume: Volume) -> Result<()> {
        self.neighbour = Some(Neighbour::start(&self.node, &self.rig, volume)?);
        Ok(())
    }
}
