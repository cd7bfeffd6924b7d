//! Patterns for error texts: the built-in table, and those that `--signatures` adds.

use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use regex::bytes::{Regex, RegexBuilder};
use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::syntax;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_saphyr::Spanned;

use super::{Sign, Signal};
use crate::cause::Cause;

pub const MAX_FILE_BYTES: usize = 256 << 10;
const MAX_SIGNATURES: usize = 500;
const MAX_ADVICE_BYTES: usize = 600;
const MAX_PATTERN_SIZE: usize = 256 << 10;
const CACHE_BYTES: usize = 32 << 10;

pub(super) static BUILT_IN: LazyLock<Table<Sign>> = LazyLock::new(|| {
    let entries = parse(include_bytes!("signatures.yaml")).expect("a test reads the table");
    Table::new(entries.into_iter().map(|entry| entry.value).collect()).expect("and compiles it")
});

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it is larger than {} KiB", MAX_FILE_BYTES >> 10)]
    TooLarge,
    #[error("it has more than {MAX_SIGNATURES} signatures")]
    TooMany,
    #[error("{0:?} needs more than ASCII's word boundaries")]
    TooComplex(String),
    #[error("{}", .0.without_snippet())]
    Syntax(Box<serde_saphyr::Error>),
    #[error("the signature at line {0}: {1}")]
    Entry(u64, String),
}

/// `Meaning` is a sign in the built-in table, and a cause's name in a user's file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry<Meaning> {
    #[serde(rename = "cause", alias = "sign")]
    pub meaning: Meaning,
    pattern: String,
    /// The line must also match this.
    with: Option<String>,
    unless: Option<String>,
    example: Option<String>,
    #[serde(rename = "source")]
    _source: Option<String>,
    #[serde(default)]
    driver: String,
    #[serde(default)]
    advice: String,
    /// Of `pattern`, `with` and `unless`. Most are never needed alone.
    #[serde(skip)]
    compiled: [OnceLock<Option<Regex>>; 3],
}

fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    let mut builder = RegexBuilder::new(pattern);
    builder.case_insensitive(true).unicode(false).size_limit(MAX_PATTERN_SIZE).build()
}

fn parse<Meaning: DeserializeOwned>(file: &[u8]) -> Result<Vec<Spanned<Entry<Meaning>>>, Fault> {
    let entries: Option<_> =
        serde_saphyr::from_reader(file).map_err(|error| Fault::Syntax(error.into()))?;
    Ok(entries.unwrap_or_default())
}

impl<Meaning> Entry<Meaning> {
    pub fn patterns(&self) -> [Option<&str>; 3] {
        [Some(&self.pattern), self.with.as_deref(), self.unless.as_deref()]
    }

    fn regex(&self, index: usize) -> Option<&Regex> {
        self.compiled[index].get_or_init(|| compile(self.patterns()[index]?).ok()).as_ref()
    }

    /// Whether a line that matches the pattern meets the other conditions.
    fn admits(&self, line: &str) -> bool {
        let matches = |index| self.regex(index).map(|own| own.is_match(line.as_bytes()));
        matches(1).unwrap_or(true) && !matches(2).unwrap_or(false)
    }

    pub fn is_match(&self, line: &str) -> bool {
        self.regex(0).is_some_and(|pattern| pattern.is_match(line.as_bytes())) && self.admits(line)
    }

    /// What the first of the pattern's named groups to match has matched.
    pub fn subject<'a>(&self, line: &'a str) -> Option<&'a str> {
        let regex = self.pattern.contains("(?<").then(|| self.regex(0))??;
        let groups = regex.captures(line.as_bytes())?;
        line.get(regex.capture_names().flatten().find_map(|name| groups.name(name))?.range())
    }

    fn check(&self) -> Result<(), String> {
        for pattern in self.patterns().into_iter().flatten() {
            // The library draws the pattern over several lines, and ends with the reason.
            let reason = |error: regex::Error| {
                let text = error.to_string();
                let reason = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
                format!("{pattern:?} is no regular expression: {reason}")
            };
            if compile(pattern).map_err(reason)?.is_match(b"") {
                return Err(format!("{pattern:?} matches every line"));
            }
        }
        match &self.example {
            Some(example) if !example.lines().any(|line| self.is_match(line)) => {
                Err("it does not match its own example".to_owned())
            }
            _ if self.advice.len() > MAX_ADVICE_BYTES => {
                Err(format!("its advice is longer than {MAX_ADVICE_BYTES} bytes"))
            }
            _ => Ok(()),
        }
    }
}

/// Each pattern has a small automaton of its own. One for all would have too many states to keep,
/// and would take microseconds for each byte.
pub(super) struct Table<Meaning> {
    entries: Vec<Entry<Meaning>>,
    automata: Mutex<Vec<(DFA, Cache)>>,
}

impl<Meaning> Table<Meaning> {
    fn new(entries: Vec<Entry<Meaning>>) -> Result<Self, Fault> {
        let mut builder = DFA::builder();
        builder
            .syntax(syntax::Config::new().case_insensitive(true).unicode(false).utf8(false))
            .thompson(thompson::Config::new().utf8(false))
            .configure(DFA::config().cache_capacity(CACHE_BYTES).skip_cache_capacity_check(true));
        let build = |entry: &Entry<Meaning>| {
            let automaton = builder
                .build(&entry.pattern)
                .map_err(|_| Fault::TooComplex(entry.pattern.clone()))?;
            let cache = automaton.create_cache();
            Ok((automaton, cache))
        };
        let automata = Mutex::new(entries.iter().map(build).collect::<Result<_, _>>()?);
        Ok(Self { entries, automata })
    }

    pub fn matches<'a>(&'a self, line: &'a str) -> impl Iterator<Item = &'a Entry<Meaning>> {
        let (input, mut found) = (Input::new(line).earliest(true), Vec::new());
        let mut automata = self.automata.lock().unwrap_or_else(PoisonError::into_inner);
        for (entry, (automaton, cache)) in self.entries.iter().zip(automata.iter_mut()) {
            if automaton.try_search_fwd(cache, &input).is_ok_and(|end| end.is_some()) {
                found.push(entry);
            }
        }
        found.into_iter().filter(|entry| entry.admits(line))
    }
}

/// What a user's signature says of a text. It is recorded, so a replay needs no file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Match {
    pub cause: String,
    /// Empty for any driver.
    pub driver: String,
    pub advice: String,
}

/// A user's signatures.
#[derive(Default)]
pub struct Signatures(Option<Table<String>>);

impl Signatures {
    pub fn parse(file: &[u8], can_be_taught: fn(Cause) -> bool) -> Result<Self, Fault> {
        if file.len() > MAX_FILE_BYTES {
            return Err(Fault::TooLarge);
        }
        let mut entries = parse::<String>(file)?;
        // YAML's block scalars end with a newline, which no line has.
        for Spanned { value: Entry { pattern, with, unless, .. }, .. } in &mut entries {
            for own in [Some(pattern), with.as_mut(), unless.as_mut()].into_iter().flatten() {
                own.truncate(own.trim_end_matches('\n').len());
            }
        }
        if entries.len() > MAX_SIGNATURES {
            return Err(Fault::TooMany);
        }
        for Spanned { value: entry, referenced, .. } in &entries {
            let checked = match entry.meaning.parse::<Cause>() {
                Ok(cause) if can_be_taught(cause) => entry.check(),
                Ok(cause) => Err(format!("an error's text cannot show {cause}")),
                Err(_) => {
                    Err(format!("{:?} is none of the causes in docs/causes.md", entry.meaning))
                }
            };
            checked.map_err(|reason| Fault::Entry(referenced.line(), reason))?;
        }
        Table::new(entries.into_iter().map(|entry| entry.value).collect()).map(Some).map(Self)
    }

    /// The first match in the text for each driver.
    pub fn classify(&self, text: &str) -> Vec<Signal> {
        let Some(table) = &self.0 else { return Vec::new() };
        let mut found: Vec<Match> = Vec::new();
        for line in super::lines::before_usage(text) {
            for Entry { meaning, driver, advice, .. } in table.matches(line) {
                if found.iter().all(|earlier| earlier.driver != *driver) {
                    let (cause, driver, advice) = (meaning.clone(), driver.clone(), advice.clone());
                    found.push(Match { cause, driver, advice });
                }
            }
        }
        found.into_iter().map(Signal::Signature).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Table<Sign> {
        pub fn entries(&self) -> &[Entry<Sign>] {
            &self.entries
        }
    }

    impl Entry<Sign> {
        /// A copy with another expression in the place of one of its own.
        pub fn replacing(&self, old: &str, new: &str) -> Self {
            let [pattern, with, unless] =
                self.patterns().map(|text| Some(if text? == old { new } else { text? }));
            let copy = serde_json::json!({
                "sign": self.meaning, "pattern": pattern, "with": with, "unless": unless
            });
            serde_json::from_value(copy).unwrap()
        }
    }

    #[test]
    fn each_built_in_signature_has_a_source_and_is_valid() {
        for entry in &BUILT_IN.entries {
            assert!(entry._source.is_some(), "{}", entry.pattern);
            assert_eq!(entry.check(), Ok(()), "{}", entry.pattern);
        }
    }

    #[test]
    fn a_faulty_file_is_refused_with_its_line_and_reason() {
        let good = "- cause: backend_error\n  pattern: E17\n";
        for (entry, reason) in [
            ("- cause: backend_eror\n  pattern: a", "none of the causes"),
            ("- cause: mount_missing\n  pattern: a", "cannot show mount_missing"),
            ("- cause: backend_error\n  pattern: a(", "unclosed group"),
            ("- cause: backend_error\n  pattern: a|", "matches every line"),
            ("- cause: backend_error\n  pattern: a\n  example: b", "its own example"),
            ("- patern: a", "unknown field `patern`"),
            ("- cause: backend_error", "missing field `pattern`"),
        ] {
            let file = format!("{good}{entry}\n");
            let fault = Signatures::parse(file.as_bytes(), |cause| cause != Cause::MountMissing)
                .err()
                .unwrap()
                .to_string();
            assert!(fault.contains(reason) && fault.contains("line 3"), "{fault}");
        }
        assert!(Signatures::parse(b"# none yet\n", |_| true).is_ok());
    }

    #[test]
    fn a_pattern_may_be_a_block_scalar() {
        let table =
            Signatures::parse(b"- cause: backend_error\n  pattern: |\n    error #17\n", |_| true);
        assert_eq!(table.unwrap().classify("array error #17").len(), 1);
    }
}
