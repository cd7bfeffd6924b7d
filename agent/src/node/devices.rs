//! What sysfs says of block devices. No device is ever opened.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use mountscope_core::input::facts::{Block, Device, Disk};
use mountscope_core::input::orchestrator;
use mountscope_core::paths;
use nix::fcntl::OFlag;
use nix::sys::stat::{major, minor};

use super::layers::{Node, Stack};
use super::mount_table::Entry;
use super::sysfs;
use super::view::View;

const MAX_LISTED: usize = 8;
const MAX_DISKS: usize = 256;
const MAX_SHARERS: usize = 64;
const MAX_RECORD_BYTES: u64 = 4 << 20;
/// Filesystems that are made for several writers.
const CLUSTERED: [&str; 2] = ["gfs2", "ocfs2"];

/// `None` if it cannot be found out whether the path exists. `tables` starts with the caller's.
pub fn describe(view: &View, path: &str, tables: &[&View]) -> Option<Device> {
    let resolved = view.resolve(path);
    if !resolved.exists? {
        return Some(Device {
            path: path.to_owned(),
            block: None,
            is_inactive: is_inactive(path, tables),
            on_node: None,
        });
    }
    let file = File::from(view.open(&resolved.path, OFlag::O_PATH).ok()?).metadata().ok()?;
    let number = (major(file.rdev()) as u32, minor(file.rdev()) as u32);
    let block = match file.file_type().is_block_device().then(|| Node::by_number(number)) {
        Some(Some(node)) => Some(block(&node, tables)),
        // A device file can outlive its device.
        Some(None) => (!Path::new("/sys/dev/block").exists()).then(Block::default),
        None => Some(Block { bytes: file.len(), ..Block::default() }),
    };
    Some(Device { path: path.to_owned(), block, ..Device::default() })
}

/// Notes in the plugin's device what the node has at its path, if that is another.
pub fn compare(device: &mut Device, plugin: &View, caller: &View) {
    let name = |device: &Device| device.block.as_ref().map(|block| block.name.clone());
    let Some(holding) = plugin.table.covering(&plugin.resolve(&device.path).path) else { return };
    let nodes = caller.table.covering(&device.path);
    if nodes.is_some_and(|mount| mount.locate(&device.path) == holding.locate(&device.path))
        && device.block.is_some()
    {
        return;
    }
    let on_node = describe(caller, &device.path, &[]).and_then(|nodes| name(&nodes));
    let on_node = on_node.filter(|nodes| !nodes.is_empty() && Some(nodes) != name(device).as_ref());
    device.on_node = on_node.map(|nodes| (nodes, holding.point.to_string()));
}

/// The device of a mount, whose source may be a path that only the plugin has.
pub fn of_mount(mount: &Entry, path: &str, tables: &[&View]) -> Option<Device> {
    let node = match (mount.bound_device(), mount.device) {
        (Some(file), _) => Node::by_name(paths::file_name(file)),
        (_, (0, _)) => None,
        (_, number) => Node::by_number(number),
    };
    let is_gone = mount.device.0 != 0 || mount.root.ends_with("//deleted");
    // Only the file tells the device: btrfs has a number of its own, and some drivers make a device
    // file that is named after the volume.
    if node.is_none() && !is_gone {
        return describe(tables.first()?, path, tables).filter(|device| device.block.is_some());
    }
    let block = node.map(|node| block(&node, tables));
    (block.is_some() || Path::new("/sys/dev/block").exists()).then(|| Device {
        path: path.to_owned(),
        block,
        ..Device::default()
    })
}

fn block(node: &Node, tables: &[&View]) -> Block {
    let (name, number) = (node.name(), node.read("dev").unwrap_or_default());
    let number = number.split_once(':').and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)));
    let mut partitions = sysfs::names_in(&node.0);
    partitions.retain(|own| own.starts_with(&name));
    partitions.truncate(MAX_LISTED);
    let holders = node
        .holders()
        .into_iter()
        .chain(partitions.iter().flat_map(|own| Node(node.0.join(own)).holders()));
    let holders: Vec<Node> =
        holders.filter_map(|own| Node::by_name(&own)).take(MAX_LISTED).collect();
    let map = holders.iter().find(|own| own.kind() == "mpath");
    let mounts = tables
        .iter()
        .flat_map(|view| view.table.entries())
        .filter(|own| Some(own.device) == number);
    let mut mounted_at: Vec<String> =
        mounts.map(|mount| mount.point.to_string()).take(MAX_LISTED).collect();
    mounted_at.sort();
    mounted_at.dedup();
    let shows_all = |own: &&Entry| match &*own.fstype {
        _ if own.bound_device().is_some() => own.root.strip_prefix('/') == Some(&name),
        fstype => Some(own.device) == number && &*own.root == "/" && !CLUSTERED.contains(&fstype),
    };
    let whole = tables.iter().take(1).flat_map(|view| view.table.entries()).filter(shows_all);
    let whole = whole.filter(|own| orchestrator::parse(&own.point).is_some()).take(MAX_SHARERS);
    let Stack { layers, is_remote, outage } = Stack::under(node, tables.first().copied());
    let counters = node.read("stat").unwrap_or_default();
    // The first is of reads, and the fifth of writes.
    let requests =
        counters.split_whitespace().step_by(4).take(2).filter_map(|own| own.parse::<u64>().ok());
    Block {
        bytes: node.bytes(),
        read_only: node.read("ro").is_some_and(|flag| flag == "1"),
        suspended: node.read("dm/suspended").is_some_and(|flag| flag == "1"),
        claimed_by: holders.iter().map(map_name).collect(),
        opened_by: Vec::new(),
        kind: node.kind(),
        map: node.read("dm/name").unwrap_or_default(),
        multipath: map.and_then(|own| Some((own.read("dm/name")?, own.parts().len()))),
        mounted_whole_at: whole.map(|own| own.point.to_string()).collect(),
        requests: requests.sum(),
        mounted_at,
        partitions,
        name,
        layers,
        is_remote,
        outage,
    }
}

/// Operators know a device-mapper device by its map's name.
fn map_name(device: &Node) -> String {
    match device.read("dm/name") {
        Some(map) => format!("{map} ({})", device.name()),
        None => device.name(),
    }
}

/// LVM keeps a copy of each group's records in /etc, which tells without a look at the disks.
fn is_inactive(path: &str, tables: &[&View]) -> bool {
    let Some((group, volume)) = paths::logical_volume(path) else { return false };
    let map = format!("{}-{}", group.replace('-', "--"), volume.replace('-', "--"));
    let is_recorded = |view: &&View| {
        let file = view.resolve(&format!("/etc/lvm/backup/{group}"));
        let opened = (file.exists == Some(true))
            .then(|| view.open(&file.path, OFlag::O_RDONLY | OFlag::O_NONBLOCK));
        let mut records = String::new();
        let read = opened
            .and_then(Result::ok)
            .map(|own| File::from(own).take(MAX_RECORD_BYTES).read_to_string(&mut records));
        read.is_some()
            && records.lines().any(|line| line.trim().strip_suffix(" {") == Some(&volume))
    };
    let is_mapped =
        |name: &String| sysfs::read(format!("/sys/block/{name}/dm/name")).as_ref() == Some(&map);
    tables.iter().any(is_recorded) && !sysfs::names_in("/sys/block").iter().any(is_mapped)
}

/// The last to arrive comes first, and loop devices last.
pub fn disks() -> Vec<Disk> {
    let is_disk = |name: &&String| {
        !["dm-", "ram", "zram", "sr", "md"].iter().any(|start| name.starts_with(start))
    };
    let names = sysfs::names_in("/sys/block");
    let mut nodes: Vec<Node> =
        names.iter().filter(is_disk).filter_map(|name| Node::by_name(name)).collect();
    nodes.retain(|node| node.bytes() > 0 && node.read("hidden").is_none_or(|flag| flag == "0"));
    nodes.sort_by_cached_key(|node| {
        (node.name().starts_with("loop"), std::cmp::Reverse(sysfs::number(node.0.join("diskseq"))))
    });
    let describe = |node: &Node| {
        let ids = ["device/wwid", "serial", "device/serial", "wwid"]
            .into_iter()
            .filter_map(|own| node.read(own));
        Disk {
            name: node.name(),
            bytes: node.bytes(),
            id: ids.into_iter().find(|id| !id.is_empty()).unwrap_or_default(),
            lun: node.lun(),
            target: node.iscsi_target().unwrap_or_default(),
            is_claimed: !node.holders().is_empty(),
        }
    };
    nodes.iter().take(MAX_DISKS).map(describe).collect()
}

/// Tells which devices have left the node or changed their size, as the kernel does not log that for
/// all. A new one counts too, as it may have been mounted at another size.
#[derive(Default)]
pub struct Removals(BTreeMap<String, u64>);

impl Removals {
    pub fn since_last(&mut self) -> Vec<String> {
        let Ok(all) = procfs::partitions() else { return Vec::new() };
        let sizes = all.into_iter().map(|device| (device.name, device.blocks)).collect();
        let before = std::mem::replace(&mut self.0, sizes);
        let differs = |name: &&String| before.get(*name) != self.0.get(*name);
        let changed: BTreeSet<_> = before.keys().chain(self.0.keys()).filter(differs).collect();
        changed.into_iter().cloned().collect()
    }
}
