//! mkfs failed or was killed, and no more specific cause applies.
//!
//! - **Confirm:** Its arguments and output in the steps.
//! - **Fix:** If mkfs found existing data, first find out whose it is. Correct the options that the driver passes. They usually
//!   come from the StorageClass, whose parameters cannot be edited and do not reach existing PVs:
//!   [recreate the volume's definition](#recreating-a-volumes-definition). If mkfs was killed, raise the plugin's time limit for
//!   formatting; the volume may be half formatted.

use crate::causes::prelude::*;
use crate::input::step::Ending;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(format_failed))],
    yields_to: &[Cause::HelperStalled],
    is_fallback: true,
    ..DEFAULT
};

fn format_failed(case: &Case) -> Option<Finding> {
    let mkfs = case.failed_tool(Role::Format)?;
    let (name, ending, device) = (mkfs.name(), mkfs.ending()?.describe(), case.device());
    if let Some(Ending::Killed(_)) = mkfs.ending() {
        return Some(Finding::new(
            format!("{name} {ending} after {} on {device}.", format_duration(mkfs.took(case.now))),
            remedy![
                inspect("Find out why the device is slow. The volume may be half formatted."),
                change_plugin("If the plugin has a time limit for formatting, raise it."),
            ],
        ));
    }
    let finding = Finding::new(
        format!("{name} {ending} on {device}."),
        remedy![
            inspect("Its output is in this event's steps. If it found existing data, find out whose data it is before you do anything else.")
                .run(sh!("wipefs --no-act {}", case.device_argument())),
            change("Correct the options that the driver passes to it, which often come from the volume's parameters."),
        ],
    );
    Some(finding.lead(case.telling_line()))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.stage("v").probe(DISK, "").run("mkfs.ext4 /dev/sdc", i32::from(hit), "").fail();
        Some(PluginError)
    }
}
