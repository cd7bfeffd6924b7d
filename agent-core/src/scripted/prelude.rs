//! What the causes' examples use.

pub use nix::errno::Errno::*;

pub use super::stalls::unbound;
pub use super::{DISK, GPT, Node, PLUGIN, mount_of, staging, target, text};
pub use crate::cause::Cause::{self, *};
pub use crate::causes::{Denial, Standing, State, Subject};
pub use crate::cluster::{Deployment, Goal, Held, Lack, Leadership, Stall};
pub use crate::csi::{Code, Outcome, Statistics};
pub use crate::input::cluster::{Right, Source, SourceState, Trouble};
pub use crate::input::facts::{Content, Disk, Hidden, Holder, Mount, Space};
pub use crate::input::observation::Observation;
pub use crate::input::step::Ending;
pub use crate::input::survey::{Access, PluginView};
pub use crate::input::workload::{Attachment, PodState};

pub const SHARE: &str = "files.example:/export";
pub const LOGIN: &str = "iscsiadm -m node -T iqn.2026-12.example:disk -p 192.0.2.7:3260 --login";
pub fn holder() -> Holder {
    Holder { pid: 77, name: "backup".into(), ..Holder::default() }
}
