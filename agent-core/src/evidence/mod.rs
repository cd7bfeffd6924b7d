//! Turns text into signals from a closed set, which are all that rules decide by.
//!
//! Capture does this before it redacts, so neither a secret that happens to be a common word nor
//! `--evidence minimal` changes a cause. A recording without signals gets them from its text.

mod blkid;
#[cfg(test)]
mod examples;
mod lines;
mod resize;
mod sign;
pub mod signatures;
pub mod tools;

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

pub use self::lines::{Severity, severity, telling_line};
pub use self::sign::Sign;
use self::signatures::BUILT_IN;
use self::tools::{Role, Tool};
use crate::csi::Code;
use crate::ids::StepId;
use crate::paths::is_device;
use crate::words::{self, Text};

const MAX_SIGNALS: usize = 32;
/// A shorter line can be in two texts by chance.
const SHORTEST_QUOTE: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// A line has a known phrase.
    Phrase(Sign),
    /// The path, mount option or program that such a line is about.
    About(Sign, Text),
    /// The text names a device.
    Device(Text),
    /// An error passes a helper's exit code on.
    ExitStatus(i32),
    /// An error repeats a line that this step printed.
    Quotes(StepId),
    /// What a probe found on a device.
    Filesystem(Text),
    PartitionTable(Text),
    /// A low-level probe for the filesystem alone succeeded in silence, as on a partitioned disk.
    OnlyOtherTags,
    /// The program printed something that was not kept.
    NotCaptured,
    /// A resize tool says that the filesystem now has this many bytes.
    FilesystemBytes(u64),
    /// A user's signature matches.
    Signature(signatures::Match),
}

impl Signal {
    /// The part that comes from the text, and may be a secret.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::About(_, name) | Self::Device(name) => Some(name),
            _ => None,
        }
    }
}

/// The signals in an error, a line of the kernel's log, or any program's output.
pub fn classify(text: &str) -> Vec<Signal> {
    let mut signals = Vec::new();
    let mut add = |signal| {
        if signals.len() < MAX_SIGNALS && !signals.contains(&signal) {
            signals.push(signal);
        }
    };
    for line in lines::before_usage(text) {
        for entry in BUILT_IN.matches(line) {
            let sign = entry.meaning;
            add(Signal::Phrase(sign));
            let paths = words::paths(line).take(if sign.is_about_paths() { 4 } else { 0 });
            for name in entry.subject(line).into_iter().chain(paths) {
                add(Signal::About(sign, Text::redacted(name)));
            }
        }
    }
    for device in words::paths(text).filter(|path| is_device(path)).take(4) {
        add(Signal::Device(Text::redacted(device)));
    }
    // As Go, Python and Node.js word it.
    for marker in ["exit status ", "exit code ", "exit status: "] {
        let digits = text
            .split(marker)
            .nth(1)
            .and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
        if let Some(code) = digits.and_then(|digits| digits.parse().ok()) {
            add(Signal::ExitStatus(code));
        }
    }
    signals
}

/// The same for a program, whose arguments say how to read what it prints.
pub fn classify_output(program: &str, args: &[Text], output: &str) -> Vec<Signal> {
    let mut signals = classify(output);
    signals.retain(|signal| !matches!(signal, Signal::Device(_) | Signal::ExitStatus(_)));
    match Tool::of(program).role_with(args) {
        Role::Probe => signals.extend(blkid::classify(args, output)),
        Role::Resize => signals.extend(resize::bytes(output).map(Signal::FilesystemBytes)),
        _ => {}
    }
    signals
}

/// Whether a line of the kernel's log bears on the health of what is mounted.
pub fn is_about_mounts(line: &str) -> bool {
    BUILT_IN.matches(line).any(|entry| entry.meaning >= Sign::Aborted)
}

/// Compiles the signatures now, so that the first failure does not wait for that.
pub fn prepare() {
    LazyLock::force(&BUILT_IN);
}

/// The lines of a helper's output by which a plugin's error can be seen to quote it.
pub fn quotable(output: &str) -> impl Iterator<Item = &str> {
    output.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_QUOTE)
}

/// Redacted text, for people, and the signals that were in it, for rules.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub text: Text,
    pub signals: Vec<Signal>,
}

impl Evidence {
    pub fn new(text: Text, signals: Option<Vec<Signal>>) -> Self {
        Self { signals: signals.unwrap_or_else(|| classify(&text)), text }
    }

    /// A plugin's error. With InvalidArgument, loose words for a faulty value are a reason.
    pub fn of_reply(code: Code, message: Text, signals: Option<Vec<Signal>>) -> Self {
        let mut error = Self::new(message, signals);
        let has_only_those = error.has(Sign::FaultyValue) && error.signs().next().is_none();
        if code == Code::INVALID_ARGUMENT && has_only_those {
            error.signals.push(Signal::Phrase(Sign::BadParameter));
        }
        error
    }

    pub fn has(&self, sign: Sign) -> bool {
        self.signals.contains(&Signal::Phrase(sign))
    }

    /// Those that are a reason by themselves.
    pub fn signs(&self) -> impl Iterator<Item = Sign> {
        self.signals.iter().filter_map(|signal| match signal {
            Signal::Phrase(Sign::FaultyValue | Sign::LoginFailed) => None,
            Signal::Phrase(sign) => Some(*sign),
            _ => None,
        })
    }

    pub fn about(&self, sign: Sign) -> impl Iterator<Item = &str> {
        self.signals.iter().filter_map(move |signal| match signal {
            Signal::About(own, name) if *own == sign => Some(&**name),
            _ => None,
        })
    }

    pub fn devices(&self) -> impl Iterator<Item = &str> {
        self.signals.iter().filter_map(|signal| match signal {
            Signal::Device(path) => Some(&**path),
            _ => None,
        })
    }

    pub fn filesystem_bytes(&self) -> Option<u64> {
        self.signals.iter().find_map(|signal| match signal {
            Signal::FilesystemBytes(bytes) => Some(*bytes),
            _ => None,
        })
    }

    /// The line to quote for a sign. Redaction may have left none that shows it.
    pub fn line_with(&self, sign: Sign) -> Option<&str> {
        let shows_it = |line: &&str| BUILT_IN.matches(line).any(|own| own.meaning == sign);
        self.text.lines().find(shows_it).or_else(|| telling_line(&self.text))
    }
}
