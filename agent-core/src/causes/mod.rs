//! One file for each cause, in folders by the manual's chapters.
//!
//! A file's name is its cause's, and its `//!` comment is its entry in `docs/causes.md`. `build.rs`
//! makes the enum [`Cause`] from those names, so the list below is the only one.

pub(crate) mod reaching {
    pub mod encryption_key_rejected;
    pub mod module_missing;
    pub mod multipath_missing;
    pub mod node_service_down;
    pub mod session_failed;
    pub mod volume_inactive;
    pub mod wrong_device;
}

pub(crate) mod device {
    pub mod device_busy;
    pub mod device_io_error;
    pub mod device_missing;
    pub mod device_read_only;
    pub mod device_too_small;
    pub mod volume_locked_elsewhere;
}

pub(crate) mod content {
    pub mod bad_mount_option;
    pub mod duplicate_uuid;
    pub mod filesystem_corrupt;
    pub mod filesystem_mismatch;
    pub mod format_attempted;
    pub mod format_failed;
    pub mod formatted_after_failed_probe;
    pub mod partitioned_device;
    pub mod unformatted_read_only;
    pub mod unsupported_features;
}

pub(crate) mod environment {
    pub mod bad_parameter;
    pub mod filesystem_unsupported;
    pub mod helper_missing;
    pub mod mount_limit_reached;
    pub mod node_disk_full;
    pub mod not_idempotent;
    pub mod out_of_memory;
    pub mod path_not_visible;
    pub mod plugin_died;
    pub mod plugin_unprivileged;
    pub mod propagation_missing;
}

pub(crate) mod network {
    pub mod access_denied;
    pub mod backend_error;
    pub mod daemon_failed;
    pub mod server_unreachable;
    pub mod share_missing;
    pub mod volume_missing;
}

pub(crate) mod expansion {
    pub mod expand_failed;
    pub mod not_expanded;
    pub mod resize_stalled;
}

pub(crate) mod hangs {
    pub mod helper_stalled;
    pub mod mount_stalled;
    pub mod ownership_change_slow;
    pub mod plugin_stalled;
}

pub(crate) mod wrong_result {
    pub mod mount_missing;
    pub mod mount_not_propagated;
    pub mod publish_without_stage;
    pub mod stacked_mounts;
    pub mod still_mounted;
    pub mod wrong_volume_mode;
}

pub(crate) mod while_mounted {
    pub mod filesystem_aborted;
    pub mod volume_abnormal;
    pub mod volume_full;
    pub mod volume_unresponsive;
}

pub(crate) mod after_mount {
    pub mod mount_leaked;
    pub mod stale_mount;
    pub mod target_busy;
    pub mod target_not_empty;
}

pub(crate) mod unexplained {
    pub mod helper_failed;
    pub mod mount_failed;
    pub mod plugin_error;
}

pub(crate) mod kubernetes {
    pub mod attach_stalled;
    pub mod driver_not_registered;
    pub mod duplicate_volume_handle;
    pub mod kubelet_refused;
    pub mod unknown;
    pub mod volume_metadata_missing;
    pub mod volumes_outlive_driver;
}

pub(crate) mod controller {
    pub mod attachment_orphaned;
    pub mod controller_down;
    pub mod detach_stalled;
    pub mod driver_missing;
    pub mod leader_missing;
    pub mod provisioning_stalled;
    pub mod sidecar_forbidden;
    pub mod sidecar_missing;
    pub mod sidecar_too_old;
}

pub(crate) mod scheduling {
    pub mod attach_limit_reached;
    pub mod claim_missing;
    pub mod class_missing;
    pub mod no_matching_volume;
    pub mod source_not_ready;
    pub mod topology_conflict;
    pub mod volume_in_use;
}

pub(crate) mod starting {
    pub mod claim_named_twice;
    pub mod subpath_failed;
    pub mod volume_not_writable;
}

pub(crate) mod ending {
    pub mod delete_stalled;
    pub mod deletion_blocked;
    pub mod node_lost;
    pub mod snapshot_stalled;
}

mod definition;
mod evaluate;
mod precedence;
mod shared;

/// What most causes use.
mod prelude {
    pub use linux_errnos::x86_64::Errno;

    pub use super::about;
    pub use super::definition::{DEFAULT, Definition, Recovery, Reporter, Test, rule};
    pub use super::shared::advice::{change_plugin, report_to_maintainers};
    pub use super::shared::case::{Case, capitalised, logged, quote};
    pub use super::shared::in_use::InUse;
    pub use super::shared::probe::{Probe, Probed};
    pub use super::shared::standing::{Standing, State};
    pub use crate::cause::{Cause, Finding, Kind};
    pub use crate::cluster::{Examined, Stall};
    pub use crate::evidence::Sign;
    pub use crate::evidence::tools::Role;
    pub use crate::input::facts::FactsRequest;
    pub use crate::input::step::Step;
    pub(crate) use crate::remedy::remedy;
    pub use crate::remedy::{Change, Inspection, Irreversible, Remedy, change, inspect};
    pub(crate) use crate::shell::sh;
    pub use crate::shell::{Argument, CLAIM, NAMESPACE, POD, PV, argument, variable};
    pub use crate::time::format_duration;
    pub use crate::words::listed;
}

use strum::VariantArray;

pub use self::definition::{Definition, Recovery, Reporter, Subject};
pub use self::evaluate::diagnose;
pub(crate) use self::evaluate::request_facts;
pub(crate) use self::precedence::rank;
pub(crate) use self::shared::case::{Case, quote};
pub use self::shared::controller::STALLS;
pub(crate) use self::shared::hang::waiting_on;
pub(crate) use self::shared::in_use::InUse;
pub(crate) use self::shared::sizes::Sizes;
pub use self::shared::standing::{Standing, State};
pub use self::shared::waiting::Denial;
pub(crate) use self::shared::waiting::{Departure, Wait, posted_earlier};
use crate::cause::Cause;

macro_rules! causes {
    ($($variant:ident: $chapter:ident::$file:ident,)*) => {
        /// What its file says of a cause.
        pub fn about(cause: Cause) -> &'static Definition {
            match cause {
                $(Cause::$variant => &$chapter::$file::CAUSE,)*
            }
        }
    };
}
include!(concat!(env!("OUT_DIR"), "/causes.rs"));

pub fn all_where(wanted: impl Fn(&Definition) -> bool) -> impl Iterator<Item = Cause> {
    Cause::VARIANTS.iter().copied().filter(move |cause| wanted(about(*cause)))
}
