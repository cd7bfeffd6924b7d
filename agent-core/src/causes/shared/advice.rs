//! What the advice of several causes shares.
//!
//! Advice is followed to the letter and may be cut short, so a safeguard comes before its step.
//! Tenants read it, and one volume can be in several namespaces, so it names no pod, claim or PV.

/// Comes before any step that restarts the plugin, as a change to its pod or task does.
pub const SPARE_THE_PLUGIN: &str = "Before you change or restart the plugin, let its mkfs or fsck finish, and move away any \
     workload whose FUSE mount it serves.";

/// Comes before any step that changes credentials.
pub const SPARE_THE_SECRET: &str =
    "Other volumes may share that secret: keep a copy, and overwrite no value that works for them.";

/// A name from outside as an argument of a command, or the placeholder if a shell or the command
/// could take it for anything else. Quotes would not do, as advice is wrapped and escaped for display.
pub fn argument<'a>(name: &'a str, placeholder: &'a str) -> &'a str {
    const LONGEST: usize = 253;
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/._-+:@".contains(letter);
    let is_one_word = (1..=LONGEST).contains(&name.len()) && name.chars().all(is_plain);
    if is_one_word && !name.starts_with('-') { name } else { placeholder }
}

/// `name` is as `GROUP/VOLUME`.
pub fn activate_logical_volume(name: &str) -> String {
    format!(
        "If its volume group is on shared storage, first make sure that no other node has it \
         active. Then activate it: `lvchange -ay {}` (add -K for a snapshot).",
        argument(name, "GROUP/VOLUME")
    )
}

/// For a volume of which a snapshot has been taken.
pub fn check_filesystem(fs_type: &str) -> String {
    let (check, last_resort) = match fs_type {
        "xfs" => {
            ("xfs_repair -n", " xfs_repair -L discards the latest writes: try it only on a copy.")
        }
        "btrfs" => ("btrfs check --readonly", " Try btrfs check --repair only on a copy."),
        _ => ("fsck -n", ""),
    };
    format!(
        "With the volume mounted on no node, find its device by serial number, as names get \
         reused, and run `{check} DEVICE`. Repair it only if the device reads without \
         errors.{last_resort}"
    )
}
