//! The block devices under a device: partitions, maps, arrays and a loop device's backing store.

use std::fs;
use std::path::{Path, PathBuf};

use mountscope_core::input::facts::{Layer, Outage};

use super::sysfs::{names_in, number, read};
use super::view::View;

const MAX_LAYERS: usize = 24;
const SECTOR_BYTES: u64 = 512;

/// A block device's directory in sysfs.
pub struct Node(pub PathBuf);

impl Node {
    pub fn by_number((major, minor): (u32, u32)) -> Option<Self> {
        fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")).ok().map(Self)
    }

    pub fn by_name(name: &str) -> Option<Self> {
        fs::canonicalize(Path::new("/sys/class/block").join(name)).ok().map(Self)
    }

    pub fn read(&self, attribute: &str) -> Option<String> {
        read(self.0.join(attribute))
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn bytes(&self) -> u64 {
        number(self.0.join("size")).unwrap_or(0).saturating_mul(SECTOR_BYTES)
    }

    pub fn kind(&self) -> String {
        let name = self.name();
        match () {
            _ if name.starts_with("dm-") => self
                .read("dm/uuid")
                .unwrap_or_default()
                .split('-')
                .next()
                .unwrap_or_default()
                .to_owned(),
            _ if self.0.join("partition").exists() => "part".to_owned(),
            _ if name.starts_with("loop") => "loop".to_owned(),
            _ if name.starts_with("md") => self.read("md/level").unwrap_or_default(),
            _ => String::new(),
        }
    }

    pub fn holders(&self) -> Vec<String> {
        names_in(self.0.join("holders"))
    }

    /// `None` stands for one that has left the node.
    pub fn parts(&self) -> Vec<Option<Self>> {
        if self.0.join("partition").exists() {
            return vec![self.0.parent().map(|disk| Self(disk.to_owned()))];
        }
        let part = |name| fs::canonicalize(self.0.join("slaves").join(name)).ok().map(Self);
        names_in(self.0.join("slaves")).iter().map(part).collect()
    }

    /// The name of its iSCSI target. Its path is like `…/host2/session1/target2:0:0/2:0:0:1/block/sdc`.
    pub fn iscsi_target(&self) -> Option<String> {
        let session = self
            .0
            .iter()
            .filter_map(|part| part.to_str())
            .find(|part| part.starts_with("session"))?;
        read(format!("/sys/class/iscsi_session/{session}/targetname"))
    }

    pub fn lun(&self) -> Option<u32> {
        let address = self.0.ancestors().nth(2)?.file_name()?.to_str()?;
        address.splitn(4, ':').nth(3)?.parse().ok()
    }

    /// The controllers through which an NVMe namespace is reached.
    fn controllers(&self) -> Vec<PathBuf> {
        let Some(parent) = self.0.parent().filter(|_| self.name().starts_with("nvme")) else {
            return Vec::new();
        };
        let all =
            names_in(parent).into_iter().map(|name| parent.join(name)).chain([parent.to_owned()]);
        all.filter(|own| own.join("transport").exists()).collect()
    }

    /// The hidden disk by which a controller leads to this namespace, under native multipath. That
    /// of `nvme0n1` under the controller `nvme3` is `nvme0c3n1`.
    fn path_through(&self, controller: &Path) -> Option<PathBuf> {
        let name = self.name();
        let (subsystem, namespace) = name.rsplit_once('n')?;
        let (start, end) = (format!("{subsystem}c"), format!("n{namespace}"));
        let mut disks = names_in(controller).into_iter();
        let path = disks.find(|disk| disk.starts_with(&start) && disk.ends_with(&end))?;
        Some(controller.join(path))
    }

    fn is_remote(&self) -> bool {
        let is_fabric =
            |own: &PathBuf| read(own.join("transport")).is_some_and(|own| own != "pcie");
        let path = self.0.to_string_lossy();
        ["/session", "/rport-", "/block/nbd"].iter().any(|part| path.contains(part))
            || self.controllers().iter().any(is_fabric)
    }

    /// Of a device that is built on no other.
    fn own_outage(&self) -> Option<Outage> {
        let of_state = |state: String| match &*state {
            "blocked" | "created-blocked" | "connecting" | "resetting" => {
                Some(Outage::Reconnecting)
            }
            "offline" | "transport-offline" | "dead" => Some(Outage::Offline),
            _ => None,
        };
        let controllers = self.controllers();
        if controllers.is_empty() {
            return self.read("device/state").and_then(of_state);
        }
        let of_controller =
            |controller: &PathBuf| read(controller.join("state")).and_then(of_state);
        // A subsystem's other controllers do not help a namespace that they have no path to.
        let of_path = |controller: &PathBuf| {
            let access = read(self.path_through(controller)?.join("ana_state"));
            let is_barred = matches!(access.as_deref(), Some("inaccessible" | "persistent-loss"));
            Some(of_controller(controller).or(is_barred.then_some(Outage::Reconnecting)))
        };
        match controllers.iter().filter_map(of_path).min() {
            Some(of_best_path) => of_best_path,
            None => controllers.iter().map(of_controller).min().flatten(),
        }
    }
}

#[derive(Default)]
pub struct Stack {
    pub layers: Vec<Layer>,
    pub is_remote: bool,
    pub outage: Option<Outage>,
}

impl Stack {
    /// `view` is where a loop device's backing file is looked for.
    pub fn under(top: &Node, view: Option<&View>) -> Self {
        let mut stack = Self::default();
        stack.outage = stack.descend(top, true, view);
        stack
    }

    /// Enters what is under the device, and returns whether that keeps it from doing I/O.
    fn descend(
        &mut self,
        device: &Node,
        is_essential: bool,
        view: Option<&View>,
    ) -> Option<Outage> {
        let (kind, parts) = (device.kind(), device.parts());
        if kind == "loop" {
            let file = device.read("loop/backing_file");
            if let Some(disk) =
                file.as_deref().and_then(|own| Node::by_name(own.strip_prefix("/dev/")?))
            {
                return self.enter(&disk, is_essential, view);
            }
            let home = file
                .zip(view)
                .and_then(|(file, view)| Node::by_number(view.table.covering(&file)?.device));
            // It serves much else, so it only tells what led to a failure.
            if let Some(home) = home {
                self.enter(&home, false, None);
            }
            return None;
        }
        let is_redundant = kind == "mpath" || (kind.starts_with("raid") && kind != "raid0");
        if parts.is_empty() && kind != "mpath" {
            self.is_remote |= device.is_remote();
            return device.own_outage();
        }
        self.is_remote |= kind == "mpath";
        let outages: Vec<_> = parts
            .iter()
            .map(|part| {
                part.as_ref().map_or(Some(Outage::Removed), |own| {
                    self.enter(own, is_essential && !is_redundant, view)
                })
            })
            .collect();
        match is_redundant {
            // Paths come and go, and the map waits for the next.
            true => outages
                .into_iter()
                .min()
                .unwrap_or(Some(Outage::Offline))
                .min(Some(Outage::Offline)),
            false => outages.into_iter().max().flatten(),
        }
    }

    fn enter(&mut self, device: &Node, is_essential: bool, view: Option<&View>) -> Option<Outage> {
        if self.layers.len() >= MAX_LAYERS {
            return None;
        }
        let (name, number) = (device.name(), device.read("dev").unwrap_or_default());
        self.layers.push(Layer { name, number, bytes: device.bytes(), is_essential });
        self.descend(device, is_essential, view)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of `nvme0n1`. Each controller has its state, a hidden disk, and that disk's access state.
    fn outage(controllers: [(&str, &str, &str); 2]) -> Option<Outage> {
        let subsystem = tempfile::tempdir().unwrap();
        for (number, (state, disk, access)) in (3..).zip(controllers) {
            let controller = subsystem.path().join(format!("nvme{number}"));
            fs::create_dir_all(controller.join(disk)).unwrap();
            fs::write(controller.join("transport"), "tcp\n").unwrap();
            fs::write(controller.join("state"), state).unwrap();
            fs::write(controller.join(disk).join("ana_state"), access).unwrap();
        }
        let namespace = Node(subsystem.path().join("nvme0n1"));
        fs::create_dir(&namespace.0).unwrap();
        Stack::under(&namespace, None).outage
    }

    #[test]
    fn an_nvme_namespace_is_cut_off_when_none_of_its_hidden_paths_works() {
        let lost = ("connecting", "nvme0c3n1", "optimized");
        assert_eq!(outage([lost, ("live", "nvme0c4n1", "non-optimized")]), None);
        for other in [("live", "nvme0c4n1", "inaccessible"), ("live", "nvme0c4n11", "optimized")] {
            assert_eq!(outage([lost, other]), Some(Outage::Reconnecting), "{other:?}");
        }
    }
}
