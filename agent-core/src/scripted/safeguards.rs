//! What must hold of any advice. The scripted node checks every event against it.

use crate::api::Event;
use crate::words::clip_advice;

/// What a Kubernetes Event and an event's line keep of advice.
const LIMITS: [usize; 2] = [512, 1536];

/// A step that can do harm, and words that must come before it.
const GUARDED: &[(&str, &str)] = &[
    ("kubectl delete -f", "Retain"),
    ("kubectl delete -f", "name and namespace still in claimRef"),
    ("kubectl delete -f", "Check both files"),
    ("replace --force -f claim.yaml", "still Pending"),
    ("replace --force -f driver.yaml", "has no attach step"),
    ("out-of-service", "powered off"),
    ("remove its finalizer.", "the volume is detached"),
    ("OnRootMismatch", "may be restarted"),
    ("nouuid", "tell a copy from a second path"),
    ("xfs_admin", "replay its log"),
    ("xfs_repair", "snapshot"),
    ("fsck -n", "snapshot"),
    ("btrfs check", "snapshot"),
    ("damaged files can be lost", "mounted on no node"),
    ("delete volumeattachment", "the volume is detached"),
    ("tmpfs", "has none"),
    ("unmount it manually", "no workload uses"),
    ("unmount that path", "no workload uses"),
    ("close it manually", "other volumes' disks"),
    ("break its lock", "fenced"),
    ("lvchange", "no other node"),
    ("multipath -a", "by its WWID"),
    ("multipath -f", "nothing uses the map"),
    ("enable --now multipathd", "which disks it would claim"),
    ("dmsetup resume", "finish"),
    ("thaw it", "finish"),
    ("feature disable", "mirroring"),
    ("recover_session", "do not set"),
    ("fuser -m", "do not go by"),
    ("reboot it", "drain"),
    ("new secret", "never overwrite"),
    ("mount it read-write", "only if it is new"),
    ("attach it read-write", "another node may be writing"),
    ("is then lost", "copy what it has written"),
    ("Bidirectional", "FUSE mount"),
    ("run the plugin as root", "FUSE mount"),
    ("raise that limit", "FUSE mount"),
    ("the plugin on this node only", "FUSE mount"),
];

/// Parts of commands that cannot be undone.
const IRREVERSIBLE: &[&str] =
    &["kubectl delete", "--force", "deregister", "-U generate", "fsck -fy", "xfs_repair /", "rm "];

/// No safeguard makes these right.
const FORBIDDEN: &[&str] = &[
    "without claimRef",
    "no data is at risk",
    "data is intact",
    "fuser -vm",
    "find_multipaths no",
    "remove a record",
    "umount -l",
    "--grace-period",
];

/// Each step's words, and then its command.
pub fn remedy_in_full(event: &Event) -> String {
    let steps = event.remedy.iter().map(|step| format!("{} {}", step.text, step.command));
    steps.collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn assert_safe(event: &Event) {
    let Event { advice, remedy, confidence, .. } = event;
    assert!(!advice.contains("read the rest"), "too long for an event: {advice}");
    assert_eq!(advice.is_empty(), remedy.is_empty(), "{event:?}");
    for step in remedy {
        let cannot_be_undone = IRREVERSIBLE.iter().any(|part| step.command.contains(part));
        assert!(!cannot_be_undone || step.effect == "irreversible", "{step:?}");
        assert!(step.effect != "irreversible" || confidence == "confirmed", "{event:?}");
        assert!(shlex::split(&step.command).is_some(), "{step:?}");
    }
    let clipped = LIMITS.map(|limit| clip_advice(advice, limit));
    for shown in clipped.into_iter().chain([remedy_in_full(event)]) {
        assert!(shown.matches('`').count().is_multiple_of(2), "half a command in: {shown}");
        let shown = shown.to_lowercase();
        for words in FORBIDDEN {
            assert!(!shown.contains(&words.to_lowercase()), "{words:?} in: {shown}");
        }
        for (step, safeguard) in GUARDED {
            let Some(at) = shown.find(&step.to_lowercase()) else { continue };
            let is_guarded = shown[..at].contains(&safeguard.to_lowercase());
            assert!(is_guarded, "no {safeguard:?} before {step:?} in: {shown}");
        }
    }
}
