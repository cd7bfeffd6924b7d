//! What kubelet does to a published volume for a pod's `fsGroup`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{Gid, fchownat};

const GROUP_READ_WRITE: u32 = 0o060;

/// Gives everything at `path` to the group, the root last. The pause after each entry stands in for
/// the millions of files that make a real walk slow.
pub fn hand_to_group(path: &Path, group: u32, pause: Duration) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() {
        for entry in fs::read_dir(path)? {
            hand_to_group(&entry?.path(), group, pause)?;
        }
    }
    // The syscall that Go makes for lchown.
    fchownat(AT_FDCWD, path, None, Some(Gid::from_raw(group)), AtFlags::AT_SYMLINK_NOFOLLOW)?;
    let mode = metadata.permissions().mode() | GROUP_READ_WRITE;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    thread::sleep(pause);
    Ok(())
}
