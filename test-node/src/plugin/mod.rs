//! A CSI node plugin that really probes, formats and mounts, and whose errors hide their cause.

pub mod device;
mod format;
mod helper;
mod mounter;
mod quirk;
mod service;
mod volume;

pub use self::device::Lookup;
pub use self::quirk::{Launcher, MountApi, Prelude, Quirks, Source, Staging};
pub use self::service::serve;

/// Where the plugin's container has `test-node` under a FUSE daemon's name.
pub const FUSE_DAEMON: &str = "/app/bucketfs";
