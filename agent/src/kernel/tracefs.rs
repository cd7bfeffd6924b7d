//! Tracepoints are looked up in tracefs, which a container seldom has mounted.

use std::path::Path;
use std::thread;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use super::Error;

pub const MOUNT_POINT: &str = "/sys/kernel/tracing";

/// Runs `attach` where tracefs is mounted. If the node has not mounted it, that is a mount
/// namespace that lasts as long as one thread: the node's mounts stay as they are.
pub fn with_tracefs<T: Send>(attach: impl FnOnce() -> T + Send) -> Result<T, Error> {
    if Path::new(MOUNT_POINT).join("events").exists() {
        return Ok(attach());
    }
    let in_own_namespace = || {
        let none = None::<&str>;
        unshare(CloneFlags::CLONE_FS | CloneFlags::CLONE_NEWNS)?;
        // A slave follows the node's unmounts, so that this copy keeps no volume busy.
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)?;
        mount(Some("tracefs"), MOUNT_POINT, Some("tracefs"), MsFlags::empty(), none)?;
        Ok(attach())
    };
    thread::scope(|scope| scope.spawn(in_own_namespace).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        .map_err(Error::Tracefs)
}
