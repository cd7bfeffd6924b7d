//! Makes an answer's events fit to be read now: in the order in which they matter, with their reach and what came before.

use std::sync::LazyLock;
use std::time::Duration;

use regex::{Captures, Regex};

use super::changes;
use super::fleet::{Fleet, is_failure};
use super::objects::blocks_start;
use super::reach::Spread;
use super::slice::Slice;
use crate::api;
use crate::cause::Kind;
use crate::causes::about;
use crate::health::is_about;
use crate::input::cluster::ClusterView;
use crate::time::{format_duration, unix_seconds};

/// A start that took this many seconds is worth a look at all nodes, for what is usual.
const SLOW_START: f64 = 5.0;
/// Each takes a pass over all nodes.
const MAX_WITH_REACH: usize = 64;

pub fn endangers_data(event: &api::Event) -> bool {
    event.cause.parse().is_ok_and(|cause| about(cause).endangers_data)
}

pub fn is_slow_start(event: &api::Event) -> bool {
    event.operation == "start"
        && event.steps.iter().map(api::Step::seconds).sum::<f64>() >= SLOW_START
}

/// Whether [`add`] has anything to say of them.
pub fn is_wanted(events: &[api::Event]) -> bool {
    events.iter().any(|event| Kind::is_open(&event.kind) || is_slow_start(event))
}

/// What keeps a workload from starting comes first, then data at risk. What is not open stays in its order.
pub fn arrange(events: &mut [api::Event]) {
    let rank = |event: &api::Event| match event.kind.parse() {
        Ok(Kind::Overview) => 0,
        Ok(Kind::Failed | Kind::Stalled) if event.cause == "node_lost" => 1,
        Ok(Kind::Failed | Kind::Stalled)
            if blocks_start(event)
                || ["bind", "provision", "attach"].contains(&&*event.operation) =>
        {
            2
        }
        Ok(Kind::Failed | Kind::Stalled)
            if event.operation == "publish"
                && event.call.as_ref().is_some_and(|call| call.code != "OK") =>
        {
            2
        }
        Ok(Kind::Failed | Kind::Stalled | Kind::Warning) if endangers_data(event) => 3,
        Ok(Kind::Failed | Kind::Stalled) => 4,
        Ok(Kind::Warning) => 5,
        _ => 6,
    };
    events.sort_by_key(rank);
}

/// A wait's summary says how long it had lasted when its line was written. `now` is in seconds since 1970.
pub fn bring_up_to_date(event: &mut api::Event, now: u64) {
    static AGE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(waited|after|for) (\d+ h \d+ min|\d+ min \d+ s|[\d.]+ s)\b")
            .expect("it is tested")
    });
    let Some((since, written)) = unix_seconds(&event.since).zip(unix_seconds(&event.time)) else {
        return;
    };
    if !Kind::is_open(&event.kind)
        || event.call.is_some()
        || event.operation == "use"
        || now <= written
    {
        return;
    }
    let renew = |found: &Captures| {
        let said = humantime::parse_duration(&found[2]).unwrap_or_default().as_secs();
        match said.abs_diff(written.saturating_sub(since)) <= if said < 3600 { 2 } else { 60 } {
            true => format!(
                "{} {}",
                &found[1],
                format_duration(Duration::from_secs(now.saturating_sub(since)))
            ),
            false => found[0].to_owned(),
        }
    };
    event.summary = AGE.replace_all(&event.summary, renew).into_owned();
}

pub fn reach(fleet: &Fleet, event: &api::Event, now: u64) -> Option<String> {
    Spread::of(fleet, event).filter(|_| is_failure(&event.kind))?.reach(now)
}

/// An agent learns that a wait's obstacle has gone only when it asks again, or kubelet calls.
pub(super) fn note_recovery(event: &mut api::Event, fleet: &Fleet, slice: &Slice) {
    let Some(names) = event.volume.as_ref().filter(|_| Kind::is_open(&event.kind)) else { return };
    let is_attached = |row: &ClusterView| match row {
        ClusterView::Attachment { pv, attachment: Some(it), .. } => {
            (pv, &it.node, it.requested, it.deleted) == (&names.pv, &event.node, None, None)
        }
        _ => false,
    };
    let news = if event.cause == "driver_not_registered"
        && fleet.driver_on(&event.node, &names.driver).is_some_and(|it| it.is_registered)
    {
        "The driver is registered now"
    } else if event.phase == "attach" && slice.rows.iter().any(is_attached) {
        "The volume is attached now"
    } else {
        return;
    };
    event.summary = format!(
        "{news}, and kubelet tries again within about two minutes. Before that: {}",
        event.summary
    );
    (event.advice, event.remedy) = Default::default();
}

/// `past` has what the logs say of these volumes.
pub fn add(events: &mut [api::Event], fleet: &Fleet, past: &[api::Event], now: u64) {
    events
        .iter_mut()
        .filter(|event| event.operation == "start")
        .for_each(|start| fleet.add_usual(start));
    for event in events.iter_mut().filter(|event| Kind::is_open(&event.kind)).take(MAX_WITH_REACH) {
        let names = event.volume.clone().unwrap_or_default();
        let mut changes = Vec::new();
        if let Some(member) = fleet.nodes.get(&event.node) {
            changes = changes::before(
                member,
                Some(&names.driver),
                unix_seconds(&event.since).unwrap_or(now),
            );
        }
        let has_worked = |line: &&api::Event| {
            line.kind == Kind::Healthy.to_string()
                && line.operation == "use"
                && is_about(&names, line)
        };
        if let Some(last) = past.iter().filter(has_worked).max_by_key(|line| &line.time) {
            changes.push(api::Change {
                time: last.time.clone(),
                summary: format!("This volume last passed its checks, on {}.", last.node),
            });
            changes.sort_by(|a, b| a.time.cmp(&b.time));
        }
        let differences = Spread::of(fleet, event)
            .filter(|_| is_failure(&event.kind))
            .map(|spread| spread.differences());
        changes.extend(
            differences
                .into_iter()
                .flatten()
                .map(|summary| api::Change { time: String::new(), summary }),
        );
        (event.reach, event.changes) = (reach(fleet, event, now).unwrap_or_default(), changes);
    }
}
