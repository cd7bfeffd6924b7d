//! A process's mount table (proc_pid_mountinfo(5)).
//!
//! procfs's own parser gives up on a table with one path that is not UTF-8, leaves escapes in
//! paths, and builds two maps of options for each of what may be 100,000 lines.

use std::borrow::Cow;
use std::io::BufRead;

use mountscope_core::paths;

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub id: u32,
    parent: u32,
    pub device: (u32, u32),
    /// The folder of the filesystem that the mount shows.
    pub root: Box<str>,
    pub point: Box<str>,
    pub fstype: Box<str>,
    pub source: Box<str>,
    /// The peer groups that it belongs to, and receives from.
    pub shared: Option<u32>,
    pub master: Option<u32>,
    /// The mount allows writes, and the filesystem does not.
    pub is_read_only_below: bool,
    pub is_writable: bool,
    pub is_aborted: bool,
}

/// A place in a filesystem, which is the same whichever namespace it is seen from.
#[derive(Debug, PartialEq)]
pub struct Location {
    pub device: (u32, u32),
    pub path: String,
}

impl Entry {
    /// The file in `/dev` that it binds, as for a raw block volume. A container's `/dev` is a tmpfs.
    pub fn bound_device(&self) -> Option<&str> {
        let is_for_block =
            ["/volumeDevices/", "-block-device-"].iter().any(|own| self.point.contains(own));
        let is_dev = &*self.fstype == "devtmpfs" || (&*self.fstype == "tmpfs" && is_for_block);
        is_dev.then(|| self.root.trim_end_matches("//deleted"))
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ');
        let mut text = || fields.next().map(unescape);
        let (id, parent) = (text()?.parse().ok()?, text()?.parse().ok()?);
        let (device, root, point) = (device_number(&text()?)?, text()?.into(), text()?.into());
        let (mut shared, mut master, is_writable) = (None, None, text()?.starts_with("rw"));
        loop {
            match text()? {
                separator if &*separator == "-" => break,
                tag => match tag.split_once(':') {
                    Some(("shared", group)) => shared = group.parse().ok(),
                    Some(("master", group)) => master = group.parse().ok(),
                    _ => {}
                },
            }
        }
        let (fstype, source, options) =
            (text()?.into(), text()?.into(), fields.next().unwrap_or_default());
        let mut options = options.split(|byte| *byte == b',');
        Some(Self {
            is_read_only_below: options.next() == Some(b"ro") && is_writable,
            is_writable,
            is_aborted: options.any(|option| option == b"emergency_ro" || option == b"shutdown"),
            id,
            parent,
            device,
            root,
            point,
            fstype,
            source,
            shared,
            master,
        })
    }

    /// Where a path at or below the mount point leads.
    pub fn locate(&self, path: &str) -> Location {
        let rest = path.strip_prefix(self.point.trim_end_matches('/')).unwrap_or_default();
        let path = format!("{}{rest}", self.root.trim_end_matches('/'));
        Location { device: self.device, path: path.trim_end_matches('/').to_owned() }
    }

    /// The path by which the mount shows a location, if it does.
    pub fn path_to(&self, location: &Location) -> Option<String> {
        let root = self.root.trim_end_matches('/');
        (self.device == location.device && paths::is_at_or_below(&location.path, root)).then(|| {
            format!("{}{}", self.point.trim_end_matches('/'), &location.path[root.len()..])
        })
    }
}

fn device_number(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once(':')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// The entries that `is_wanted` picks by their device, root and mount point. No other is copied.
pub fn filter(
    mut lines: impl BufRead,
    is_wanted: impl Fn((u32, u32), &str, &str) -> bool,
) -> std::io::Result<Vec<Entry>> {
    let (mut entries, mut line) = (Vec::new(), Vec::new());
    while lines.read_until(b'\n', &mut line)? > 0 {
        let mut fields = line.split(|byte| *byte == b' ').skip(2).map(unescape);
        if let (Some(device), Some(root), Some(point)) =
            (fields.next(), fields.next(), fields.next())
            && device_number(&device).is_some_and(|device| is_wanted(device, &root, &point))
        {
            entries.extend(Entry::parse(line.trim_ascii_end()));
        }
        line.clear();
    }
    Ok(entries)
}

fn unescape(mut field: &[u8]) -> Cow<'_, str> {
    if let Some(plain) = str::from_utf8(field).ok().filter(|text| !text.contains('\\')) {
        return plain.into();
    }
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => break,
        };
    }
    String::from_utf8_lossy(&bytes).into_owned().into()
}

pub struct MountTable {
    /// By mount point.
    entries: Vec<Entry>,
    /// Sorted.
    ids: Vec<u32>,
}

impl MountTable {
    pub fn read(mut lines: impl BufRead) -> std::io::Result<Self> {
        let (mut entries, mut line) = (Vec::new(), Vec::new());
        while lines.read_until(b'\n', &mut line)? > 0 {
            entries.extend(Entry::parse(line.trim_ascii_end()));
            line.clear();
        }
        entries.sort_unstable_by(|a: &Entry, b| a.point.cmp(&b.point));
        let mut ids: Vec<u32> = entries.iter().map(|entry| entry.id).collect();
        ids.sort_unstable();
        Ok(Self { entries, ids })
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn starting_with(&self, start: &str) -> &[Entry] {
        let rest = &self.entries[self.entries.partition_point(|entry| *entry.point < *start)..];
        &rest[..rest.partition_point(|entry| entry.point.starts_with(start))]
    }

    /// The mounts that a lookup of `path` passes through. The table also lists mounts that a later
    /// one hides, which are not among them.
    pub fn along(&self, path: &str) -> Vec<&Entry> {
        let mut points: Vec<&str> = paths::ancestors(path).chain(["/"]).collect();
        points.reverse();
        let mut passed: Vec<&Entry> = Vec::new();
        for point in points {
            let here = self.starting_with(point);
            let here = &here[..here.partition_point(|entry| *entry.point == *point)];
            let mut unused: Vec<&Entry> = here.iter().collect();
            loop {
                let is_next = |entry: &&Entry| match passed.last() {
                    Some(last) => entry.parent == last.id,
                    None => {
                        entry.parent == entry.id || self.ids.binary_search(&entry.parent).is_err()
                    }
                };
                let Some(at) = unused.iter().position(is_next) else { break };
                passed.push(unused.swap_remove(at));
            }
        }
        passed
    }

    pub fn covering(&self, path: &str) -> Option<&Entry> {
        self.along(path).pop()
    }

    /// Lowest first.
    pub fn at(&self, path: &str) -> Vec<&Entry> {
        self.along(path).into_iter().filter(|entry| *entry.point == *path).collect()
    }

    pub fn below(&self, path: &str) -> impl Iterator<Item = &Entry> {
        let is_visible =
            |entry: &&Entry| self.covering(&entry.point).is_some_and(|top| top.id == entry.id);
        self.starting_with(&format!("{path}/")).iter().filter(is_visible)
    }

    /// The directory that a mount at `path` covers.
    pub fn underneath(&self, path: &str) -> Option<Location> {
        Some(self.covering(paths::parent(path))?.locate(path))
    }

    pub fn locate(&self, path: &str) -> Option<Location> {
        self.covering(path).map(|entry| entry.locate(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"\
1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
2 1 0:5 / /k/a/hidden rw - tmpfs tmpfs rw
3 1 8:2 /data /k rw shared:2 master:7 - xfs /dev/sda2 rw
4 3 7:0 / /k/caf\\303\\251\\040x rw - ext4 /dev/loop0 rw
5 4 7:0 / /k/caf\\303\\251\\040x rw - ext4 /dev/loop0 rw
6 3 0:9 / /k/a/\xff rw - tmpfs  rw
not a line
";

    fn table() -> MountTable {
        MountTable::read(TABLE).unwrap()
    }

    #[test]
    fn stacked_mounts_are_listed_lowest_first_under_their_real_name() {
        assert_eq!(
            table().at("/k/café x").iter().map(|entry| entry.id).collect::<Vec<_>>(),
            [4, 5]
        );
    }

    #[test]
    fn a_mount_that_a_later_one_hides_is_not_there() {
        let table = table();
        assert!(table.at("/k/a/hidden").is_empty());
        assert_eq!(table.below("/k/a").map(|entry| entry.id).collect::<Vec<_>>(), [6]);
    }

    #[test]
    fn a_location_is_the_path_inside_its_filesystem() {
        let table = table();
        let location = table.locate("/k/a/hidden").unwrap();
        assert_eq!(location, Location { device: (8, 2), path: "/data/a/hidden".into() });
        let mount = table.covering("/k").unwrap();
        assert_eq!(mount.path_to(&location).as_deref(), Some("/k/a/hidden"));
        assert_eq!((mount.shared, mount.master), (Some(2), Some(7)));
    }
}
