//! Reduces free text to the names of its signs, device names and volumes' paths. Rules read signals, which
//! are taken from the whole text, so the causes stay the same.
//!
//! This serves `--evidence minimal`, and any call whose secrets could not be learnt.

use mountscope_core::csi::Outcome;
use mountscope_core::evidence::tools::Tool;
use mountscope_core::evidence::{self, Sign, Signal};
use mountscope_core::input::observation::{CallEnded, Observation, Signals};
use mountscope_core::input::orchestrator;
use mountscope_core::input::step::Action;
use mountscope_core::input::workload::Inquiry;
use mountscope_core::paths;
use mountscope_core::words::{self, REDACTED, Text};

use super::{Redactor, is_known_name};

fn option_names(list: &str) -> Text {
    Text::redacted(words::options(list).map(words::option_name).collect::<Vec<_>>().join(","))
}

impl Redactor {
    pub fn minimise(&self, observation: &mut Observation) {
        match observation {
            Observation::CallBegan(call) => {
                call.request.clues.retain(|clue| self.is_plain_path(clue))
            }
            Observation::CallEnded(CallEnded {
                outcome: Outcome::Replied { message, .. },
                signals,
                statistics,
                ..
            }) => {
                self.reduce(message, signals);
                if let Some(text) = statistics.as_mut().and_then(|own| own.abnormal.as_mut()) {
                    self.reduce(text, &mut None);
                }
            }
            Observation::Logged(line) => {
                self.reduce(&mut line.text, &mut line.signals);
                line.text = Text::default();
            }
            Observation::Registered { refusal: Some(text), .. } => self.reduce(text, &mut None),
            // kubelet's own words come before the plugin's.
            Observation::PodInquired { inquiries, .. } => {
                for text in inquiries.iter_mut().flat_map(Inquiry::texts) {
                    if let Some((own, _)) = text.split_once("desc = ") {
                        *text = Text::redacted(format!("{own}desc = {REDACTED}"));
                    }
                }
            }
            Observation::StepBegan(step) => self.reduce_action(&mut step.action),
            Observation::StepPrinted { output, signals, .. } => self.reduce(output, signals),
            Observation::StepEnded(step) => {
                self.reduce(&mut step.output, &mut step.signals);
                if let Some(action) = &mut step.amended {
                    self.reduce_action(action);
                }
            }
            Observation::KernelLine { text, signals } => {
                *signals = signals.take().or_else(|| Some(evidence::classify(text)));
                *text = Text::redacted(
                    text.split(' ').map(words::option_name).collect::<Vec<_>>().join(" "),
                );
            }
            _ => {}
        }
    }

    fn is_plain_path(&self, word: &str) -> bool {
        !word.contains([' ', ','])
            && (paths::is_device(word)
                || self.request_path(word).is_some()
                || orchestrator::parse(word).is_some_and(|volume| volume.mount_point == word))
    }

    fn reduce(&self, text: &mut Text, signals: &mut Signals) {
        let own = signals.get_or_insert_with(|| evidence::classify(text));
        // Options' and programs' names are kept everywhere.
        let is_name = |name: &str| {
            name.len() <= 32 && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        own.retain_mut(|signal| match signal {
            Signal::About(Sign::BadOption | Sign::NoSuchProgram | Sign::NoSuchModule, name) => {
                is_name(name)
            }
            Signal::About(Sign::ServiceDown, name) => is_name(name),
            // It matters whether the file that could not be made is in the orchestrator's directory.
            Signal::About(Sign::NoSpace | Sign::ReadOnly, path) if !path.contains("bin/") => {
                if !path.contains("/pods")
                    && !path.contains("/plugins")
                    && !self.is_plain_path(path)
                {
                    *path = Text::redacted(REDACTED);
                }
                true
            }
            signal => signal.name().is_none_or(|path| self.is_plain_path(path)),
        });
        let found = own.iter().filter_map(|signal| match signal {
            Signal::Filesystem(name) => Some(format!("TYPE={name}")),
            Signal::PartitionTable(name) => Some(format!("PTTYPE={name}")),
            _ => None,
        });
        let signs = own.iter().filter_map(|signal| match signal {
            Signal::Phrase(sign) if *sign != Sign::FaultyValue => {
                Some(format!("[{}]", sign.to_string().replace('_', " ")))
            }
            _ => None,
        });
        let paths = words::paths(text).filter(|path| self.is_plain_path(path));
        let mut kept: Vec<String> = found.chain(signs).chain(paths.map(str::to_owned)).collect();
        kept.dedup();
        *text = Text::redacted(kept.join(" "));
    }

    fn reduce_action(&self, action: &mut Action) {
        // A tool's device can be a link or a file anywhere.
        let devices = Vec::from_iter(action.devices().map(str::to_owned));
        match action {
            Action::Exec { program, args } => {
                let (tool, mut lists_options) = (Tool::of(program), false);
                for arg in args {
                    let is_list = std::mem::replace(
                        &mut lists_options,
                        &**arg == "-o" && program.starts_with("mount"),
                    );
                    *arg = match &**arg {
                        word if word.is_empty()
                            || tool.reads(word)
                            || is_known_name(word)
                            || devices.iter().any(|device| device == word)
                            || self.is_plain_path(word) =>
                        {
                            continue;
                        }
                        list if is_list => option_names(list),
                        maps if maps.starts_with("/dev/mapper") => Text::redacted("/dev/mapper/*"),
                        flag if flag.starts_with("--")
                            || (flag.starts_with('-') && flag.len() <= 2) =>
                        {
                            Text::redacted(words::option_name(flag))
                        }
                        _ => Text::redacted(REDACTED),
                    };
                }
            }
            Action::Syscall(syscall) => syscall.options = option_names(&syscall.options),
        }
    }
}
