//! cryptsetup got no key, or a wrong one.
//!
//! - **Confirm:** `cryptsetup open --test-passphrase --key-file FILE DEVICE` with the key from the volume's secret.
//! - **Fix:** Never overwrite the old key: other volumes may need it, and it may be the only copy. Do not format the volume.
//!   Find the key that it was encrypted with (a clone keeps its source's), and put that into [a new secret](#changing-a-secret)
//!   for this volume alone.

use crate::causes::prelude::*;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(encryption_key_rejected))],
    yields_to: &[Cause::MultipathMissing],
    can_be_taught: true,
    ..DEFAULT
};

fn encryption_key_rejected(case: &Case) -> Option<Finding> {
    // cryptsetup's exit code 2 is for any lack of permission.
    if case.shown(Sign::NotPermitted).is_some() {
        return None;
    }
    let said = case.said(Sign::KeyRejected)?;
    let finding = Finding::new(
        "cryptsetup got no key for the encrypted volume, or a wrong one.",
        remedy![
            inspect(format!(
                "Never overwrite the key in {}: other volumes may need it, and it may be the only \
                 copy. Do not format the volume. Find the key that it was encrypted with: a restored \
                 or cloned volume keeps its source's, and a stray newline counts. Test it.",
                case.orchestrator().secrets_setting
            ))
            .run(sh!("cryptsetup open --test-passphrase --key-file {} {}", variable("KEY_FILE"), case.device_argument())),
            change("Keep the old key, and put this one into a new secret for this volume alone."),
            (case.orchestrator().redefine_volume)("name the new secret"),
        ],
    );
    Some(finding.detail(said))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        let code = if hit { 2 } else { 1 };
        node.stage("v").run("cryptsetup luksOpen /dev/sdc data", code, "").fail();
        Some(HelperFailed)
    }
}
