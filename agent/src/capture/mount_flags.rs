//! The flags of the mount syscalls, under the names that mount(8) gives them.

pub const REMOUNT: u64 = 1 << 5;
pub const BIND: u64 = 1 << 12;
pub const MOVE: u64 = 1 << 13;
pub const PROPAGATION: u64 = 0xf << 17;

pub type Names = &'static [(u64, &'static str)];

pub const MOUNT: Names = &[
    (1 << 0, "ro"),
    (1 << 1, "nosuid"),
    (1 << 2, "nodev"),
    (1 << 3, "noexec"),
    (1 << 4, "sync"),
    (REMOUNT, "remount"),
    (1 << 6, "mand"),
    (1 << 7, "dirsync"),
    (1 << 8, "nosymfollow"),
    (1 << 10, "noatime"),
    (1 << 11, "nodiratime"),
    (BIND, "bind"),
    (MOVE, "move"),
    (1 << 14, "rec"),
    (1 << 17, "unbindable"),
    (1 << 18, "private"),
    (1 << 19, "slave"),
    (1 << 20, "shared"),
    (1 << 21, "relatime"),
    (1 << 24, "strictatime"),
    (1 << 25, "lazytime"),
];

pub const UNMOUNT: Names = &[(1, "force"), (2, "detach"), (4, "expire"), (8, "nofollow")];

/// Of fsmount and mount_setattr.
pub const ATTRIBUTES: Names = &[
    (1 << 0, "ro"),
    (1 << 1, "nosuid"),
    (1 << 2, "nodev"),
    (1 << 3, "noexec"),
    (1 << 4, "noatime"),
    (1 << 5, "strictatime"),
    (1 << 7, "nodiratime"),
    (1 << 20, "idmap"),
    (1 << 21, "nosymfollow"),
];

/// Old programs still put a magic number in the upper half of mount's flags.
pub fn without_magic(flags: u64) -> u64 {
    if flags & 0xffff_0000 == 0xc0ed_0000 { flags & 0xffff } else { flags }
}

pub fn spell(flags: u64, names: Names) -> Vec<u8> {
    let set: Vec<&str> =
        names.iter().filter(|(bit, _)| flags & bit != 0).map(|(_, name)| *name).collect();
    set.join(",").into_bytes()
}
