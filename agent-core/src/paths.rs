//! Paths as text. Nothing here looks at a filesystem.

pub fn is_at_or_below(path: &str, directory: &str) -> bool {
    path.strip_prefix(directory.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A path and the directories above it, longest first, without the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let path = path.trim_end_matches('/');
    std::iter::successors(Some(path), |path| path.rsplit_once('/').map(|(parent, _)| parent))
        .take_while(|path| !path.is_empty())
}

pub fn parent(path: &str) -> &str {
    ancestors(path).nth(1).unwrap_or("/")
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The group and the volume in `/dev/GROUP/VOLUME` or `/dev/mapper/GROUP-VOLUME`.
pub fn logical_volume(path: &str) -> Option<(String, String)> {
    const OF_UDEV: [&str; 8] = ["disk", "block", "md", "zvol", "rbd", "drbd", "longhorn", "pxd"];
    match path.strip_prefix("/dev/")?.split_once('/').filter(|(_, rest)| !rest.contains('/'))? {
        // There a hyphen within a name is doubled.
        ("mapper", name) => {
            let name = name.replace("--", "/");
            name.split_once('-')
                .map(|(group, own)| (group.replace('/', "-"), own.replace('/', "-")))
        }
        (group, volume) => (!OF_UDEV.contains(&group)).then(|| (group.into(), volume.into())),
    }
}

/// For the host in a mount's source.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

/// Whether a path may name a volume's device. A pattern that a shell did not expand names none.
pub fn is_device(path: &str) -> bool {
    const OTHER: [&str; 15] = [
        "null",
        "zero",
        "random",
        "urandom",
        "fuse",
        "shm",
        "fd",
        "stdin",
        "stdout",
        "stderr",
        "tty",
        "loop-control",
        "nvme-fabrics",
        "mapper/control",
        "zfs",
    ];
    path.strip_prefix("/dev/").is_some_and(|rest| {
        !rest.is_empty()
            && !rest.contains(['*', '?'])
            && !OTHER.iter().any(|other| is_at_or_below(rest, other))
    })
}
