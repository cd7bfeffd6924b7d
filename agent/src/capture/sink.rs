//! Where capture's parts put what they find.

use std::collections::HashMap;

use mountscope_core::evidence::signatures::Signatures;
use mountscope_core::evidence::{self, Signal};
use mountscope_core::ids::{CallId, ProcessId, StepId};
use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::{Observation, Signals, Stamped};
use mountscope_core::time::Moment;
use mountscope_core::words::{Text, clip};

use super::complaints::Complaints;
use super::listings::{Listings, Origin};
use crate::kernel::records::Record;
use crate::redact::{Redactor, shown_signals};
use crate::report::metrics::Measure;

pub enum Output {
    Observed(Stamped),
    Measured(Measure),
    Ordered(Order),
}

pub enum Order {
    /// Stop capturing this end of a connection.
    LetGo(u64),
    /// Have the kernel announce this end again.
    Forget(u64),
    SetPlugin(ProcessId, bool),
    ExcludeProcess(ProcessId),
    ExcludeSocket(String),
    /// A plugin is registering, and its socket may be in a new place.
    Rescan,
    /// Ask the plugin on this socket for its name.
    AskName(String),
}

/// Where a text is from, which decides how much is masked in it.
#[derive(Clone, Copy)]
pub enum Source {
    /// The caller publishes it too, to the tenant, so it keeps its tokens.
    Reply(Origin),
    Log(Origin),
    Kernel,
    KernelOnMounts,
}

pub struct Sink {
    pub outputs: Vec<Output>,
    pub redactor: Redactor,
    minimal: bool,
    /// Plugins that got a request whose secrets are not known, and until when that matters.
    pub distrusted: HashMap<ProcessId, Moment>,
    /// The proxy in front of each process that serves behind one.
    pub fronts: HashMap<ProcessId, ProcessId>,
    pub complaints: Complaints,
    pub listings: Listings,
    pub signatures: Signatures,
    last_id: u64,
}

impl Sink {
    pub fn new(minimal: bool, signatures: Signatures) -> Self {
        Self {
            outputs: Vec::new(),
            redactor: Redactor::default(),
            minimal,
            distrusted: HashMap::new(),
            fronts: HashMap::new(),
            complaints: Complaints::default(),
            listings: Listings::default(),
            signatures,
            last_id: 0,
        }
    }

    /// `plugin` is the one whose secrets the observation's text could hold.
    pub fn observe(&mut self, at: Moment, what: Observation, plugin: Option<ProcessId>) {
        let distrusted = |until: &Moment| at < *until;
        let may_hold_unknown_secrets = match plugin {
            Some(plugin) => self.distrusted.get(&plugin).is_some_and(distrusted),
            None => self.distrusted.values().any(distrusted),
        };
        self.observe_call(at, what, may_hold_unknown_secrets);
    }

    /// A call's own text can repeat only its own request.
    pub fn observe_call(
        &mut self,
        at: Moment,
        mut what: Observation,
        may_hold_unknown_secrets: bool,
    ) {
        if self.minimal || may_hold_unknown_secrets {
            self.redactor.minimise(&mut what);
        }
        self.outputs.push(Output::Observed(Stamped { at, what }));
    }

    pub fn classify(&self, text: &str) -> Vec<Signal> {
        [evidence::classify(text), self.signatures.classify(text)].concat()
    }

    /// Classifies, then redacts and masks, and only then shortens.
    pub fn text(
        &self,
        raw: &[u8],
        source: Source,
        limit: usize,
        classify: impl Fn(&str) -> Vec<Signal>,
    ) -> (Text, Signals) {
        let redacted = self.redactor.prose(raw, usize::MAX);
        let signals = classify(&String::from_utf8_lossy(raw));
        let (shown, signals) = match source {
            Source::Reply(origin) => {
                let unlisted = self.listings.remove_from(&redacted, origin, &self.redactor);
                let without_files = |text: &str| self.redactor.without_file_names(text);
                (without_files(&unlisted), rewrite_paths(signals, without_files))
            }
            Source::Log(origin) => (
                self.redactor.mask(&self.without_listings(&redacted, origin)),
                self.mask_names(signals),
            ),
            Source::Kernel => (self.redactor.mask(&redacted), self.mask_names(signals)),
            Source::KernelOnMounts => (redacted.to_string(), signals),
        };
        let signals = shown_signals(signals, &shown);
        (
            Text::redacted(clip(&shown, limit)),
            (!raw.is_empty() || !signals.is_empty()).then_some(signals),
        )
    }

    pub fn without_listings(&self, text: &str, origin: Origin) -> String {
        if self.listings.is_cut_off(origin) {
            return self.redactor.only_errors(text);
        }
        self.listings.remove_from(text, origin, &self.redactor)
    }

    /// Has the paths in signals read as they do in the masked text, so that rules still get them.
    pub fn mask_names(&self, signals: Vec<Signal>) -> Vec<Signal> {
        rewrite_paths(signals, |path| self.redactor.mask(path))
    }

    /// Shows the lines of failed helpers that are in a plugin's reply or log.
    pub fn publish_output_in(&mut self, at: Moment, text: &[u8]) {
        let mut all = std::mem::take(&mut self.complaints.unpublished);
        for own in &mut all {
            if own.output.publish(&String::from_utf8_lossy(text)) {
                let (step, (output, signals)) = (own.step, own.output.show(true, true, self));
                self.observe(
                    at,
                    Observation::StepPrinted { step, output, signals },
                    Some(own.plugin),
                );
            }
        }
        self.complaints.unpublished = all;
    }

    pub fn lose(&mut self, at: Moment, loss: Loss) {
        self.observe(at, Observation::Lost { loss }, None);
    }

    pub fn measure(&mut self, measure: Measure) {
        self.outputs.push(Output::Measured(measure));
    }

    pub fn order(&mut self, order: Order) {
        self.outputs.push(Output::Ordered(order));
    }

    pub fn plugin_of(&self, record: &Record) -> Option<ProcessId> {
        record.plugin().map(|plugin| self.fronts.get(&plugin).copied().unwrap_or(plugin))
    }

    /// `None` for what is only counted: a process that is neither a plugin's nor root on this node
    /// must not be able to put steps into an incident.
    pub fn new_step(&mut self, record: &Record) -> Option<StepId> {
        let is_root_here = record.header.uid == 0 && record.header.pid != 0;
        (record.plugin().is_some() || is_root_here).then(|| StepId(self.next_id()))
    }

    pub fn new_call(&mut self) -> CallId {
        CallId(self.next_id())
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn sweep(&mut self, now: Moment) {
        self.redactor.forget_expired(now);
        self.complaints.sweep(now);
        self.listings.sweep(now);
        self.distrusted.retain(|_, until| now < *until);
    }
}

fn rewrite_paths(mut signals: Vec<Signal>, rewrite: impl Fn(&str) -> String) -> Vec<Signal> {
    for signal in &mut signals {
        if let Signal::About(_, path) = signal
            && path.starts_with('/')
        {
            *path = Text::redacted(rewrite(path));
        }
    }
    signals
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugins_error_loses_the_names_of_files_and_keeps_its_tokens() {
        let mut sink = Sink::new(false, Signatures::default());
        sink.redactor.learner(Default::default(), Moment(0)).public("/stage/v");
        for (error, expected) in [
            (
                "login with Bv7Nq2Xk9Lz4Wm8Tr3Yp failed; open /stage/v/judy.pdf: input/output error",
                "login with Bv7Nq2Xk9Lz4Wm8Tr3Yp failed; open /stage/v/<redacted>: input/output error",
            ),
            (
                "rm: cannot remove 'judy.pdf': Device or resource busy",
                "rm: cannot remove '<redacted>': Device or resource busy",
            ),
            (
                "remove /stage/v/judy.pdf: device or resource busy",
                "remove /stage/v/<redacted>: device or resource busy",
            ),
        ] {
            let source = Source::Reply((None, Moment(0)));
            let (text, signals) = sink.text(error.as_bytes(), source, 512, evidence::classify);
            assert_eq!(&*text, expected);
            assert!(!format!("{signals:?}").contains("judy"), "{signals:?}");
        }
    }
}
