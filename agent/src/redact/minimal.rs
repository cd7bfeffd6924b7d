//! Reduces free text to what diagnosis needs: known phrases, device names and volumes' paths.
//!
//! This serves `--evidence minimal`, and any call whose secrets could not be learnt.

use super::{REDACTED, Redactor, Text};
use crate::model::csi::Outcome;
use crate::model::observation::Observation;
use crate::model::step::Action;
use crate::model::workload::Inquiry;
use crate::model::{layout, signs, words};

impl Redactor {
    pub fn minimise(&self, observation: &mut Observation) {
        match observation {
            Observation::CallBegan(call) => {
                call.request.clues.retain(|clue| self.is_plain_path(clue))
            }
            Observation::CallEnded { outcome: Outcome::Replied { message, .. }, .. } => {
                self.reduce(message);
            }
            Observation::Registered { refusal: Some(text), .. } => self.reduce(text),
            // kubelet's own words come before the plugin's.
            Observation::PodInquired { inquiries, .. } => {
                inquiries.iter_mut().flat_map(Inquiry::texts).for_each(|text| {
                    if let Some((own, _)) = text.split_once("desc = ") {
                        text.0 = format!("{own}desc = {REDACTED}");
                    }
                })
            }
            Observation::StepBegan(step) => self.reduce_action(&mut step.action),
            Observation::StepPrinted { output, .. } => self.reduce(output),
            Observation::StepEnded(step) => {
                self.reduce(&mut step.output);
                step.amended.iter_mut().for_each(|action| self.reduce_action(action));
            }
            Observation::KernelLine { text } => {
                text.0 = text.split(' ').map(words::option_name).collect::<Vec<_>>().join(" ");
            }
            _ => {}
        }
    }

    fn is_plain_path(&self, word: &str) -> bool {
        !word.contains([' ', ','])
            && (layout::is_device(word)
                || self.request_path(word).is_some()
                || layout::parse(word).is_some_and(|volume| volume.mount_point == word))
    }

    fn reduce(&self, text: &mut Text) {
        let is_type = |word: &str| {
            word.len() <= 20 && word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        };
        let is_blkid_tag = |word: &&str| {
            word.split_once('=').is_some_and(|(tag, value)| {
                tag.ends_with("TYPE") && is_type(value.trim_matches('"'))
            })
        };
        let mut kept: Vec<&str> = text.split_whitespace().filter(is_blkid_tag).collect();
        kept.extend(signs::phrases(text).into_iter().map(|(_, phrase)| phrase));
        kept.extend(words::paths(text).filter(|path| self.is_plain_path(path)));
        // What `blkid -o value` prints.
        if ["ext2", "ext3", "ext4", "xfs", "btrfs", "gpt", "dos"].contains(&&**text) {
            kept.push(text);
        }
        text.0 = kept.join(" ");
    }

    fn reduce_action(&self, action: &mut Action) {
        const KEYWORDS: [&str; 4] = ["TYPE", "PTTYPE", "value", "bind"];
        match action {
            Action::Exec { args, .. } => {
                for arg in args.iter_mut().filter(|arg| !KEYWORDS.contains(&&***arg)) {
                    if arg.starts_with("--") || (arg.starts_with('-') && arg.len() <= 2) {
                        arg.0 = words::option_name(arg).to_owned();
                    } else if !self.is_plain_path(arg) {
                        arg.0 = REDACTED.to_owned();
                    }
                }
            }
            Action::Syscall(syscall) => {
                let names: Vec<&str> =
                    words::options(&syscall.options).map(words::option_name).collect();
                syscall.options.0 = names.join(",");
            }
        }
    }
}
