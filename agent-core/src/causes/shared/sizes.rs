//! The size of each layer of a volume that was to grow.

use crate::causes::prelude::*;
use crate::input::facts::Block;
use crate::words::format_size;

pub const FILESYSTEM: &str = "the filesystem";

pub const FIX_THE_TOOL: &str = "Fix the error that the resize tool reports, and run it again. It \
     needs CAP_SYS_RESOURCE and a read-write mount. It also refuses a filesystem that has \
     errors: snapshot the volume before you repair the filesystem.";

/// A LUKS header takes 16 MiB, and LVM rounds to its extents.
const LAYER_BYTES: u64 = 32 << 20;

/// Allows for a provider that counts in GB, and for the metadata of the layers in between.
fn is_short(bytes: u64, asked: u64, has_layers: bool) -> bool {
    bytes.saturating_add((asked / 12).max(if has_layers { LAYER_BYTES } else { 0 })) < asked
}

/// What was asked for, and what each layer has.
pub struct Sizes<'a> {
    asked: u64,
    pub block: Option<&'a Block>,
    /// The most that the filesystem can have.
    filesystem: Option<u64>,
}

impl<'a> Sizes<'a> {
    pub fn new(asked: u64, block: Option<&'a Block>, filesystem: Option<u64>) -> Self {
        Self { asked, block, filesystem }
    }

    pub fn of(case: &Case<'a>) -> Self {
        let resize = case.steps.last(Role::Resize);
        let reported = resize.and_then(|step| step.output.filesystem_bytes());
        let has_grown = resize.is_some_and(|step| step.succeeded());
        let before = case.filesystem_bytes.filter(|_| !has_grown && !case.incomplete);
        let filesystem = reported.or(before).filter(|_| !case.request.block);
        Self::new(case.request.capacity, case.block(), filesystem)
    }

    pub fn is_short(&self, bytes: u64) -> bool {
        is_short(bytes, self.asked, self.block.is_some_and(|block| !block.layers.is_empty()))
    }

    /// The lowest layer that is too small, and how to make it grow.
    pub fn stuck_layer(&self) -> Option<(String, &'static str)> {
        let Some(block) = self.block.filter(|block| self.is_short(block.bytes)) else {
            return self.filesystem.filter(|bytes| self.is_short(*bytes)).map(|_| {
                let advice = "The device is large enough. Grow the filesystem while it is mounted: resize2fs \
                              DEVICE for ext4, xfs_growfs PATH for XFS.";
                (FILESYSTEM.to_owned(), advice)
            });
        };
        // A logical volume's disks hold other volumes too, so their size says nothing.
        let has_room_below = block.layers.iter().any(|layer| !self.is_short(layer.bytes));
        let advice = match &*block.kind {
            "LVM" => {
                "vgs shows whether the volume group, which other volumes share, has free \
                 space. Grow the logical volume with lvextend, to the requested size and no more. \
                 Then grow the filesystem."
            }
            "CRYPT" if has_room_below => {
                "The disk has grown. Grow the encrypted mapping with cryptsetup resize, which may need the volume's key, and then the filesystem."
            }
            "mpath" if has_room_below => {
                "Rescan each path that still shows the old size (write 1 to \
                 /sys/block/NAME/device/rescan), run multipathd resize map NAME, and then grow \
                 the filesystem."
            }
            "part" if has_room_below => {
                "The disk has grown. Grow the partition with growpart, and then the filesystem."
            }
            "loop" => {
                "Check that the backing file has grown, update the loop device's size with \
                 losetup -c, and then grow the filesystem."
            }
            _ => {
                "Check at the provider that the volume has grown. If it has, rescan the disk on \
                 the node (write 1 to /sys/block/NAME/device/rescan, or run nvme ns-rescan), and \
                 then grow the filesystem."
            }
        };
        Some((format!("the device /dev/{}", block.name), advice))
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
