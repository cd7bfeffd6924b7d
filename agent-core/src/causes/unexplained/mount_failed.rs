//! A mount syscall failed. The event has its errno and the kernel log messages.
//!
//! - **Confirm:** Try the same mount manually, read-only, on an empty directory of your own. For a device use `ro,norecovery`:
//!   `ro` alone still writes, to replay the journal.
//! - **Fix:** Start from the errno and the kernel log messages. Do not format the volume.

use crate::causes::prelude::*;
use crate::causes::shared::advice::show_mounts;
use crate::causes::shared::network::is_network_mount;
use crate::input::step::Effect;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(mount_failed))],
    yields_to: &[Cause::FormatFailed],
    is_fallback: true,
    ..DEFAULT
};

fn mount_failed(case: &Case) -> Option<Finding> {
    let (fault, (syscall, _)) = case.fault.zip(case.failed_syscall())?;
    let subject = match (&*syscall.source, &*syscall.fstype, &*syscall.target) {
        ("", "", "") => String::new(),
        ("", name, "") | ("", _, name) | (name, "", _) => format!(" for {name}"),
        (source, fstype, _) => format!(" for {source} as {fstype}"),
    };
    let advice = match syscall.effect {
        Effect::Unmount => show_mounts(
            "See what is mounted there. Do not delete the directory while anything is mounted in it.",
            &case.path_argument(),
        ),
        Effect::Bind | Effect::Change => inspect(
            "Check that the source and the target exist for the plugin, and that both are directories or both are files.",
        ),
        _ if is_network_mount(case, fault) => inspect(
            "Check the share's path and the mount options against the server's settings, and try \
             the same mount manually on this node, read-only and on an empty directory of your own.",
        ),
        _ if fault.action.devices().next().is_some() => inspect(
            "Do not format the volume to make the error go away. To try the mount manually, use an \
             empty directory of your own and the options ro,norecovery: ro alone still writes, to \
             replay the journal. First see what the device contains.",
        )
        .run(sh!("blkid -p {}", case.device_argument())),
        _ => inspect("This event's steps show the syscall's arguments and what the kernel logged."),
    };
    let doubt = match Probe::of(case) {
        Some(Probe { step, content: Probed::NotKnown }) => {
            format!(" The agent does not know what {} found on the device.", step.name())
        }
        _ => String::new(),
    };
    let summary =
        format!("The {} syscall{subject} {}.{doubt}", syscall.name, fault.ending()?.describe());
    Some(Finding::new(summary, advice).lead(case.telling_line()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v").fail_mount(DISK, ENOMEM);
        if hit { node } else { node.mount(DISK) }.fail();
        Some(PluginError)
    }
}
