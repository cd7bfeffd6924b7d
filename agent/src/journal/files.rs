//! The journal's files. Each is only appended to, so a crash costs at most its last line.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use mountscope_core::input::journal::{Entry, FORMAT, Line};
use nix::libc::O_NOFOLLOW;
use serde::Deserialize;

use crate::report::json;

// With the older generations and the copy made while compacting, these add up to 58 MiB.
pub const HISTORY: (&str, u64) = ("history.jsonl", 16 << 20);
pub const FORMATS: (&str, u64) = ("formats.jsonl", 4 << 20);
const INCIDENTS: (&str, u64) = ("incidents.jsonl", 12 << 20);
const MAX_UNSAVED_BYTES: usize = 1 << 20;
const MAX_OPEN_BYTES: u64 = INCIDENTS.1 / 2;
/// Beyond this, an open incident is saved without its steps.
const MAX_OPEN_BYTES_WITH_STEPS: u64 = 3 << 20;
pub const MAX_LINE_BYTES: usize = 1 << 20;

/// Enough of a line to tell where it belongs.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Head {
    pub is: String,
    incident: String,
    pub event: EventHead,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EventHead {
    incident: String,
    pub operation: String,
}

impl Head {
    pub fn of(line: &[u8]) -> Self {
        serde_json::from_slice(line).unwrap_or_default()
    }

    pub fn incident(&self) -> &str {
        if self.incident.is_empty() { &self.event.incident } else { &self.incident }
    }
}

/// `None` for a line that is damaged, or that only a later release can read.
pub fn parse(line: &[u8]) -> Option<Line> {
    serde_json::from_slice(line).ok().filter(|own: &Line| own.mountscope_journal <= FORMAT)
}

fn older(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

/// Gives each line with its offset. It stops at an error, and skips a line that is too long.
fn lines_of(file: impl Read, mut take: impl FnMut(u64, &[u8])) {
    let (mut file, mut line, mut offset) = (BufReader::new(file), Vec::new(), 0);
    while let Ok(len @ 1..) = file.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)
    {
        if line.ends_with(b"\n") {
            take(offset, &line);
        }
        offset += len as u64;
        line.clear();
    }
}

/// The lines of both generations of a file, oldest first.
pub fn read(directory: &Path, (name, limit): (&str, u64), mut take: impl FnMut(&[u8])) {
    let path = directory.join(name);
    for file in [older(&path), path].map(File::open).into_iter().flatten() {
        lines_of(file.take(limit), |_, line| take(line));
    }
}

fn create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    let file = options
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(O_NOFOLLOW)
        .open(path)?;
    file.set_permissions(Permissions::from_mode(0o600))?;
    Ok(file)
}

struct Log {
    path: PathBuf,
    limit: u64,
    file: File,
    len: u64,
    /// The last line was cut off, and the next must not be joined to it.
    is_torn: bool,
}

impl Log {
    fn open(path: PathBuf, limit: u64) -> io::Result<Self> {
        let file = create(&path)?;
        let (len, mut last) = (file.metadata()?.len(), *b"\n");
        if len > 0 {
            file.read_exact_at(&mut last, len - 1)?;
        }
        Ok(Self { path, limit, file, len, is_torn: last != *b"\n" })
    }

    fn has_room_for(&self, line: &[u8]) -> bool {
        self.len + (line.len() as u64) < self.limit
    }

    /// Returns the line's offset.
    fn append(&mut self, line: &[u8]) -> io::Result<u64> {
        let gap: &[u8] = if self.is_torn { b"\n" } else { b"" };
        if let Err(error) = self.file.write_all(&[gap, line].concat()) {
            let _ = self.file.set_len(self.len);
            return Err(error);
        }
        let offset = self.len + gap.len() as u64;
        (self.len, self.is_torn) = (offset + line.len() as u64, false);
        Ok(offset)
    }

    fn append_or_rotate(&mut self, line: &[u8]) -> io::Result<()> {
        if !self.has_room_for(line) {
            match fs::rename(&self.path, older(&self.path)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => *self = Self::open(self.path.clone(), self.limit)?,
            }
        }
        self.append(line).map(drop)
    }
}

pub struct Files {
    incidents: Log,
    /// The offset and length of each open incident's latest line.
    open: BTreeMap<String, (u64, usize)>,
    open_bytes: u64,
    /// The end of an incident could not be written, so the file still shows it as open.
    is_outdated: bool,
    /// Open incidents that could not be written. One that does not change is not sent again.
    unsaved: BTreeMap<String, Vec<u8>>,
    history: Log,
    formats: Log,
    _lock: File,
}

const LOCK: &str = "lock";

pub fn is_in_use(directory: &Path) -> bool {
    File::open(directory.join(LOCK))
        .is_ok_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)))
}

impl Files {
    pub fn open(directory: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        // kubelet creates a hostPath that all can read. A directory that has other uses is left as it is.
        if fs::read_dir(directory)?.next().is_none() {
            fs::set_permissions(directory, Permissions::from_mode(0o700))?;
        }
        let lock = create(&directory.join(LOCK))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another agent is using it"),
            TryLockError::Error(error) => error,
        })?;
        let open = |(name, limit): (&str, u64)| Log::open(directory.join(name), limit);
        let mut files = Self {
            incidents: open(INCIDENTS)?,
            open: BTreeMap::new(),
            open_bytes: 0,
            is_outdated: false,
            unsaved: BTreeMap::new(),
            history: open(HISTORY)?,
            formats: open(FORMATS)?,
            _lock: lock,
        };
        lines_of(File::open(&files.incidents.path)?.take(INCIDENTS.1), |offset, line| {
            let head = Head::of(line);
            match &*head.is {
                "open" => files.note(head.incident(), Some((offset, line.len()))),
                "resolved" => files.note(head.incident(), None),
                _ => {}
            }
        });
        Ok(files)
    }

    fn note(&mut self, incident: &str, place: Option<(u64, usize)>) {
        self.open_bytes -= self.open.remove(incident).map_or(0, |(_, len)| len as u64);
        if let Some(place @ (_, len)) = place {
            self.open_bytes += len as u64;
            self.open.insert(incident.to_owned(), place);
        }
    }

    fn line_at(&self, (offset, len): (u64, usize)) -> io::Result<Vec<u8>> {
        let mut line = vec![0; len];
        self.incidents.file.read_exact_at(&mut line, offset).map(|()| line)
    }

    pub fn open_incidents(&self) -> impl Iterator<Item = Line> {
        self.open.values().filter_map(|place| parse(&self.line_at(*place).ok()?))
    }

    /// Replaces the file with one that has only the open incidents' latest lines.
    fn compact(&mut self) -> io::Result<()> {
        let path = self.incidents.path.with_added_extension("new");
        let _ = fs::remove_file(&path);
        let copy = || {
            let (mut new, mut open) = (Log::open(path.clone(), INCIDENTS.1)?, self.open.clone());
            for place in open.values_mut() {
                place.0 = new.append(&self.line_at(*place)?)?;
            }
            new.file.sync_data()?;
            fs::rename(&path, &self.incidents.path)?;
            io::Result::Ok((Log { path: self.incidents.path.clone(), ..new }, open))
        };
        match copy() {
            Ok(compacted) => (self.incidents, self.open) = compacted,
            Err(error) => {
                let _ = fs::remove_file(&path);
                return Err(error);
            }
        }
        self.is_outdated = false;
        Ok(())
    }

    fn append_incident(&mut self, line: &[u8]) -> io::Result<u64> {
        // A short file is read quickly at the next start.
        let is_mostly_old = self.incidents.len > self.open_bytes * 2 + (256 << 10);
        if self.is_outdated || is_mostly_old || !self.incidents.has_room_for(line) {
            self.compact()?;
        }
        self.incidents.append(line)
    }

    fn save_open(&mut self, incident: &str, line: &[u8]) -> io::Result<()> {
        let mut bare = (self.open_bytes > MAX_OPEN_BYTES_WITH_STEPS).then(|| parse(line)).flatten();
        if let Some(Line { entry: Entry::Open(open), .. }) = &mut bare {
            open.event.steps_omitted += std::mem::take(&mut open.event.steps).len() as u32;
        }
        let bare = bare.map(|own| json::line(&own));
        let line = bare.as_ref().map_or(line, String::as_bytes);
        let replaced = self.open.get(incident).map_or(0, |(_, len)| *len as u64);
        if self.open_bytes - replaced + line.len() as u64 > MAX_OPEN_BYTES {
            return Err(io::Error::other("more incidents are open than it has room for"));
        }
        let offset = self.append_incident(line)?;
        self.note(incident, Some((offset, line.len())));
        Ok(())
    }

    pub fn save(&mut self, line: &[u8]) -> io::Result<()> {
        self.save_line(line)?;
        while let Some((_, line)) = self.unsaved.pop_first() {
            self.save_line(&line)?;
        }
        Ok(())
    }

    fn save_line(&mut self, line: &[u8]) -> io::Result<()> {
        let head = Head::of(line);
        match &*head.is {
            "open" => {
                self.unsaved.remove(head.incident());
                let saved = self.save_open(head.incident(), line);
                let waiting: usize = self.unsaved.values().map(Vec::len).sum();
                if saved.is_err() && waiting < MAX_UNSAVED_BYTES {
                    self.unsaved.insert(head.incident().to_owned(), line.to_vec());
                }
                saved
            }
            "resolved" => {
                self.unsaved.remove(head.incident());
                self.note(head.incident(), None);
                let ended = self.append_incident(line);
                self.is_outdated = ended.is_err();
                self.history.append_or_rotate(line).and(ended.map(drop))
            }
            "formatting" | "formatted" => {
                self.formats.append_or_rotate(line)?;
                // Formats are rare, and what one wiped may be asked after a power cut.
                self.formats.file.sync_data()
            }
            _ => self.history.append_or_rotate(line),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn line(is: &str, incident: usize, bytes: usize) -> Vec<u8> {
        let key = json!({"driver": "d", "volume": "v", "operation": "stage", "workload": ""});
        let event =
            json!({"incident": incident.to_string(), "steps": [{"output": "x".repeat(bytes)}]});
        let line = json!({"mountscope_journal": 1, "is": is, "event": event, "key": key, "for_tenant": "", "scope": {}});
        format!("{line}\n").into_bytes()
    }

    fn open_after_restart(directory: &Path) -> Vec<String> {
        let files = Files::open(directory).unwrap();
        files.open_incidents().map(|own| own.entry.event().unwrap().incident.clone()).collect()
    }

    #[test]
    fn a_file_cut_or_damaged_anywhere_loses_only_that_line() {
        let directory = tempfile::tempdir().unwrap();
        let lines = [line("open", 1, 1), line("open", 2, 1), line("open", 3, 1)];
        let (whole, each) = (lines.concat(), lines[0].len());
        for at in (each + 1..each * 2 - 1).step_by(7) {
            fs::write(directory.path().join(INCIDENTS.0), &whole[..at]).unwrap();
            Files::open(directory.path()).unwrap().save(&line("open", 4, 1)).unwrap();
            assert_eq!(open_after_restart(directory.path()), ["1", "4"]);

            let damaged = [&whole[..at], b"\0\xff", &whole[at..]].concat();
            fs::write(directory.path().join(INCIDENTS.0), damaged).unwrap();
            assert_eq!(open_after_restart(directory.path()), ["1", "3"]);
        }
    }

    #[test]
    fn it_stays_within_64_mib_and_keeps_the_oldest_open_incident() {
        let directory = tempfile::tempdir().unwrap();
        let mut files = Files::open(directory.path()).unwrap();
        files.save(&line("open", 0, 1)).unwrap();
        let [open, resolved, formatted] =
            ["open", "resolved", "formatted"].map(|is| line(is, 1, 900_000));
        for round in 0..40 {
            files.save(&open).and(files.save(&resolved)).unwrap();
            if round < 12 {
                files.save(&formatted).unwrap();
            }
        }
        drop(files);
        let sizes =
            fs::read_dir(&directory).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
        assert!((16 << 20..=42 << 20).contains(&sizes.sum::<u64>()));
        assert_eq!(open_after_restart(directory.path()), ["0"]);
    }

    #[test]
    fn many_open_incidents_are_all_kept_by_dropping_steps() {
        let directory = tempfile::tempdir().unwrap();
        let mut files = Files::open(directory.path()).unwrap();
        (0..40).for_each(|number| files.save(&line("open", number, 200_000)).unwrap());
        drop(files);
        assert_eq!(open_after_restart(directory.path()).len(), 40);
    }

    #[test]
    fn a_second_agent_is_refused_and_nobody_else_can_read() {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o755)).unwrap();
        let _first = Files::open(directory.path()).unwrap();
        assert!(
            Files::open(directory.path())
                .is_err_and(|error| error.to_string().contains("another agent"))
        );
        for path in [directory.path().to_owned(), directory.path().join(HISTORY.0)] {
            assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
        }
    }
}
