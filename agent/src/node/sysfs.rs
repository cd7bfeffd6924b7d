//! Small reads of sysfs, and of what procfs says of the whole kernel.

use std::fs;
use std::path::Path;

pub fn read(attribute: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(attribute).ok().map(|text| text.trim().to_owned())
}

pub fn number(attribute: impl AsRef<Path>) -> Option<u64> {
    read(attribute)?.parse().ok()
}

/// Sorted. Empty if there is no such directory.
pub fn names_in(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// Whether it is loaded or built in. One that is built in and has no parameters shows only by what
/// it has registered.
pub fn has_module(name: &str) -> bool {
    let name = name.replace('-', "_");
    let registered = match &*name {
        "nvme_fabrics" => "class/nvme-fabrics",
        "fuse" => "fs/fuse",
        "iscsi_tcp" => "class/iscsi_transport/tcp",
        _ => "module/.none",
    };
    !name.contains('/')
        && [&format!("module/{name}"), registered]
            .iter()
            .any(|own| Path::new("/sys").join(own).exists())
}

/// By default the kernel logs ten hung tasks in a boot, and counts this down.
pub fn warns_of_hung_tasks() -> bool {
    let setting = |name| read(format!("/proc/sys/kernel/hung_task_{name}"));
    ["warnings", "timeout_secs"]
        .into_iter()
        .all(|name| setting(name).is_some_and(|value| value != "0"))
}

/// Whether the SMB client has lost this share. `None` if it does not list it.
pub fn is_share_disconnected(source: &str) -> Option<bool> {
    let share: Vec<&str> = source.trim_start_matches('/').split('/').take(2).collect();
    let (listed, statistics) = (format!(r"\\{}", share.join(r"\")), read("/proc/fs/cifs/Stats")?);
    let mut lines =
        statistics.lines().filter(|line| line.split_whitespace().any(|word| word == listed));
    lines.next().map(|line| line.contains("DISCONNECTED"))
}
