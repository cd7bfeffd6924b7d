//! The names of a tenant's files, in paths, in the complaints of tools such as ls, and in fsck's report.

use std::ops::Range;

use mountscope_core::evidence::tools::FileNames;
use mountscope_core::input::orchestrator;
use mountscope_core::paths;
use mountscope_core::words::{REDACTED, Text};

use super::mask::words;
use super::{Redactor, is_known_name, replace};

type Spans = Vec<Range<usize>>;

/// What complaints about files are made of: the tools' words, and the C libraries' for errnos.
const COMPLAINT_WORDS: &str = "a abort access allocate already an and argument attribute bad be \
    been broken busy can cannot change changed changing close command connected connection context \
    could create denied descriptor device directory disk does down due empty endpoint error errors \
    exceeded exist exists exiting failed failure fatal file files filesystem for found from fuse \
    handle has host i in incomplete information input invalid io is large levels link links long \
    many may memory mode mount mounted move name needs no not o of on only open operand operation \
    option or out output owner ownership permission permissions permitted pipe preserve previous \
    quota read reading refused remove reset resource set socket software caused space stale stat \
    statfs status statx structure cleaning such supported symbolic system t temporarily the timed \
    to too transport unable unavailable unknown unrecognized warning was while with write left";
/// No volume is mounted below these.
const SYSTEM_DIRECTORIES: [&str; 7] = ["/dev", "/sys", "/etc", "/usr", "/lib", "/bin", "/sbin"];

/// Whether a word says nothing of a tenant, were it a file's name.
pub fn is_common(word: &str) -> bool {
    let is_listed = |part: &str| {
        part.is_empty()
            || COMPLAINT_WORDS.split_whitespace().any(|known| known.eq_ignore_ascii_case(part))
    };
    let word = word.trim_end_matches([':', '.']);
    word == REDACTED.trim_matches(['<', '>'])
        || (word.len() <= 3 && word.bytes().all(|byte| byte.is_ascii_digit()))
        || word.split(['/', '-']).all(is_listed)
}

pub fn is_system_path(path: &str) -> bool {
    let path = path.strip_prefix("/host").unwrap_or(path);
    SYSTEM_DIRECTORIES.iter().any(|directory| paths::is_at_or_below(path, directory))
        && !paths::is_at_or_below(path, "/dev/shm")
        && orchestrator::parse(path).is_none()
}

/// Where a path ends whose first word is at `word`, as a file's name may have spaces and brackets.
fn end_of_path(text: &str, word: &Range<usize>) -> usize {
    const LONGEST_NAME: usize = 255;
    let rest = &text[word.end..text.floor_char_boundary(word.end + LONGEST_NAME)];
    let rest = rest.lines().next().unwrap_or_default();
    let closing = match text[..word.start].chars().next_back() {
        Some('‘') => rest.rfind('’'),
        Some(quote @ ('\'' | '"')) => rest.find(quote),
        _ => None,
    };
    if let Some(length) = closing {
        return word.end + rest[..length].trim_end_matches('\\').len();
    }
    let rest = rest.split(" /").next().unwrap_or_default();
    word.end + rest_of_name(&text[word.clone()], rest)
}

fn has_extension(word: &str) -> bool {
    paths::file_name(word).split_once('.').is_some_and(|(_, extension)| {
        (1..=5).contains(&extension.len())
            && extension.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && extension.bytes().any(|byte| byte.is_ascii_alphabetic())
    })
}

/// Whether the text begins with a clause such as `input/output error`.
fn starts_with_error(text: &str) -> bool {
    let clause = text.split([':', ';', ',', '"', '\'', '\\', '(', ')']).next().unwrap_or_default();
    clause.contains(char::is_alphabetic) && words(clause).all(|(_, word)| is_common(word))
}

/// How much of `rest` belongs to the unquoted path that starts with `first_word`.
fn rest_of_name(first_word: &str, rest: &str) -> usize {
    const MOST_WORDS: usize = 8;
    let end_of = |(start, word): (usize, &str)| start + word.trim_end_matches([':', '.']).len();
    let is_last_word = |word: &str| has_extension(word.trim_end_matches([':', '.']));

    // As in `open /path/a: b c: permission denied`, and `bind of /path/a failed: …`.
    let is_end =
        |at: &usize| rest[..*at].ends_with(" failed") || starts_with_error(&rest[at + 2..]);
    if let Some(end) = rest.match_indices(": ").map(|(at, _)| at).find(is_end) {
        let name = rest[..end].trim_end_matches(" failed");
        if words(name).all(|(_, word)| is_common(word)) {
            return 0;
        }
        if !has_extension(first_word) || !name.starts_with(": ") {
            return name.len();
        }
    }
    if !has_extension(first_word)
        && let Some(last) = words(rest).take(MOST_WORDS).find(|(_, word)| is_last_word(word))
    {
        return end_of(last);
    }
    match rest.split_once(": ") {
        Some((more, _)) if !words(more).any(|(_, word)| is_common(word)) => more.len(),
        _ => 0,
    }
}

/// The parts of paths that are below a volume's mount point.
fn inside_volumes(redactor: &Redactor, text: &str) -> Spans {
    let mut spans = Spans::new();
    for (start, word) in words(text) {
        // As in `path:/var/lib`, and `file:///var/lib`.
        let Some(slash) = word.find('/') else { continue };
        let (start, path) = (start + slash, word[slash..].trim_end_matches([':', '.']));
        let Some(volume) = redactor.volume_path(path) else { continue };
        let inside = path[volume.len()..].trim_start_matches('/');
        let starts_with_bracket =
            path.ends_with('/') && text[start + path.len()..].starts_with(['(', '[', '{']);
        // Some drivers mount at a directory below the staging path that has the volume's id.
        if (!inside.is_empty() || starts_with_bracket) && !redactor.known.is_public_name(inside) {
            let end = end_of_path(text, &(start..start + path.len()));
            spans.push(start + path.len() - inside.len()..end);
        }
    }
    spans
}

/// The names in what a filesystem's checker prints. It gives paths from the volume's root.
pub fn in_check(text: &str, arguments: &[Text]) -> Spans {
    let (mut spans, mut start) = (Spans::new(), 0);
    for line in text.split_inclusive('\n') {
        let found = [quoted(line, arguments), rooted(line, arguments), named_by_btrfs(line)];
        spans.extend(found.into_iter().flatten().map(|span| start + span.start..start + span.end));
        start += line.len();
    }
    spans
}

/// From the first quote to the last, as a name may have quotes.
fn quoted(line: &str, arguments: &[Text]) -> Option<Range<usize>> {
    let opens = |(at, _): &(usize, &str)| !line[..*at].ends_with(char::is_alphanumeric);
    let (opening, _) = line.match_indices(['\'', '"']).find(opens)?;
    let closing = line.rfind(['\'', '"']).filter(|at| *at > opening);
    let span = opening + 1..closing.unwrap_or(line.trim_end().len().max(opening + 1));
    let name = &line[span.clone()];
    let is_command = name.split(' ').next().is_some_and(is_known_name) && name.contains(" -");
    let is_given = paths::is_device(name) || arguments.iter().any(|argument| **argument == *name);
    (!is_command && !is_given && ![".", ".."].contains(&name)).then_some(span)
}

/// From the first path in the volume to the inode's number that follows it.
fn rooted(line: &str, arguments: &[Text]) -> Option<Range<usize>> {
    let is_in_volume = |(_, word): &(usize, &str)| {
        let path = word.trim_end_matches([':', '.']);
        let is_program =
            paths::parent(path).ends_with("bin") && is_known_name(paths::file_name(path));
        path.starts_with('/')
            && !["/", "/lost+found", "/etc/fstab", "/etc/mtab"].contains(&path)
            && !(paths::is_device(path) || is_program)
            && arguments.iter().all(|argument| **argument != *path)
    };
    let (start, _) = words(line).find(is_in_volume)?;
    let numbers = line[start..].match_indices(" (").filter(|(at, _)| {
        let inside = line[start + at + 2..].trim_start_matches("inode #");
        inside.starts_with(|c: char| c.is_ascii_digit())
    });
    Some(start..numbers.last().map_or(line.trim_end().len(), |(at, _)| start + at))
}

/// As in `namelen 4 name data filetype 1`.
fn named_by_btrfs(line: &str) -> Option<Range<usize>> {
    let after_length = line.find("namelen ")?;
    let start = after_length + line[after_length..].find(" name ")? + " name ".len();
    Some(start..line.rfind(" filetype ").unwrap_or(line.trim_end().len()).max(start))
}

/// Replaces the words that `is_name` picks. Names that follow each other become one mark.
pub fn without_words(text: &str, is_name: impl Fn(&str) -> bool) -> String {
    let mut spans = Spans::new();
    for (start, word) in words(text) {
        let word = word.trim_end_matches([':', '.']);
        if is_common(word) || !is_name(word) {
            continue;
        }
        match spans.last_mut() {
            Some(last) if text[last.end..start].trim_matches(' ').is_empty() => {
                last.end = start + word.len();
            }
            _ => spans.push(start..start + word.len()),
        }
    }
    replace(text, spans)
}

/// The words of a listing by which it can be told in another text.
pub fn names(listing: &str) -> impl Iterator<Item = &str> {
    words(listing).map(|(_, word)| word.trim_end_matches([':', '.'])).filter(|w| !is_common(w))
}

impl Redactor {
    /// A device, a path of the system's or a volume's, or a name from a request.
    pub fn is_no_tenants_file(&self, word: &str) -> bool {
        let is_orchestrators =
            ["/kubelet/", "/pods/", "/plugins/"].iter().any(|d| word.contains(d));
        is_system_path(word)
            || is_known_name(word)
            || FileNames::of(word).is_some()
            || self.known.is_public_name(word)
            || self.volume_path(word).is_some()
            || (word.starts_with("/var/lib/") && is_orchestrators)
            || word.contains("/kubernetes.io")
    }

    /// Leaves of a text only the words for errors, and paths that `mask` knows how to cut.
    pub fn only_errors(&self, text: &str) -> String {
        let text = replace(text, inside_volumes(self, text));
        without_words(&text, |word| !self.is_no_tenants_file(word))
    }

    /// Cuts paths at their volume's mount point, and reduces tools' complaints about files.
    pub fn without_file_names(&self, text: &str) -> String {
        let text = self.without_complaints_about_files(text);
        replace(&text, inside_volumes(self, &text))
    }

    /// Reduces each `ls: …` and the like, as a shell or a plugin passes it on, to the end of its line.
    fn without_complaints_about_files(&self, text: &str) -> String {
        let is_speaker = |(start, word): &(usize, &str)| {
            let before = text[..*start].trim_end_matches(' ');
            // In `failed to stat: …` it is a verb, and loggers call fields `file` and `dir`.
            let starts_message =
                !before.ends_with(char::is_alphanumeric) || before.ends_with("\\n");
            let program = word.strip_suffix(':').map(paths::file_name);
            let program = program.filter(|name| !["file", "dir", "tree"].contains(name));
            starts_message && program.is_some_and(|name| FileNames::of(name).is_some())
        };
        let (mut shown, mut done) = (String::new(), 0);
        for (start, _) in words(text).filter(is_speaker) {
            if start >= done {
                let end = text[start..].find('\n').map_or(text.len(), |length| start + length);
                shown += &text[done..start];
                shown += &self.only_errors(&text[start..end]);
                done = end;
            }
        }
        shown + &text[done..]
    }

    /// An argument of a tool that works on files.
    pub(super) fn file_argument(&self, word: &str) -> String {
        match self.volume_path(word) {
            Some(volume) if word.trim_end_matches('/').len() > volume.len() => {
                format!("{volume}/{REDACTED}")
            }
            _ if word.starts_with(['-', '%']) || self.is_no_tenants_file(word) => word.to_owned(),
            _ => REDACTED.to_owned(),
        }
    }
}
