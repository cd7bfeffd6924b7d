//! The secrets that calls have carried. They are held in memory only, and for a limited time.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use mountscope_core::ids::PluginId;
use mountscope_core::paths;
use mountscope_core::time::Moment;

/// Values shorter than this would match all over any text.
pub const SHORTEST: usize = 4;
/// Up to this length a value is matched only as a whole word.
const SHORT: usize = 7;
/// This much of a secret's start is redacted even if the rest is missing.
const TELLING_PREFIX: usize = 16;
/// Longer values are known by their start, and by their lines.
const LONGEST: usize = 4096;
pub const LIFETIME: Duration = Duration::from_hours(6);
const BYTES_PER_PLUGIN: usize = 2 << 20;
const ENTRY_OVERHEAD: usize = 64;
const MAX_PUBLIC: usize = 4096;
/// A secret that repeats itself can match at every byte of a text, which would take the square of
/// its length. After this much work, enough for some 250 matches, the rest is taken for secret.
const WORK_PER_BYTE: usize = 256;
const SHORT_TEXT: usize = 1024;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Certainty {
    /// An opaque value that nothing marks as secret. It may as well be a disk's serial number.
    Suspect,
    Certain,
}

struct Secret {
    bytes: Box<[u8]>,
    certainty: Certainty,
    plugin: PluginId,
    seen: Moment,
}

#[derive(Default)]
pub struct Known {
    by_start: HashMap<[u8; SHORTEST], Vec<Secret>>,
    bytes_held: HashMap<PluginId, usize>,
    /// Requests' paths. Events show them anyway, and steps are linked by them.
    public: HashMap<String, Moment>,
    longest_public: usize,
    /// Requests' volume ids, mount flags, and the values that say where a volume is.
    public_names: HashMap<String, Moment>,
    /// The parts of public text that look generated.
    public_tokens: HashMap<String, Moment>,
}

impl Known {
    pub fn insert(&mut self, value: &[u8], certainty: Certainty, plugin: PluginId, seen: Moment) {
        let Some(start) = value.first_chunk() else { return };
        let bytes = &value[..value.len().min(LONGEST)];
        let bucket = self.by_start.entry(*start).or_default();
        if let Some(same) = bucket.iter_mut().find(|s| s.plugin == plugin && *s.bytes == *bytes) {
            same.seen = seen;
            if certainty > same.certainty {
                same.certainty = certainty;
            }
            return;
        }
        bucket.push(Secret { bytes: bytes.into(), certainty, plugin, seen });
        let held = self.bytes_held.entry(plugin).or_default();
        *held += bytes.len() + ENTRY_OVERHEAD;
        if *held > BYTES_PER_PLUGIN {
            let own = self.by_start.values().flatten().filter(|secret| secret.plugin == plugin);
            let median = median(own.map(|secret| secret.seen));
            self.retain(|secret| {
                secret.plugin != plugin || secret.seen > median || secret.seen == seen
            });
        }
    }

    pub fn insert_public(&mut self, path: &str, now: Moment) {
        self.longest_public = self.longest_public.max(path.len());
        remember(&mut self.public, path, now);
        self.insert_public_tokens(path, now);
    }

    pub fn insert_public_tokens(&mut self, text: &str, now: Moment) {
        const MAX_TOKENS: usize = 32;
        const LONGEST_TOKEN: usize = 128;
        let tokens = super::mask::tokens_of(text).filter(|token| token.len() <= LONGEST_TOKEN);
        for token in tokens.take(MAX_TOKENS) {
            remember(&mut self.public_tokens, &token, now);
        }
    }

    pub fn is_public_token(&self, spelling: &str) -> bool {
        self.public_tokens.contains_key(spelling)
    }

    pub fn insert_public_name(&mut self, name: &str, now: Moment) {
        const LENGTHS: Range<usize> = 3..1024;
        if LENGTHS.contains(&name.len()) {
            remember(&mut self.public_names, name, now);
        }
    }

    pub fn is_public_name(&self, name: &str) -> bool {
        self.public_names.contains_key(name)
    }

    pub fn expire(&mut self, now: Moment) {
        self.retain(|secret| now - secret.seen < LIFETIME);
        self.public.retain(|_, seen| now - *seen < LIFETIME);
        self.public_names.retain(|_, seen| now - *seen < LIFETIME);
        self.public_tokens.retain(|_, seen| now - *seen < LIFETIME);
    }

    fn retain(&mut self, keep: impl Fn(&Secret) -> bool) {
        self.bytes_held.clear();
        self.by_start.retain(|_, bucket| {
            bucket.retain(&keep);
            for secret in &*bucket {
                *self.bytes_held.entry(secret.plugin).or_default() +=
                    secret.bytes.len() + ENTRY_OVERHEAD;
            }
            !bucket.is_empty()
        });
    }

    pub fn public_prefix<'a>(&self, path: &'a str) -> Option<&'a str> {
        paths::ancestors(path)
            .find(|path| path.len() <= self.longest_public && self.public.contains_key(*path))
    }

    /// Searches for every plugin's secrets: a helper started through systemd is nobody's child.
    pub fn find(&self, text: &str, spans: &mut Vec<Range<usize>>) {
        if self.by_start.is_empty() {
            return;
        }
        let bytes = text.as_bytes();
        let mut work_left = (bytes.len() + SHORT_TEXT) * WORK_PER_BYTE;
        for (at, start) in bytes.array_windows().enumerate() {
            let Some(secrets) = self.by_start.get(start) else { continue };
            let (found, mut work) = longest_matches(secrets, bytes, at);
            for (end, certainty) in found.into_iter().filter(|(end, _)| *end > at) {
                work += bytes.len();
                if !self.is_exempt(text, &(at..end), certainty) {
                    spans.push(at..end);
                }
            }
            let Some(left) = work_left.checked_sub(work) else {
                return spans.push(at..bytes.len());
            };
            work_left = left;
        }
    }

    fn is_exempt(&self, text: &str, span: &Range<usize>, certainty: Certainty) -> bool {
        let ends_path = |c: char| c.is_whitespace() || "\"',;=():".contains(c);
        let at = text.floor_char_boundary(span.start);
        let start = text[..at].trim_end_matches(|c| !ends_path(c)).len();
        let word = text[start..].split(ends_path).next().unwrap_or_default();
        let is_public =
            |path, start| self.public_prefix(path).is_some_and(|p| start + p.len() >= span.end);
        is_public(word, start)
            || (text.starts_with('/') && is_public(text, 0))
            || (certainty == Certainty::Suspect && paths::is_device(word))
    }
}

/// Where the longest secret of each certainty that starts here ends, and how many bytes were compared.
fn longest_matches(secrets: &[Secret], text: &[u8], at: usize) -> ([(usize, Certainty); 2], usize) {
    let (mut ends, mut cut_end, mut work) = ([0; 2], None, 0);
    for secret in secrets {
        let common = text[at..].iter().zip(&secret.bytes).take_while(|(a, b)| a == b).count();
        work += common;
        if common == secret.bytes.len() && common < LONGEST {
            if common > SHORT || !is_inside_word(text, at..at + common) {
                let end = &mut ends[secret.certainty as usize];
                *end = (at + common).max(*end);
            }
        } else if secret.certainty == Certainty::Certain && common >= TELLING_PREFIX {
            cut_end = cut_end.max(Some(at + common));
        }
    }
    let is_more = |byte: &&u8| !byte.is_ascii_whitespace() && **byte != b',';
    let word_end = cut_end.map_or(0, |end| end + text[end..].iter().take_while(is_more).count());
    let [suspect, certain] = ends;
    ([(suspect, Certainty::Suspect), (certain.max(word_end), Certainty::Certain)], work)
}

fn is_inside_word(text: &[u8], span: Range<usize>) -> bool {
    let joined =
        |at: Option<usize>| at.and_then(|at| text.get(at)).is_some_and(u8::is_ascii_alphanumeric);
    // A flag may be glued to its value, as in -psecret.
    let after_flag = span.start.checked_sub(2).is_some_and(|at| text[at] == b'-');
    (joined(span.start.checked_sub(1)) && !after_flag) || joined(Some(span.end))
}

fn remember(all: &mut HashMap<String, Moment>, name: &str, now: Moment) {
    if all.len() >= MAX_PUBLIC {
        let median = median(all.values().copied());
        all.retain(|_, seen| *seen > median);
    }
    all.insert(name.to_owned(), now);
}

fn median(moments: impl Iterator<Item = Moment>) -> Moment {
    let mut moments: Vec<Moment> = moments.collect();
    moments.sort_unstable();
    moments.get(moments.len() / 2).copied().unwrap_or_default()
}
