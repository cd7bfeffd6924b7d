//! The size of each layer of a volume that was to grow.

use crate::causes::prelude::*;
use crate::input::facts::{Block, Mount};
use crate::words::format_size;

pub const FILESYSTEM: &str = "the filesystem";

pub fn fix_the_tool() -> Change {
    change(
        "Fix the error that the resize tool reports; the expansion is then tried again. The tool \
         needs CAP_SYS_RESOURCE and a read-write mount. It also refuses a filesystem that has \
         errors: snapshot the volume before you repair the filesystem.",
    )
}

/// `path` is where it is mounted. Nothing for a raw block volume.
fn grow_filesystem(fs_type: &str, device: &Argument, path: &Argument) -> Option<Change> {
    let step = change("Grow the filesystem while it is mounted.");
    Some(match fs_type {
        "devtmpfs" | "tmpfs" => return None,
        "xfs" => step.run(sh!("xfs_growfs -d {}", path)),
        "btrfs" => step.run(sh!("btrfs filesystem resize max {}", path)),
        "ext3" | "ext4" => step.run(sh!("resize2fs {}", device)),
        _ => step,
    })
}

/// A LUKS header takes 16 MiB, and LVM rounds to its extents.
const LAYER_BYTES: u64 = 32 << 20;

const GB: u64 = 1_000_000_000;
const MB: u64 = 1_000_000;

/// Whether it is what a provider gives that counts in GB or MB.
fn is_decimal(bytes: u64, asked: u64, has_layers: bool) -> bool {
    let slack = if has_layers { LAYER_BYTES } else { LAYER_BYTES / 8 };
    let round = [bytes / GB * GB, bytes.div_ceil(GB).saturating_mul(GB), (asked >> 20) * MB];
    round.iter().any(|round| round.abs_diff(bytes) <= slack)
}

/// What was asked for, and what each layer has.
pub struct Sizes<'a> {
    asked: u64,
    pub block: Option<&'a Block>,
    /// The most that the filesystem can have.
    filesystem: Option<u64>,
    /// An expansion can be by less than a provider keeps of a new volume.
    is_expansion: bool,
}

impl<'a> Sizes<'a> {
    pub fn new(asked: u64, block: Option<&'a Block>, filesystem: Option<u64>) -> Self {
        Self { asked, block, filesystem, is_expansion: true }
    }

    /// For a size that a claim has.
    pub fn promised(asked: u64, block: &'a Block, filesystem: Option<u64>) -> Self {
        Self { asked, block: Some(block), filesystem, is_expansion: false }
    }

    pub fn of(case: &Case<'a>) -> Self {
        let resize = case.steps.last(Role::Resize);
        let reported = resize.and_then(|step| step.output.filesystem_bytes());
        let has_grown = resize.is_some_and(|step| step.succeeded());
        let before = case.filesystem_bytes.filter(|_| !has_grown && !case.incomplete);
        let filesystem = reported.or(before).filter(|_| !case.request.block);
        Self::new(case.request.capacity, case.block(), filesystem)
    }

    /// Allows for a provider that counts in GB, and for the metadata of the layers in between.
    pub fn is_short(&self, bytes: u64) -> bool {
        let (asked, has_layers) = (self.asked, self.block.is_some_and(|it| !it.layers.is_empty()));
        let allowed = match self.is_expansion && !is_decimal(bytes, asked, has_layers) {
            true => (asked / 100).max(LAYER_BYTES.min(asked / 12)),
            false => asked / 12,
        };
        bytes.saturating_add(allowed.max(if has_layers { LAYER_BYTES } else { 0 })) < asked
    }

    fn short_device(&self) -> Option<&'a Block> {
        self.block.filter(|block| self.is_short(block.bytes))
    }

    /// The lowest layer that is too small.
    pub fn stuck_layer(&self) -> Option<String> {
        match self.short_device() {
            Some(block) => Some(format!("the device /dev/{}", block.name)),
            None => {
                self.filesystem.filter(|bytes| self.is_short(*bytes)).map(|_| FILESYSTEM.to_owned())
            }
        }
    }

    /// Grows each layer that is too small, of a volume that is mounted so at `path`.
    pub(in crate::causes) fn grow(&self, mount: Option<&Mount>, path: &str) -> Remedy {
        let device = self.block.map(|block| format!("/dev/{}", block.name));
        let device = argument(&device.unwrap_or_default(), "DEVICE");
        let (fs_type, below) = mount.map_or(("", ""), |mount| (&mount.fstype, &mount.below));
        let path = argument(&format!("{path}{below}"), "MOUNT_POINT");
        remedy![
            self.short_device().map(|block| self.grow_device(block, &device)),
            grow_filesystem(fs_type, &device, &path),
        ]
    }

    fn grow_device(&self, block: &Block, device: &Argument) -> Remedy {
        // A logical volume's disks hold other volumes too, so their size says nothing.
        let has_room_below = block.layers.iter().any(|layer| !self.is_short(layer.bytes));
        let name = argument(&block.name, "DEVICE_NAME");
        let map = argument(&block.map, "MAP");
        let at_provider = inspect("Check at the provider that the volume has grown.");
        match &*block.kind {
            "LVM" => remedy![
                inspect("See whether the volume group, which other volumes share, has free space.").run(sh!("vgs")),
                change("Grow the logical volume to the requested size, and no more.").run(sh!(
                    "lvextend -L {}b /dev/mapper/{}",
                    argument(&self.asked.next_multiple_of(512).to_string(), "BYTES"),
                    map
                )),
            ],
            "CRYPT" if has_room_below => change(
                "The disk has grown. Grow the encrypted mapping, with the volume's key in a file that only root can read.",
)
.run(sh!("cryptsetup resize --key-file {} {}", variable("KEY_FILE"), map))
            .into(),
            "mpath" => remedy![
                (!has_room_below).then_some(at_provider),
                change("Rescan each of its paths.").run(sh!(
                    r#"for path in /sys/block/{}/slaves/*; do echo 1 > "$path/device/rescan"; done"#,
                    name
                )),
                change("Grow the multipath device.").run(sh!("multipathd resize map {}", map)),
            ],
            "part" if has_room_below => change("The disk has grown. Grow the partition with growpart.").into(),
            "loop" => remedy![
                inspect("Check that the backing file has grown.")
                    .run(sh!(r#"ls -lL "$(losetup -nO BACK-FILE {})""#, device)),
                change("Update the loop device's size.").run(sh!("losetup -c {}", device)),
            ],
            _ => {
                let rescan = change("If it has, rescan the disk on the node.");
                let rescan = match block.name.get(..2) {
                    Some("sd") => rescan.run(sh!("echo 1 > /sys/block/{}/device/rescan", name)),
                    Some("nv") => rescan.run(sh!(
                        r#"find /sys/block/{}/device/ -follow -maxdepth 2 -name rescan_controller | while read -r file; do echo 1 > "$file"; done"#,
                        name
                    )),
                    _ => rescan,
                };
                remedy![at_provider, rescan]
            }
        }
    }

    pub fn describe(&self) -> String {
        let layers = self.block.iter().flat_map(|block| {
            let below = block
                .layers
                .iter()
                .map(|layer| format!("{} under it has {}", layer.name, format_size(layer.bytes)));
            [format!("the device has {}", format_size(block.bytes))].into_iter().chain(below)
        });
        let filesystem = self
            .filesystem
            .filter(|bytes| *bytes > 0 && self.is_short(*bytes))
            .map(|bytes| format!("the filesystem has {}", format_size(bytes)));
        let asked = (self.asked > 0).then(|| format!("{} was requested", format_size(self.asked)));
        let all: Vec<String> = asked.into_iter().chain(layers).chain(filesystem).collect();
        if all.is_empty() { String::new() } else { format!(" {}.", capitalised(&all.join("; "))) }
    }
}
