//! An agent that scenarios watch side by side, and that can be stopped and started among them.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use super::{Agent, Event, Metrics};
use crate::lab::eventually;

#[derive(Default)]
pub struct SharedAgent(Mutex<Option<Agent>>);

impl SharedAgent {
    /// Stops the agent that runs, if any, and only then starts the next.
    pub fn replace(&self, start: impl FnOnce() -> Result<Agent>) -> Result<()> {
        self.stop()?;
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(start()?);
        Ok(())
    }

    /// Gives the events of its run.
    pub fn stop(&self) -> Result<Vec<Event>> {
        let agent = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        agent.map_or_else(|| Ok(Vec::new()), |mut agent| agent.stop())
    }

    /// The events of this run that match.
    pub fn events(&self, matches: impl Fn(&Event) -> bool) -> Result<Vec<Event>> {
        Ok(self.with(Agent::events)?.into_iter().filter(matches).collect())
    }

    /// The first event with this cause, among those that `about` picks.
    pub fn await_cause(&self, cause: &str, about: impl Fn(&Event) -> bool) -> Result<Event> {
        let open = |event: &Event| about(event) && event.cause == cause && event.kind != "resolved";
        eventually::some(cause, || Ok(self.events(open)?.into_iter().next())).with_context(|| {
            format!("it said instead {:#?}", self.lines(&about).unwrap_or_default())
        })
    }

    pub fn await_resolution(&self, incident: &Event) -> Result<Event> {
        let ends = |event: &Event| event.incident == incident.incident && event.kind == "resolved";
        let what = format!("{} to resolve", incident.cause);
        eventually::some(&what, || Ok(self.events(ends)?.pop()))
    }

    pub fn ensure_silent(&self, about: impl Fn(&Event) -> bool) -> Result<()> {
        let lines = self.lines(about)?;
        ensure!(lines.is_empty(), "false alarm:\n{}", lines.join("\n"));
        Ok(())
    }

    pub fn pid(&self) -> Result<u32> {
        self.with(|agent| Ok(agent.process.pid()))
    }

    pub fn metrics(&self) -> Result<Metrics> {
        self.with(|agent| agent.metrics())
    }

    /// Waits until [`Metrics::sum`] is as `wanted`.
    pub fn await_metric(
        &self,
        name: &str,
        labels: &[(&str, &str)],
        wanted: impl Fn(f64) -> bool,
    ) -> Result<()> {
        let mut last = f64::NAN;
        eventually::holds(&format!("another value of {name}{labels:?}"), || {
            last = self.metrics()?.sum(name, labels);
            Ok(wanted(last))
        })
        .with_context(|| format!("{name} is {last}"))
    }

    fn lines(&self, about: impl Fn(&Event) -> bool) -> Result<Vec<String>> {
        Ok(self.events(about)?.into_iter().map(|event| event.line).collect())
    }

    fn with<T>(&self, ask: impl FnOnce(&mut Agent) -> Result<T>) -> Result<T> {
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let agent = slot.as_mut().context("no agent runs")?;
        agent.process.ensure_running()?;
        ask(agent)
    }
}
