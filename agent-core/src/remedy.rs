//! What to do about a cause, as steps.
//!
//! A reader follows them to the letter and may be cut short, so a safeguard comes before its step.
//! Tenants read their words, and one volume can be in several namespaces, so those name no pod,
//! claim or PV.

use crate::api;
use crate::shell::{Command, variables};
use crate::words::listed;

/// A longer command would crowd the words out of a Kubernetes Event.
const LONGEST_COMMAND_IN_ADVICE: usize = 90;

#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum Effect {
    Reads,
    Reversible,
    Irreversible,
}

#[derive(Clone, Debug)]
struct Step {
    text: String,
    command: Command,
    effect: Effect,
}

/// A step that changes nothing.
#[derive(Clone, Debug)]
pub struct Inspection(Step);

/// A step that loses no data, and that can be undone or only completes what was asked for.
#[derive(Clone, Debug)]
pub struct Change(Step);

pub fn inspect(text: impl Into<String>) -> Inspection {
    Inspection(Step { text: text.into(), command: Command::default(), effect: Effect::Reads })
}

pub fn change(text: impl Into<String>) -> Change {
    Change(Step { text: text.into(), command: Command::default(), effect: Effect::Reversible })
}

impl Inspection {
    pub fn run(self, command: Command) -> Self {
        Self(Step { command, ..self.0 })
    }
}

impl Change {
    pub fn run(self, command: Command) -> Self {
        Self(Step { command, ..self.0 })
    }
}

/// The only way to a step that cannot be undone. Its fields are in the order of their steps.
#[derive(Clone, Debug)]
pub struct Irreversible {
    /// Keeps the data safe, whatever follows.
    pub protect: Change,
    pub prepare: Remedy,
    /// Shows that it is safe to go on.
    pub check: Inspection,
    pub text: String,
    /// `None` for what has to be done by hand.
    pub command: Option<Command>,
    pub afterwards: Remedy,
    /// Stands for all of this under a cause that is not confirmed.
    pub otherwise: Inspection,
}

#[derive(Clone, Debug)]
enum Part {
    Step(Step),
    Guarded(Box<Irreversible>),
}

#[derive(Clone, Debug, Default)]
pub struct Remedy(Vec<Part>);

/// Joins steps, remedies, and `Option`s of them.
macro_rules! remedy {
    ($($part:expr),* $(,)?) => {
        $crate::remedy::Remedy::default()$(.then($part))*
    };
}
pub(crate) use remedy;

impl From<Inspection> for Remedy {
    fn from(Inspection(step): Inspection) -> Self {
        Self(vec![Part::Step(step)])
    }
}

impl From<Change> for Remedy {
    fn from(Change(step): Change) -> Self {
        Self(vec![Part::Step(step)])
    }
}

impl From<Irreversible> for Remedy {
    fn from(guarded: Irreversible) -> Self {
        Self(vec![Part::Guarded(guarded.into())])
    }
}

impl<T: Into<Self>> From<Option<T>> for Remedy {
    fn from(part: Option<T>) -> Self {
        part.map(Into::into).unwrap_or_default()
    }
}

impl Remedy {
    pub fn then(mut self, next: impl Into<Self>) -> Self {
        self.0.extend(next.into().0);
        self
    }

    fn flatten(&self, is_confirmed: bool) -> Vec<Step> {
        let mut steps = Vec::new();
        for part in self.0.iter().cloned() {
            match part {
                Part::Step(step) => steps.push(step),
                Part::Guarded(guarded) if !is_confirmed => steps.push(guarded.otherwise.0),
                Part::Guarded(guarded) => {
                    let Irreversible { protect, prepare, check, text, command, afterwards, .. } =
                        *guarded;
                    let (command, effect) = (command.unwrap_or_default(), Effect::Irreversible);
                    steps.push(protect.0);
                    steps.extend(prepare.flatten(true));
                    steps.extend([check.0, Step { text, command, effect }]);
                    steps.extend(afterwards.flatten(true));
                }
            }
        }
        steps
    }

    /// An event's `remedy`.
    pub fn steps(&self, is_confirmed: bool, names: &api::Volume) -> Vec<api::RemedyStep> {
        let fill = |Step { mut text, command, effect }| {
            let command = Command::for_volume(&command, names);
            let unset = variables(&command);
            if !unset.is_empty() {
                text += &format!(" Set {} in your shell first.", listed(unset));
            }
            api::RemedyStep { text, command, effect: Effect::to_string(&effect) }
        };
        self.flatten(is_confirmed).into_iter().map(fill).collect()
    }

    /// An event's `advice`: the steps' words, with the short commands that need no name of the volume.
    pub fn advice(&self, is_confirmed: bool) -> String {
        let in_words = |Step { text, command: Command(line), .. }| {
            let is_short = (1..=LONGEST_COMMAND_IN_ADVICE).contains(&line.len());
            match is_short && variables(&line).is_empty() {
                true => format!("{}: `{line}`.", text.trim_end_matches('.')),
                false => text,
            }
        };
        self.flatten(is_confirmed).into_iter().map(in_words).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::{CLAIM, PV, sh};

    fn replace() -> Remedy {
        remedy![
            inspect("Look.").run(sh!("ls")),
            Irreversible {
                protect: change("Keep it."),
                prepare: Remedy::default(),
                check: inspect("Check."),
                text: "Delete it.".into(),
                command: Some(sh!("rm {} {}", PV, CLAIM)),
                afterwards: change("Make it.").into(),
                otherwise: inspect("Make sure."),
            }
        ]
    }

    #[test]
    fn what_cannot_be_undone_needs_a_confirmed_cause_and_follows_its_safeguards() {
        let effects = |is_confirmed| {
            let steps = replace().steps(is_confirmed, &api::Volume::default());
            steps.into_iter().map(|step| step.effect).collect::<Vec<_>>()
        };
        assert_eq!(effects(true), ["reads", "reversible", "reads", "irreversible", "reversible"]);
        assert_eq!(effects(false), ["reads", "reads"]);
        assert_eq!(replace().advice(false), "Look: `ls`. Make sure.");
    }

    #[test]
    fn known_names_are_filled_in_and_stay_out_of_the_advice() {
        let names = api::Volume { pv: "pv-1".into(), ..api::Volume::default() };
        let step = &replace().steps(true, &names)[3];
        assert_eq!(step.command, r#"rm pv-1 "${CLAIM:?}""#);
        assert_eq!(step.text, "Delete it. Set CLAIM in your shell first.");
        assert_eq!(replace().advice(true), "Look: `ls`. Keep it. Check. Delete it. Make it.");
    }
}
