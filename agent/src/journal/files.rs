//! The journal's files. Each is only appended to, so a crash costs at most its last line.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use mountscope_core::input::journal::{Entry, Line};
use nix::libc::O_NOFOLLOW;

use super::line::{self, Head};

// With the older generations and the copy made while compacting, these add up to 58 MiB.
pub const HISTORY: (&str, u64) = ("history.jsonl", 16 << 20);
pub const FORMATS: (&str, u64) = ("formats.jsonl", 4 << 20);
pub const INCIDENTS: (&str, u64) = ("incidents.jsonl", 12 << 20);
pub const MAX_OPEN_BYTES: u64 = INCIDENTS.1 / 2;
/// Beyond this, an open incident is saved without its steps.
const MAX_OPEN_BYTES_WITH_STEPS: u64 = 3 << 20;
/// The latest `sequence` line is kept as an open incident's is, under an id that none has.
pub const SEQUENCE: &str = "";

fn older(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

/// Gives the whole lines of both generations of a file, oldest first. Returns how many are damaged.
pub fn read(directory: &Path, (name, limit): (&str, u64), mut take: impl FnMut(&[u8])) -> u64 {
    let path = directory.join(name);
    let files = [older(&path), path].map(File::open).into_iter().flatten();
    files.map(|file| line::read_all(file.take(limit), |_, line| take(line)).damaged_lines).sum()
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
    /// The last line has no line break, and the next must not be joined to it.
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

    /// Gives each whole line with its offset, and returns how many are damaged.
    fn recover(&mut self, take: impl FnMut(u64, &[u8])) -> io::Result<u64> {
        let flaws = line::read_all(File::open(&self.path)?.take(self.limit), take);
        // With other lines after it, what a kill has cut off would count as damage.
        if let Some((offset, _)) = flaws.cut_off.filter(|(offset, len)| offset + len == self.len) {
            self.file.set_len(offset)?;
            *self = Self::open(self.path.clone(), self.limit)?;
        }
        Ok(flaws.damaged_lines)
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
    /// The file has damage, or still shows as open an incident whose end could not be written.
    is_outdated: bool,
    history: Log,
    formats: Log,
    _lock: File,
}

/// What the files held when they were opened.
#[derive(Default)]
pub struct Recovered {
    pub damaged_lines: u64,
    pub last_sequence: u64,
}

const LOCK: &str = "lock";

pub fn is_in_use(directory: &Path) -> bool {
    File::open(directory.join(LOCK))
        .is_ok_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)))
}

impl Files {
    pub fn open(directory: &Path) -> io::Result<(Self, Recovered)> {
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
            history: open(HISTORY)?,
            formats: open(FORMATS)?,
            _lock: lock,
        };
        let recovered = files.recover()?;
        Ok((files, recovered))
    }

    fn recover(&mut self) -> io::Result<Recovered> {
        let (mut open, mut last_sequence) = (BTreeMap::new(), 0);
        let mut damaged_lines = self.incidents.recover(|offset, line| {
            let head = Head::of(line);
            last_sequence = head.sequence().max(last_sequence);
            let latest = (head.sequence(), (offset, line.len()));
            match &*head.is {
                "open" => _ = open.insert(head.incident().to_owned(), latest),
                "sequence" => _ = open.insert(SEQUENCE.to_owned(), latest),
                "resolved" => _ = open.remove(head.incident()),
                _ => {}
            }
        })?;
        self.is_outdated = damaged_lines > 0;
        // A damaged line may have been an end, of which the history has a copy.
        let mut take_copy = |_, line: &[u8]| {
            if !self.is_outdated {
                return;
            }
            let head = Head::of(line);
            last_sequence = head.sequence().max(last_sequence);
            let is_later = open.get(head.incident()).is_some_and(|(at, _)| *at < head.sequence());
            if head.is == "resolved" && is_later {
                open.remove(head.incident());
            }
        };
        for log in [&mut self.history, &mut self.formats] {
            if let Ok(file) = File::open(older(&log.path)) {
                damaged_lines += line::read_all(file.take(log.limit), &mut take_copy).damaged_lines;
            }
            damaged_lines += log.recover(&mut take_copy)?;
        }
        open.into_iter().for_each(|(incident, (_, place))| self.note(&incident, Some(place)));
        Ok(Recovered { damaged_lines, last_sequence })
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
        let lines =
            self.open.values().filter_map(|place| line::decode(&self.line_at(*place).ok()?));
        lines.filter(|line| matches!(line.entry, Entry::Open(_)))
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

    /// Returns false if more incidents are open than there is room for.
    pub fn save_open(&mut self, incident: &str, line: &[u8]) -> io::Result<bool> {
        let is_crowded = self.open_bytes > MAX_OPEN_BYTES_WITH_STEPS;
        let mut bare = is_crowded.then(|| line::decode(line)).flatten();
        if let Some(Line { entry: Entry::Open(open), .. }) = &mut bare {
            open.event.steps_omitted += std::mem::take(&mut open.event.steps).len() as u32;
        }
        let bare = bare.as_ref().map(line::encode);
        let line = bare.as_deref().unwrap_or(line);
        let replaced = self.open.get(incident).map_or(0, |(_, len)| *len as u64);
        if self.open_bytes - replaced + line.len() as u64 > MAX_OPEN_BYTES {
            return Ok(false);
        }
        let offset = self.append_incident(line)?;
        self.note(incident, Some((offset, line.len())));
        Ok(true)
    }

    /// If `line` is empty or cannot be written, [`Self::catch_up`] saves the end.
    pub fn save_end(&mut self, incident: &str, line: &[u8]) {
        self.note(incident, None);
        self.is_outdated =
            self.is_outdated || line.is_empty() || self.append_incident(line).is_err();
    }

    pub fn catch_up(&mut self) -> io::Result<()> {
        if self.is_outdated { self.compact() } else { Ok(()) }
    }

    pub fn save_format(&mut self, line: &[u8]) -> io::Result<()> {
        self.formats.append_or_rotate(line)?;
        // Formats are rare, and what one wiped may be asked after a power cut.
        self.formats.file.sync_data()
    }

    pub fn save_history(&mut self, line: &[u8]) -> io::Result<()> {
        self.history.append_or_rotate(line)
    }
}
