//! `explain` away from the node: from a [`Question`] and a [`View`] of the cluster to the answer.

mod changes;
pub mod context;
pub mod fleet;
pub mod name;
pub mod objects;
pub mod open;
mod overview;
mod reach;
pub mod slice;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::fleet::Fleet;
use self::name::Name;
use self::objects::Objects;
use self::slice::Slice;
use self::verdict::Judge;
use crate::api;
use crate::cause::{Cause, Kind};
use crate::health::review;
use crate::incidents::history::{answers_to, select};
use crate::incidents::search;
use crate::input::cluster::LogLine;
use crate::time::unix_seconds;
use crate::words::Text;

/// The most pods of one claim that get a verdict.
pub const MAX_PODS: usize = 50;
const STEPS_ARE_GONE: &str = "The steps are no longer in the agent's log. It writes them again \
    within about 7 minutes if the call keeps failing.";

#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    pub name: Name,
    pub all_namespaces: bool,
    pub node: Option<String>,
    /// In the events' own format, or empty.
    pub since: String,
    pub for_bundle: bool,
}

/// What has been fetched for one question.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct View {
    /// When, in the events' format.
    pub time: String,
    pub objects: Objects,
    /// The latest of each incident and operation, from the index and the logs.
    pub lines: Vec<api::Event>,
    /// The nodes whose agents are ready and have been read.
    pub heard: BTreeSet<String>,
    /// By UID, for those that [`warnings_wanted`] names.
    pub warnings: BTreeMap<String, Warning>,
    pub slice: Slice,
    /// Of the first [`missed_plugin`], if it has crashed.
    pub last_words: Vec<LogLine>,
    pub fleet: Fleet,
    /// What could not be read, or may be out of date.
    pub caveats: BTreeSet<String>,
}

/// The last one that Kubernetes posted on an object.
#[derive(Clone, Serialize, Deserialize)]
pub struct Warning {
    pub age: Duration,
    pub reason: String,
    pub message: Text,
}

impl Question {
    /// Whether the line is about these objects or, if there are none, has the name that was asked.
    pub fn wants(&self, objects: &Objects, event: &api::Event) -> bool {
        let is_on_node = |node: &String| event.node.is_empty() || event.node == *node;
        let is_for_claim = |names: &api::Volume| {
            objects.claims.iter().any(|claim| claim.pv.is_empty() && names.id.ends_with(&claim.uid))
        };
        let is_about_it = match objects.is_empty() {
            true => answers_to(event, &self.name.spellings()) && self.name.allows(event),
            false => objects.concerns(event) || event.volume.as_ref().is_some_and(is_for_claim),
        };
        is_about_it && self.node.as_ref().is_none_or(is_on_node)
    }

    /// The events that the first spelling which has any asks for.
    pub fn select(&self, events: &[api::Event]) -> api::Explanation {
        let allowed = || events.iter().filter(|event| self.name.allows(event)).cloned().collect();
        let incidents: Vec<_> = events.iter().filter(|it| !it.incident.is_empty()).collect();
        let answers = self.name.spellings().into_iter().map(|name| {
            let mut answer = select(&name, allowed());
            self.name.drop_namesakes(&mut answer.events);
            api::Explanation { events: review(answer.events, &incidents), ..answer }
        });
        answers.min_by_key(|it| it.events.is_empty() && !it.ambiguous).unwrap_or_default()
    }
}

/// The namespace and UID of each object whose last Warning the answer would quote.
pub fn warnings_wanted(view: &View, question: &Question) -> BTreeSet<(String, String)> {
    let mut judge = Judge::new(view, question);
    judge.verdicts();
    judge.quoted
}

/// The node and the driver of an open incident whose remedy is to read the missing plugin's log.
pub fn missed_plugin(event: &api::Event) -> Option<(&str, &str)> {
    let is_missed = event.cause.parse() == Ok(Cause::DriverNotRegistered);
    let has_log = event.remedy.iter().any(|step| step.command.contains(" logs "));
    (is_missed && has_log && Kind::is_open(&event.kind))
        .then_some((&event.node, &event.volume.as_ref()?.driver))
}

pub fn explain(view: &View, question: &Question) -> api::Explanation {
    let View { objects, lines, .. } = view;
    let (mut found, mut caveats) = (question.select(lines), view.caveats.clone());
    let mut past = std::mem::take(&mut found.events);
    // A note that a mount was well says nothing of now, without a pod to check it against.
    let is_note = |event: &api::Event| event.operation == "use";
    if objects.is_empty() {
        found.events = past.extract_if(.., |event| !event.incident.is_empty()).collect();
        past.retain(|event| !is_note(event));
    } else {
        let mut judge = Judge::new(view, question);
        found = api::Explanation { events: judge.verdicts(), ..Default::default() };
        caveats.extend(judge.caveats);
        let is_of_now = |kind: &str| Kind::is_open(kind) || kind == Kind::Unknown.to_string();
        past.retain(|event| !is_of_now(&event.kind) && !is_note(event));
        for event in lines.iter().filter(|event| event.kind == Kind::Format.to_string()) {
            if objects.concerns(event) && !past.contains(event) {
                past.push(event.clone());
            }
        }
    }
    if !question.since.is_empty() || question.for_bundle || found.events.is_empty() {
        let is_within = |event: &api::Event| search::is_within(event, &question.since);
        found.events.retain(|event| event.incident.is_empty() || is_within(event));
        past.retain(is_within);
        search::add_past(&mut found.events, past);
    }
    let has_lost_steps = |event: &api::Event| {
        let is_from_index = event.call.as_ref().is_some_and(|call| call.seconds.is_none());
        let is_heard = view.heard.contains(&event.node);
        objects.other.is_none()
            && is_from_index
            && is_heard
            && event.steps.is_empty()
            && Kind::is_open(&event.kind)
    };
    if found.events.iter().any(has_lost_steps) {
        caveats.insert(STEPS_ARE_GONE.to_owned());
    }
    if question.for_bundle {
        found.neighbours = lines.iter().filter_map(|event| event.volume.clone()).collect();
    }
    context::arrange(&mut found.events);
    if let Some(event) = found.events.iter_mut().find(|event| missed_plugin(event).is_some()) {
        event.steps.extend(view.last_words.iter().map(slice::step));
    }
    if !question.for_bundle {
        for event in &mut found.events {
            context::note_recovery(event, &view.fleet, &view.slice);
        }
        context::add(
            &mut found.events,
            &view.fleet,
            lines,
            unix_seconds(&view.time).unwrap_or_default(),
        );
    }
    found.caveats = caveats.into_iter().collect();
    found
}
