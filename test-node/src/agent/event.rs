//! The agent's event lines, read as a user's script would: from the documented names alone.

use anyhow::{Context, Result};
use serde::Deserialize;

/// Text that the agent left out is empty here, unless its absence has a meaning.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Event {
    pub schema: u32,
    pub time: String,
    pub sequence: u64,
    pub node: String,
    pub incident: String,
    pub kind: String,
    pub cause: String,
    pub confidence: String,
    pub reason: String,
    pub operation: String,
    pub since: String,
    pub attempts: u32,
    pub summary: String,
    pub advice: String,
    pub remedy: Vec<RemedyStep>,
    pub checks: Vec<Check>,
    pub volume: EventVolume,
    pub plugin_pod: String,
    pub call: Option<Call>,
    pub steps: Vec<Step>,
    /// The line itself.
    #[serde(skip)]
    pub line: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RemedyStep {
    pub text: String,
    pub command: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Check {
    pub name: String,
    pub result: String,
    pub summary: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct EventVolume {
    pub id: String,
    pub driver: String,
    pub device: String,
    pub pv: String,
    pub pvc: String,
    pub namespace: String,
    pub pod: String,
    pub pod_uid: String,
    pub snapshot: String,
    pub nomad_volume: String,
    pub allocation: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Call {
    pub method: String,
    pub code: String,
    pub message: String,
    pub path: String,
    pub seconds: Option<f64>,
    pub inferred: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Step {
    pub r#type: String,
    pub at: f64,
    pub seconds: Option<f64>,
    pub program: String,
    pub args: Vec<String>,
    pub exit_code: Option<i32>,
    pub signal: Option<String>,
    pub output: String,
    pub name: String,
    pub source: String,
    pub target: String,
    pub fstype: String,
    pub options: String,
    pub errno: Option<String>,
    pub text: String,
    pub running: bool,
    pub waiting_on: String,
    pub stack: Vec<String>,
    pub link: String,
}

impl Event {
    pub fn parse(line: &str) -> Result<Self> {
        let event = serde_json::from_str(line).with_context(|| format!("not an event: {line}"))?;
        Ok(Self { line: line.into(), ..event })
    }

    pub fn parse_lines(text: &str) -> Result<Vec<Self>> {
        text.lines().map(Self::parse).collect()
    }

    pub fn call(&self) -> Result<&Call> {
        self.call.as_ref().with_context(|| format!("no call in {}", self.line))
    }

    /// Whether the summary or the advice has `name`, and not as part of a longer word.
    pub fn names(&self, name: &str) -> bool {
        [&self.summary, &self.advice].into_iter().any(|text| {
            text.match_indices(name).any(|(at, _)| {
                let (before, after) = (&text[..at], &text[at + name.len()..]);
                !before.ends_with(char::is_alphanumeric)
                    && !after.starts_with(char::is_alphanumeric)
            })
        })
    }

    /// The first command of the remedy that has `part` in it.
    pub fn advised(&self, part: &str) -> Result<&str> {
        let mut commands = self.remedy.iter().map(|step| &*step.command);
        commands
            .find(|command| command.contains(part))
            .with_context(|| format!("no command with {part:?} in: {:?}", self.remedy))
    }

    /// The first run of `program`.
    pub fn exec(&self, program: &str) -> Result<&Step> {
        self.step(program, |step| step.r#type == "exec" && step.program == program)
    }

    /// The first syscall `name` that ended so; `None` is success, or no end yet.
    pub fn syscall(&self, name: &str, errno: Option<&str>) -> Result<&Step> {
        self.step(&format!("{name} with errno {errno:?}"), |step| {
            step.r#type == "syscall" && step.name == name && step.errno.as_deref() == errno
        })
    }

    pub fn kernel_line(&self, part: &str) -> Result<&Step> {
        self.step(part, |step| step.r#type == "kernel_log" && step.text.contains(part))
    }

    fn step(&self, what: &str, matches: impl Fn(&Step) -> bool) -> Result<&Step> {
        let found = self.steps.iter().find(|step| matches(step));
        found.with_context(|| format!("no step for {what} in {}", self.line))
    }
}
