//! No pod needs the volume, and its `vol_data.json` is gone or empty, so kubelet never asks for the
//! unmount.
//!
//! - **Confirm:** `ls -l` beside the mount point; kubelet's log names the file.
//! - **Fix:** Never delete the directory while the volume is mounted. Recreate the file with `driverName` and `volumeHandle`, or
//!   [unmount it manually](#unmounting-manually).

use crate::causes::prelude::*;

use crate::causes::shared::mounted::callers_mounts;
use crate::paths::parent;

pub const CAUSE: Definition =
    Definition { rules: &[rule(Test::Succeeded(volume_metadata_missing))], ..DEFAULT };

fn volume_metadata_missing(case: &Case) -> Option<Finding> {
    callers_mounts(case).filter(|mounts| !mounts.is_empty() && case.facts.lacks_metadata)?;
    Some(Finding::confirmed(
        format!(
            "No pod needs the volume any more, but {}/vol_data.json is missing or empty. Without it kubelet \
             never asks for the unmount.",
            parent(case.path())
        ),
        remedy![
            inspect(
                "Never delete the directory while the volume is mounted in it: that deletes its data."
            ),
            restore_the_file(case),
        ],
    ))
}

/// After an unmount by hand kubelet would still wait for the file, and the pod stay Terminating.
fn restore_the_file(case: &Case) -> Change {
    let file = format!("{}/vol_data.json", parent(case.path()));
    change("Write the file again, and kubelet unmounts the volume by itself.").run(sh!(
        r#"printf '{{"driverName":"%s","volumeHandle":"%s"}}' {} {} > {}"#,
        json_text(case.operation.driver(), "DRIVER"),
        json_text(case.operation.volume_id(), "VOLUME_HANDLE"),
        argument(&file, "FILE")
    ))
}

/// For a place between the quotes of a JSON string.
fn json_text(text: &str, or_variable: &str) -> Argument {
    let quoted = serde_json::Value::from(text).to_string();
    argument(&quoted[1..quoted.len() - 1], or_variable)
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.facts.lacks_metadata = true;
        let state = if hit { PodState::Gone } else { PodState::Started };
        node.register(&["d"]).pod(&[("v", "v")], |pod| pod.state = PodState::Started);
        node.bring_up().pod(&[("v", "v")], |pod| pod.state = state).wait(40);
        None
    }
}
