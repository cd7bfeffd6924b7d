//! What each driver's successful calls have used on this node, and the node's standing state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::input::step::{Effect, Step};
use crate::input::survey::{DriverReport, FILESYSTEMS, MODULES, Need, PROGRAMS, SERVICES, Survey};
use crate::time::Moment;

const MAX_DRIVERS: usize = 128;
const MAX_GIVEN_UP: usize = 32;
const KEEP_GIVEN_UP: Duration = Duration::from_hours(6);

#[derive(Default)]
struct Record {
    used: BTreeSet<Need>,
    last_worked: u64,
    given_up: VecDeque<(String, Moment)>,
}

#[derive(Default)]
pub struct Usage {
    survey: Option<Survey>,
    drivers: BTreeMap<String, Record>,
}

/// Only those that a survey can look for.
pub fn needs_of(step: &Step, is_in_image: bool) -> Vec<Need> {
    if let Some(syscall) = step.syscall() {
        let fs_type = syscall.fstype.split('.').next().filter(|name| FILESYSTEMS.contains(name));
        let mounted = fs_type.filter(|_| syscall.effect != Effect::Bind);
        return Vec::from_iter(mounted.map(|name| Need::Filesystem(name.to_owned())));
    }
    let name = step.name();
    let has = |word: &str| {
        word.is_empty() || step.action.args().iter().any(|arg| arg.rsplit('=').next() == Some(word))
    };
    let place = if is_in_image { Need::Program } else { Need::NodeProgram };
    let modules = MODULES.iter().filter(|(_, program, word)| *program == name && has(word));
    let services = SERVICES.iter().filter(|(_, program)| *program == name);
    let mut needs = Vec::from_iter(PROGRAMS.contains(&name).then(|| place(name.to_owned())));
    needs.extend(modules.map(|(module, ..)| Need::Module((*module).to_owned())));
    needs.extend(services.map(|(service, _)| Need::Service((*service).to_owned())));
    needs
}

impl Usage {
    pub fn survey(&self) -> Option<&Survey> {
        self.survey.as_ref()
    }

    pub fn handle_survey(&mut self, survey: Survey) {
        self.survey = Some(survey);
    }

    fn record(&mut self, driver: &str) -> Option<&mut Record> {
        let has_room = self.drivers.len() < MAX_DRIVERS || self.drivers.contains_key(driver);
        has_room.then(|| self.drivers.entry(driver.to_owned()).or_default())
    }

    pub fn handle_use(&mut self, driver: &str, needs: Vec<Need>) {
        self.record(driver)
            .into_iter()
            .for_each(|record| record.used.extend(needs.iter().cloned()));
    }

    /// `at` is in seconds since 1970.
    pub fn handle_success(&mut self, driver: &str, volume: &str, at: u64) {
        if let Some(record) = self.record(driver) {
            record.last_worked = at;
            record.given_up.retain(|(other, _)| other != volume);
        }
    }

    pub fn handle_given_up(&mut self, driver: &str, volume: &str, now: Moment) {
        if let Some(Record { given_up, .. }) = self.record(driver) {
            given_up.retain(|(other, _)| other != volume);
            given_up.push_back((volume.to_owned(), now));
            given_up.drain(..given_up.len().saturating_sub(MAX_GIVEN_UP));
        }
    }

    /// Without its pod.
    pub fn of_driver(&self, driver: &str, now: Moment) -> DriverReport {
        let plugin =
            self.survey().and_then(|survey| survey.plugins.get(driver)).cloned().map(Box::new);
        let Some(Record { used, last_worked, given_up }) = self.drivers.get(driver) else {
            return DriverReport { plugin, ..DriverReport::default() };
        };
        let recent = given_up.iter().filter(|(_, at)| now - *at < KEEP_GIVEN_UP);
        let given_up = recent.map(|(volume, _)| volume.clone()).collect();
        DriverReport {
            plugin,
            used: used.clone(),
            last_worked: *last_worked,
            given_up,
            ..DriverReport::default()
        }
    }
}
