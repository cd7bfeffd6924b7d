//! What a helper has printed, and how much of that may be shown.
//!
//! All of it is classified. Stdout is shown only for tools that print no key there, an unknown tool's
//! stderr only if it failed, and any line that the plugin has itself published. A listing of files is
//! never shown.

use mountscope_core::evidence::tools::{FileNames, Role, Tool};
use mountscope_core::evidence::{self, Signal};
use mountscope_core::input::observation::Signals;
use mountscope_core::paths;
use mountscope_core::words::{REDACTED, Text, clip};

use super::listings::Origin;
use super::sink::Sink;
use crate::redact::{Withheld, files, replace, shown_signals};

const MAX_BYTES: usize = 32 << 10;
const SHOWN_BYTES: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Out,
    Error,
    /// Never shown, as the secrets that the helper was started with may have been forgotten.
    Late,
}

/// How a run's output may name a tenant's files.
enum Names {
    /// Only by their paths.
    InPaths,
    /// Its stdout is a listing, and its stderr may be.
    Listing,
    /// A wrapper's or an unknown program's command has a tool that lists.
    ListingOnStdout,
    /// As fsck does, with these arguments.
    InCheck(Vec<Text>),
}

impl Names {
    fn of(program: &str, args: &[Text]) -> Self {
        let mut operands = args.iter().filter(|arg| !arg.starts_with(['-', '%'])).peekable();
        let is_on_system = operands.peek().is_some() && operands.all(|a| files::is_system_path(a));
        let mut programs = args.iter().flat_map(|arg| arg.split(' ')).map(paths::file_name);
        let is_wrapper = Tool::of(program).role_with(&[]) == Role::Wrapper;
        match FileNames::of(program) {
            Some(FileNames::OfOperands) if is_on_system => Self::InPaths,
            Some(_) => Self::Listing,
            None if Tool::checks_files(program) => Self::InCheck(args.to_vec()),
            None if is_wrapper && programs.clone().any(Tool::checks_files) => {
                Self::InCheck(args.to_vec())
            }
            None if is_wrapper && programs.any(|name| FileNames::of(name).is_some()) => {
                Self::ListingOnStdout
            }
            None => Self::InPaths,
        }
    }
}

pub struct Output {
    pub program: Text,
    /// Those of its arguments that say how to read its output.
    keywords: Vec<Text>,
    withheld: Withheld,
    names: Names,
    /// With the time of its last write.
    pub origin: Origin,
    /// In the order of writing.
    runs: Vec<(Stream, Vec<u8>)>,
    /// Those of the text that has been redacted and shortened.
    signals: Vec<Signal>,
    pub is_cut_off: bool,
    /// Nothing has come since it was last redacted and shortened.
    pub is_sealed: bool,
    published: Vec<String>,
}

impl Output {
    pub fn new(program: Text, args: &[Text], withheld: Withheld, origin: Origin) -> Self {
        let tool = Tool::of(&program);
        let keywords = args.iter().filter(|arg| tool.reads(arg)).cloned().collect();
        let (runs, signals, published) = Default::default();
        Self {
            names: Names::of(&program, args),
            origin,
            program,
            keywords,
            withheld,
            runs,
            signals,
            is_cut_off: false,
            is_sealed: true,
            published,
        }
    }

    pub fn len(&self) -> usize {
        self.runs.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    pub fn add(&mut self, stream: Stream, bytes: &[u8], is_whole: bool) {
        let room = MAX_BYTES.saturating_sub(self.len());
        (self.is_cut_off, self.is_sealed) = (!is_whole || bytes.len() >= room, false);
        let bytes = &bytes[..bytes.len().min(room)];
        match self.runs.last_mut().filter(|(own, _)| *own == stream) {
            Some((_, run)) => run.extend(bytes),
            None => self.runs.push((stream, bytes.into())),
        }
    }

    /// The last word of output that is not whole may be the start of a secret.
    fn texts(&self, is_whole: bool) -> impl Iterator<Item = (Stream, String)> {
        self.runs.iter().enumerate().map(move |(at, (stream, bytes))| {
            let is_last = self.runs[at + 1..].iter().all(|(own, _)| own != stream);
            let words = bytes.iter().rposition(u8::is_ascii_whitespace).map_or(0, |at| at + 1);
            let bytes = if is_whole || !is_last { bytes } else { &bytes[..words] };
            (*stream, String::from_utf8_lossy(bytes).into_owned())
        })
    }

    pub fn raw(&self) -> String {
        self.texts(true).map(|(_, text)| text).collect()
    }

    fn classify(&self, raw: &str, sink: &Sink) -> Vec<Signal> {
        let mut signals = self.signals.clone();
        let found = evidence::classify_output(&self.program, &self.keywords, raw)
            .into_iter()
            .chain(sink.signatures.classify(raw));
        for signal in found.chain(self.is_cut_off.then_some(Signal::NotCaptured)) {
            if !signals.contains(&signal) {
                signals.push(signal);
            }
        }
        signals
    }

    fn redacted(&self, text: &str, sink: &Sink) -> String {
        let text = self.withheld.remove_from(&sink.redactor.prose(text.as_bytes(), usize::MAX));
        let text = match &self.names {
            Names::Listing => sink.redactor.only_errors(&text),
            Names::InCheck(args) => replace(&text, files::in_check(&text, args)),
            // A script may repeat what another program has listed.
            _ if !Tool::of(&self.program).has_safe_stderr() => {
                sink.without_listings(&text, self.origin)
            }
            _ => text,
        };
        sink.redactor.mask(&text)
    }

    fn is_listing(&self, stream: Stream) -> bool {
        stream != Stream::Error && matches!(self.names, Names::Listing | Names::ListingOnStdout)
    }

    /// Has the names of files that it has printed withheld wherever they are repeated.
    pub fn note_names(&self, sink: &mut Sink) {
        let mut listing = String::new();
        for (stream, text) in self.texts(true) {
            match &self.names {
                Names::InCheck(args) => {
                    let spans = files::in_check(&text, args);
                    listing.extend(spans.into_iter().flat_map(|span| [&text[span], "\n"]));
                }
                Names::Listing => listing += &text,
                _ if self.is_listing(stream) => listing += &text,
                _ => {}
            }
        }
        if !listing.is_empty() {
            sink.listings.add(self.origin, &listing, !self.is_cut_off);
        }
    }

    fn is_safe(&self, stream: Stream, has_failed: bool) -> bool {
        let tool = Tool::of(&self.program);
        match stream {
            _ if self.is_listing(stream) => false,
            Stream::Out => tool.has_safe_stdout(&self.keywords),
            Stream::Error => has_failed || tool.has_safe_stderr(),
            Stream::Late => false,
        }
    }

    /// Whether a failed helper has printed something that is not shown.
    pub fn has_more(&self) -> bool {
        self.runs
            .iter()
            .any(|(stream, _)| !self.is_safe(*stream, true) && !self.is_listing(*stream))
    }

    /// Takes in what the plugin has logged or replied. Returns whether more can now be shown.
    pub fn publish(&mut self, text: &str) -> bool {
        // The plugin may have quoted it.
        let (text, before, raw) = (text.replace('\\', ""), self.published.len(), self.raw());
        for line in raw.lines().map(str::trim).filter(|line| !line.is_empty()).take(64) {
            if text.contains(&line.replace('\\', ""))
                && self.published.iter().all(|own| own != line)
            {
                self.published.push(line.to_owned());
            }
        }
        self.published.len() > before
    }

    pub fn show(&self, is_whole: bool, has_failed: bool, sink: &Sink) -> (Text, Signals) {
        let (mut raw, mut shown) = (String::new(), String::new());
        for (stream, text) in self.texts(is_whole && !self.is_cut_off) {
            let is_safe = self.is_safe(stream, has_failed);
            for line in text.split_inclusive('\n') {
                let is_published = self.published.iter().any(|known| known == line.trim());
                if is_safe || (is_published && !self.is_listing(stream)) {
                    shown += line;
                } else if has_failed
                    && !line.trim().is_empty()
                    && !shown.trim_end().ends_with(REDACTED)
                {
                    shown.extend([
                        if shown.is_empty() || shown.ends_with('\n') { "" } else { "\n" },
                        REDACTED,
                        "\n",
                    ]);
                }
            }
            raw += &text;
        }
        let shown = self.redacted(&shown, sink);
        let signals = shown_signals(sink.mask_names(self.classify(&raw, sink)), &shown);
        (
            Text::redacted(clip(&shown, SHOWN_BYTES)),
            (!raw.is_empty() || !signals.is_empty()).then_some(signals),
        )
    }

    /// Redacts and shortens what is there. A daemon outlives the memory of its secrets.
    pub fn seal(&mut self, sink: &Sink) {
        let whole: Vec<_> = self.texts(false).collect();
        self.signals =
            self.classify(&whole.iter().map(|(_, text)| &**text).collect::<String>(), sink);
        let sealed = |stream| {
            let text: String =
                whole.iter().filter(|(own, _)| *own == stream).map(|(_, text)| &**text).collect();
            let all = self
                .runs
                .iter()
                .rfind(|(own, _)| *own == stream)
                .map_or(&[][..], |(_, bytes)| bytes);
            // The word that is being written stays as it is.
            let rest = all
                .rsplit(u8::is_ascii_whitespace)
                .next()
                .filter(|own| !self.is_cut_off && own.len() < SHOWN_BYTES);
            let end = &text[text.trim_end().len()..];
            let text =
                clip(&self.redacted(&text, sink), SHOWN_BYTES) + &end[..end.ceil_char_boundary(1)];
            (stream, [text.as_bytes(), rest.unwrap_or_default()].concat())
        };
        let runs = [Stream::Out, Stream::Error].map(sealed);
        self.runs = runs.into_iter().filter(|(_, bytes)| !bytes.is_empty()).collect();
        self.is_sealed = true;
    }
}

#[cfg(test)]
mod tests {
    use mountscope_core::ids::PluginId;
    use mountscope_core::time::Moment;

    use super::*;

    #[test]
    fn a_daemons_output_stays_redacted_after_its_secret_is_forgotten() {
        let mut sink = Sink::new(false, Default::default());
        sink.redactor.learner(PluginId(1), Moment(0)).secret(b"hunter22");
        let mut output =
            Output::new(Text::redacted("s3fs"), &[], Withheld::default(), (None, Moment(0)));
        output.add(Stream::Error, b"using hunter22 for the buck", true);
        output.seal(&sink);
        sink.sweep(Moment(0) + crate::redact::LIFETIME * 2);
        output.add(Stream::Error, b"et\n", true);
        assert_eq!(&*output.show(true, true, &sink).0, "using <redacted> for the bucket");
    }
}
