//! Commands for a reader to paste. Outside text gets into one only as an [`Argument`].

use std::borrow::Cow;

use crate::api;
use crate::words::REDACTED;

const LONGEST_ARGUMENT: usize = 512;

/// One word for a POSIX shell.
#[derive(Clone, Debug)]
pub struct Argument(Cow<'static, str>);

/// The volume's names are filled in last, as they can come later than its cause. A shell refuses
/// to run a command with `${NAME:?}` until that variable is set.
pub const PV: Argument = Argument(Cow::Borrowed(r#""${PV:?}""#));
pub const CLAIM: Argument = Argument(Cow::Borrowed(r#""${CLAIM:?}""#));
pub const NAMESPACE: Argument = Argument(Cow::Borrowed(r#""${NAMESPACE:?}""#));
pub const POD: Argument = Argument(Cow::Borrowed(r#""${POD:?}""#));
pub const NOMAD_VOLUME: Argument = Argument(Cow::Borrowed(r#""${VOLUME:?}""#));

/// For what only the reader knows.
pub fn variable(name: &str) -> Argument {
    Argument(format!(r#""${{{name}:?}}""#).into())
}

/// The text in quotes, or else the variable: for text that is not whole, that a terminal could
/// change, that a program would take for an option, or that could pass for a variable.
pub fn argument(text: &str, or_variable: &str) -> Argument {
    let is_shown = |letter: char| letter.is_alphanumeric() || matches!(letter, ' '..='~');
    let is_usable = (1..=LONGEST_ARGUMENT).contains(&text.len())
        && text.chars().all(is_shown)
        && !text.starts_with('-')
        && ![REDACTED, "${", "`"].iter().any(|part| text.contains(part));
    match shlex::try_quote(text) {
        Ok(quoted) if is_usable => Argument(quoted.into_owned().into()),
        _ => variable(or_variable),
    }
}

impl Argument {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<u32> for Argument {
    fn from(number: u32) -> Self {
        Self(number.to_string().into())
    }
}

/// Made by [`sh!`].
#[derive(Clone, Debug, Default)]
pub struct Command(pub(crate) String);

/// As `format!`, but it takes only [`Argument`]s. `concat!` keeps it from capturing variables.
macro_rules! sh {
    ($template:literal $(, $argument:expr)* $(,)?) => {
        $crate::shell::Command(
            format!(concat!($template) $(, $crate::shell::Argument::as_str(&$argument))*)
        )
    };
}
pub(crate) use sh;

impl Command {
    pub fn for_volume(&self, names: &api::Volume) -> String {
        let known = [
            (PV, &names.pv),
            (CLAIM, &names.pvc),
            (NAMESPACE, &names.namespace),
            (POD, &names.pod),
            (NOMAD_VOLUME, &names.nomad_volume),
        ];
        let mut line = self.0.clone();
        for (placeholder, name) in known {
            let quoted = argument(name, "");
            if variables(quoted.as_str()).is_empty() {
                line = line.replace(placeholder.as_str(), quoted.as_str());
            }
        }
        line
    }
}

/// Those that must be set before the line is run.
pub fn variables(line: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for (name, _) in line.split("${").skip(1).filter_map(|rest| rest.split_once(":?}")) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(line: &str) -> Option<String> {
        let ran = std::process::Command::new("sh").env_clear().args(["-c", line]).output().unwrap();
        ran.status.success().then(|| String::from_utf8(ran.stdout).unwrap())
    }

    #[test]
    fn a_real_shell_reads_outside_text_as_the_one_word_that_it_was() {
        for text in ["a b", "a;echo b", "$(echo b)", "a'b\"c", "*", "a\\b", "café!", "~", "#a"] {
            let names = api::Volume { pv: text.into(), ..api::Volume::default() };
            let line = sh!("printf '[%s]' {} {}", argument(text, "X"), PV).for_volume(&names);
            assert_eq!(output(&line), Some(format!("[{text}][{text}]")), "{line}");
        }
    }

    #[test]
    fn a_command_with_a_name_that_cannot_be_given_does_not_run() {
        let unusable = ["", "-rf", "a\nb", "\u{1b}[2J", "a\u{202e}b", "\u{fffd}", PV.as_str()];
        for text in unusable.into_iter().chain([REDACTED]) {
            let names = api::Volume { pvc: text.into(), ..api::Volume::default() };
            let line = sh!("echo {} {}", argument(text, "DEVICE"), CLAIM).for_volume(&names);
            assert_eq!((variables(&line), output(&line)), (vec!["DEVICE", "CLAIM"], None));
        }
    }
}
