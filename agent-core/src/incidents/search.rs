//! Finds what a name needs among any number of events, in any order, in bounded memory.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;

use crate::api;
use crate::cause::Kind;
use crate::csi::OperationKind;
use crate::incidents::history::{answers_to, volume_name};
use crate::incidents::{IT_WAS, Reason};
use crate::time::format_date;

/// For the events that have the name, and for all others.
const MAX_BYTES: [usize; 2] = [12 << 20, 4 << 20];
/// What a slot's keys cost, roughly.
const SLOT_BYTES: usize = 384;

/// What tells the later of two lines of one incident or operation.
#[derive(Clone, Default, PartialEq)]
pub struct Order {
    sequence: u64,
    time: String,
    since: String,
    is_resolved: bool,
    bytes: usize,
}

impl Order {
    pub fn of(event: &api::Event) -> Self {
        Self {
            sequence: event.sequence,
            time: event.time.clone(),
            since: event.since.clone(),
            is_resolved: event.kind == Kind::Resolved.to_string(),
            bytes: event.encoded_len(),
        }
    }

    /// Of two copies of one line, the fuller counts as the later.
    pub fn follows(&self, other: &Self) -> bool {
        if self.sequence > 0 && other.sequence > 0 {
            return (self.sequence, self.bytes) >= (other.sequence, other.bytes);
        }
        // A line that is dated before its incident began was written after the clock was set back.
        let is_same_occurrence = self.since == other.since;
        let rank = |line: &Self| {
            let follows_step = is_same_occurrence && line.time < line.since;
            (follows_step, line.time.clone(), line.since.clone(), line.is_resolved, line.bytes)
        };
        rank(self) >= rank(other)
    }
}

/// The lines of one incident, or of one operation of one workload.
#[derive(Default)]
struct Slot {
    latest: (Order, Vec<u8>),
    /// The latest that is not a bare `resolved` line or an Event's copy, and so has the evidence.
    fullest: (Order, Vec<u8>),
    /// The cause in that line, and whether it has a call or a step.
    fullest_shows: (String, bool),
}

impl Slot {
    fn bytes(&self) -> usize {
        SLOT_BYTES + self.latest.1.len() + self.fullest.1.len()
    }

    fn event(&self) -> Option<api::Event> {
        let mut event = api::Event::decode(&*self.latest.1).ok()?;
        let full = api::Event::decode(&*self.fullest.1).ok();
        let is_about_it = |full: &api::Event| {
            self.fullest.0 != self.latest.0
                && full.since == event.since
                && full.cause == event.cause
        };
        let Some(full) = full.filter(|full| !full.kind.is_empty()).filter(is_about_it) else {
            return Some(event);
        };
        if event.kind == Kind::Resolved.to_string() && full.kind != event.kind {
            // The summary can have changed since that line, and then no longer fits its advice.
            let end = event.summary.split(IT_WAS).next().unwrap_or_default();
            event.summary = format!("{end}{IT_WAS}{}", full.summary);
            (event.advice, event.remedy) = (full.advice, full.remedy);
        }
        if has_lapsed(&event) && Kind::is_open(&full.kind) {
            event.kind = full.kind;
        }
        Some(api::Event {
            call: full.call,
            steps: full.steps,
            steps_omitted: full.steps_omitted,
            ..event
        })
    }
}

/// It stopped paging, and was not seen to end.
fn has_lapsed(event: &api::Event) -> bool {
    event.reason == Reason::NoRetry.to_string()
}

fn is_format(event: &api::Event) -> bool {
    event.operation == OperationKind::Format.as_ref()
}

/// Shows an incident that has lapsed as the failure that it last was, unless its volume has worked since.
fn reopen_lapsed(events: &mut [api::Event]) {
    let volume = |event: &api::Event| event.volume.as_ref().map(volume_name);
    let mut last_well = BTreeMap::new();
    for event in events.iter().filter(|event| event.kind == Kind::Healthy.to_string()) {
        let time: &mut String = last_well.entry(volume(event)).or_default();
        *time = event.time.clone().max(std::mem::take(time));
    }
    for event in events.iter_mut().filter(|event| has_lapsed(event)) {
        // A check of the mount says nothing of what a format has destroyed.
        if !is_format(event)
            && last_well.get(&volume(event)) > Some(&event.time)
            && event.operation != "use"
        {
            event.kind = Kind::Resolved.to_string();
            continue;
        }
        if !Kind::is_open(&event.kind) {
            event.kind = if is_format(event) { Kind::Warning } else { Kind::Failed }.to_string();
        }
        let last = event.summary.split_once(IT_WAS).map_or(&*event.summary, |(_, last)| last);
        let doubt = if is_format(event) {
            ""
        } else {
            " It has not been seen since, and nothing has shown it to be over."
        };
        (event.summary, event.reason) = (format!("{last}{doubt}"), String::new());
    }
}

/// The record of a format's beginning matters only if there is none of its end.
fn drop_finished_formats(events: &mut Vec<api::Event>) {
    let device = |event: &api::Event| {
        let step = event.steps.first().filter(|_| event.kind == Kind::Format.to_string())?;
        Some(((event.node.clone(), step.args.last().cloned()), step.running))
    };
    let mut finished = BTreeMap::new();
    for event in events.iter() {
        if let Some((device, false)) = device(event) {
            let since: &mut String = finished.entry(device).or_default();
            *since = event.since.clone().max(std::mem::take(since));
        }
    }
    events.retain(|event| !matches!(device(event), Some((device, true)) if finished.get(&device) >= Some(&event.since)));
}

/// Slots, of which those with the oldest lines give way.
#[derive(Default)]
struct Shelf {
    slots: BTreeMap<String, Slot>,
    by_time: BTreeSet<(String, String)>,
    bytes: usize,
}

impl Shelf {
    fn take(&mut self, key: &str) -> Option<Slot> {
        let slot = self.slots.remove(key)?;
        self.by_time.remove(&(slot.latest.0.time.clone(), key.to_owned()));
        self.bytes -= slot.bytes();
        Some(slot)
    }

    /// Returns whether another had to go.
    fn put(&mut self, key: String, slot: Slot, limit: usize) -> bool {
        self.bytes += slot.bytes();
        self.by_time.insert((slot.latest.0.time.clone(), key.clone()));
        self.slots.insert(key, slot);
        let is_full = self.bytes > limit;
        while self.bytes > limit
            && let Some((_, oldest)) = self.by_time.first().cloned()
        {
            self.take(&oldest);
        }
        is_full
    }
}

#[derive(Default)]
pub struct Search {
    names: Vec<String>,
    /// The volumes of the events that have one of the names. Their other events are wanted too.
    volumes: BTreeSet<String>,
    shelves: [Shelf; 2],
    /// Some of the events that have the name were dropped, the oldest first.
    pub has_overflowed: bool,
}

fn slot_of(event: &api::Event, volume: &api::Volume) -> String {
    if !event.incident.is_empty() {
        return event.incident.clone();
    }
    // Each format counts, where only the last stage or publish does.
    let each = if event.kind == Kind::Format.to_string() { &*event.time } else { "" };
    let state = if event.steps.iter().any(|step| step.running) { "running" } else { "" };
    let parts = [
        &event.node,
        &volume_name(volume),
        &event.operation,
        &volume.pod_uid,
        &volume.allocation,
        each,
        state,
    ];
    parts.join(" ")
}

impl Search {
    /// With no name, every event is wanted.
    pub fn new(names: impl IntoIterator<Item = String>) -> Self {
        Self { names: names.into_iter().collect(), ..Self::default() }
    }

    pub fn add(&mut self, event: &api::Event) {
        const MAX_VOLUMES: usize = 4096;
        let blank = api::Volume::default();
        let volume = event.volume.as_ref().unwrap_or(&blank);
        let is_named = self.names.is_empty() || answers_to(event, &self.names);
        if is_named && self.volumes.len() < MAX_VOLUMES {
            self.volumes.insert(volume_name(volume));
        }
        let key = slot_of(event, volume);
        let wanted = self.shelves[0].take(&key);
        let is_wanted = is_named || wanted.is_some() || self.volumes.contains(&volume_name(volume));
        let mut slot = wanted.or_else(|| self.shelves[1].take(&key)).unwrap_or_default();

        let order = Order::of(event);
        if order.follows(&slot.latest.0) {
            slot.latest = (order.clone(), event.encode_to_vec());
        }
        let has_evidence = !event.steps.is_empty()
            || (!order.is_resolved
                && event.call.as_ref().is_none_or(|call| call.seconds.is_some()));
        // An Event's copy of an incident that has no call differs only by its lack of steps.
        let shows_work = !event.steps.is_empty() || event.call.is_some();
        let is_same = slot.fullest.0.since == event.since && slot.fullest_shows.0 == event.cause;
        let is_fuller = match is_same && shows_work != slot.fullest_shows.1 {
            true => shows_work,
            false => order.follows(&slot.fullest.0),
        };
        if has_evidence && !event.incident.is_empty() && is_fuller {
            slot.fullest = (order, event.encode_to_vec());
            slot.fullest_shows = (event.cause.clone(), shows_work);
        }
        let shelf = usize::from(!is_wanted);
        self.has_overflowed |= self.shelves[shelf].put(key, slot, MAX_BYTES[shelf]) && is_wanted;
    }

    /// The latest of each incident and operation: the open incidents, and then all else by time.
    pub fn events(&self) -> Vec<api::Event> {
        let [wanted, others] = &self.shelves;
        let is_related = |event: &api::Event| {
            event.volume.as_ref().is_some_and(|names| self.volumes.contains(&volume_name(names)))
        };
        // The others can only be candidates for a name, which needs no evidence.
        let others =
            others.slots.values().filter_map(Slot::event).map(|event| match is_related(&event) {
                true => event,
                false => api::Event { steps: Vec::new(), ..event },
            });
        let mut events: Vec<_> =
            wanted.slots.values().filter_map(Slot::event).chain(others).collect();
        reopen_lapsed(&mut events);
        drop_finished_formats(&mut events);
        sort(&mut events);
        events
    }
}

pub fn sort(events: &mut [api::Event]) {
    events.sort_by_cached_key(|event| {
        (!Kind::is_open(&event.kind), event.kind != Kind::Unknown.to_string(), event.time.clone())
    });
}

/// Whether it is open, or happened at or after `since`. Both times are in the events' own format.
pub fn is_within(event: &api::Event, since: &str) -> bool {
    Kind::is_open(&event.kind) || *event.time >= *since
}

/// Adds what a journal or a log says of the past to what is known of now.
pub fn add_past(events: &mut Vec<api::Event>, past: Vec<api::Event>) {
    let blank = api::Volume::default();
    let slot = |event: &api::Event| slot_of(event, event.volume.as_ref().unwrap_or(&blank));
    let volume = |event: &api::Event| event.volume.as_ref().map(volume_name);
    let known: BTreeSet<_> = events.iter().map(slot).collect();
    let is_in_doubt =
        |event: &&api::Event| Kind::is_open(&event.kind) || event.kind == Kind::Unknown.to_string();
    let in_doubt: BTreeSet<_> = events.iter().filter(is_in_doubt).map(volume).collect();
    for mut event in past.into_iter().filter(|past| !known.contains(&slot(past))) {
        if event.kind == Kind::Healthy.to_string() {
            // An earlier success says nothing of what is now wrong, and must not read as today's news.
            if in_doubt.contains(&volume(&event)) {
                continue;
            }
            event.summary = format!("{}: {}", format_date(&event.time), event.summary);
        }
        events.push(event);
    }
    events.sort_by_key(|event| {
        (!Kind::is_open(&event.kind), event.kind != Kind::Unknown.to_string())
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(incident: &str, kind: &str, second: u32) -> api::Event {
        let steps = if kind == "resolved" { Vec::new() } else { vec![api::Step::default()] };
        api::Event {
            incident: incident.into(),
            kind: kind.into(),
            time: format!("2027-01-01T00:00:{second:09}Z"),
            volume: Some(api::Volume { id: format!("of-{incident}"), ..Default::default() }),
            steps,
            ..Default::default()
        }
    }

    #[test]
    fn the_latest_line_counts_in_either_order_and_keeps_the_evidence() {
        let lines = [line("i", "failed", 1), line("i", "resolved", 2)];
        for order in [[0, 1], [1, 0]] {
            let mut search = Search::new(["i".to_owned()]);
            order.into_iter().for_each(|at| search.add(&lines[at]));
            let [event] = &search.events()[..] else { panic!("not one event") };
            assert_eq!((&*event.kind, event.steps.len()), ("resolved", 1));
        }
    }

    fn latest_kind(lines: &[api::Event; 2]) -> String {
        let [forwards, backwards] = [[0, 1], [1, 0]].map(|order| {
            let mut search = Search::new(["i".to_owned()]);
            order.into_iter().for_each(|at| search.add(&lines[at]));
            search.events().remove(0).kind
        });
        assert_eq!(forwards, backwards);
        forwards
    }

    #[test]
    fn the_sequence_decides_when_the_clock_was_set_back() {
        for [first, second] in [["failed", "resolved"], ["resolved", "failed"]] {
            let lines = [
                api::Event { sequence: 7, ..line("i", first, 50) },
                api::Event { sequence: 8, ..line("i", second, 10) },
            ];
            assert_eq!(latest_kind(&lines), second);
        }
    }

    #[test]
    fn without_a_sequence_an_end_that_is_dated_before_the_beginning_still_ends_it() {
        let since = line("i", "failed", 49).time;
        let lines = [line("i", "failed", 50), line("i", "resolved", 10)];
        let lines = lines.map(|line| api::Event { since: since.clone(), ..line });
        assert_eq!(latest_kind(&lines), "resolved");
    }

    #[test]
    fn a_later_copy_from_a_kubernetes_event_leaves_the_evidence() {
        let copy = api::Event { steps: Vec::new(), ..line("i", "failed", 2) };
        let lines = [line("i", "failed", 1), copy];
        for order in [[0, 1], [1, 0]] {
            let mut search = Search::new(["i".to_owned()]);
            order.into_iter().for_each(|at| search.add(&lines[at]));
            assert_eq!(search.events()[0].steps.len(), 1);
        }
    }

    #[test]
    fn a_flood_of_other_incidents_is_dropped_and_the_wanted_one_stays() {
        let mut search = Search::new(["i".to_owned()]);
        search.add(&line("i", "failed", 0));
        (1..20_000).for_each(|number| search.add(&line(&number.to_string(), "failed", number)));
        let events = search.events();
        assert!(events.len() < 12_000 && events[0].incident == "i" && !search.has_overflowed);
    }
}
