//! Filesystem types, and the servers in their sources.

/// The host in `host:/export`, `[::1]:/export` or `//host/share`, as the kernel's log names it.
pub fn server_of(source: &str) -> Option<&str> {
    let host = match source.strip_prefix("//") {
        Some(rest) => rest.split('/').next()?,
        None => {
            let host = source.split_once(":/")?.0;
            // Ceph's list of monitors has more than one pair of brackets.
            let address = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            address.filter(|address| !address.contains(']')).unwrap_or(host)
        }
    };
    Some(host).filter(|host| !host.is_empty())
}

const NETWORK_FILESYSTEMS: [&str; 13] = [
    "nfs",
    "nfs4",
    "cifs",
    "smb3",
    "ceph",
    "glusterfs",
    "lustre",
    "beegfs",
    "gpfs",
    "9p",
    "afs",
    "efs",
    "aznfs",
];

pub fn is_network_filesystem(fstype: &str) -> bool {
    NETWORK_FILESYSTEMS.contains(&fstype.strip_prefix("fuse.").unwrap_or(fstype))
}

/// As `fuse`, `fuseblk` or `fuse.s3fs`. `fusectl` is the kernel's own.
pub fn is_fuse(fstype: &str) -> bool {
    fstype.starts_with("fuse") && fstype != "fusectl"
}

/// The filesystem types that may be labels. Any process can pass any string to mount.
pub fn known_filesystem(fstype: &str) -> Option<&'static str> {
    const LOCAL: [&str; 27] = [
        "bpf", "btrfs", "cgroup", "cgroup2", "devpts", "erofs", "exfat", "ext2", "ext3", "ext4",
        "f2fs", "fuse", "fuseblk", "gfs2", "iso9660", "mqueue", "ntfs", "ntfs3", "ocfs2",
        "overlay", "proc", "squashfs", "sysfs", "tmpfs", "vfat", "xfs", "zfs",
    ];
    let stem = fstype.split('.').next()?;
    LOCAL.into_iter().chain(NETWORK_FILESYSTEMS).find(|known| *known == stem)
}
