use super::*;
use crate::cause::Finding;

const MINUTE: Duration = Duration::from_mins(1);

fn key(volume: &str) -> Key {
    let (driver, workload) = ("d".to_owned(), String::new());
    Key { driver, volume: volume.to_owned(), operation: OperationKind::Stage, workload }
}

fn at(minutes: u32) -> Moment {
    Moment::default() + MINUTE * minutes
}

fn holds(incidents: &Incidents, now: Moment) -> Condition {
    let diagnosis = Diagnosis::new(
        Cause::DeviceMissing,
        Kind::Failed,
        Finding::new("Gone.", crate::remedy::inspect("Look.")),
    );
    let event = incidents.event(now, api::Volume::default(), &diagnosis);
    Report::new(diagnosis, event, now.into(), Origin::Call).into()
}

fn unseen_for(minutes: u32) -> Condition {
    Condition::NotKnown { why: "nothing has been tried since", patience: Some(MINUTE * minutes) }
}

/// The kind or reason of each line written since the last call.
fn lines(incidents: &mut Incidents) -> Vec<String> {
    let of_line = |output| match output {
        Output::Event { event, .. } if event.reason.is_empty() => Some(event.kind),
        Output::Event { event, .. } => Some(event.reason),
        _ => None,
    };
    incidents.outputs().into_iter().filter_map(of_line).collect()
}

fn opened() -> Incidents {
    let mut incidents = Incidents::new("a".into());
    incidents.keep_journal();
    incidents.sync(&key("v"), holds(&incidents, at(0)), at(0));
    assert_eq!(lines(&mut incidents), ["failed"]);
    incidents
}

#[test]
fn what_is_not_known_stays_open_and_says_since_when() {
    let mut incidents = opened();
    incidents.sync(&key("v"), Condition::not_known("no check has succeeded"), at(600));
    assert!(lines(&mut incidents).is_empty());
    let summary = &incidents.shown(at(600)).0[0].summary;
    assert_eq!(summary, "Gone. This has not been seen for 10 h 0 min: no check has succeeded.");
}

#[test]
fn one_that_has_stopped_paging_is_shown_as_failed_until_evidence_ends_it() {
    let mut incidents = opened();
    incidents.sync(&key("v"), unseen_for(10), at(9));
    assert!(lines(&mut incidents).is_empty());
    incidents.sync(&key("v"), unseen_for(10), at(10));
    assert_eq!(lines(&mut incidents), ["no_retry"]);
    let (unresolved, past) = incidents.shown(at(11));
    assert_eq!((incidents.all().count(), &*unresolved[0].kind, past.len()), (0, "failed", 0));
    incidents.sync(&key("v"), Condition::succeeded_in(None, 1), at(12));
    assert_eq!(lines(&mut incidents), ["succeeded"]);
    assert!(incidents.shown(at(12)).0.is_empty());
}

#[test]
fn a_lapsed_one_outlasts_a_restart_without_paging_again() {
    let mut incidents = opened();
    incidents.sync(&key("v"), unseen_for(10), at(10));
    let mut next = Incidents::new("a".into());
    next.restore(&incidents.take_unsaved()[0], at(20));
    assert!(lines(&mut next).is_empty());
    assert_eq!((next.all().count(), next.shown(at(20)).0.len()), (0, 1));
}

#[test]
fn lapsed_ones_are_bounded() {
    let mut incidents = opened();
    for volume in (0..MAX_LAPSED * 2).map(|number| key(&number.to_string())) {
        incidents.sync(&volume, holds(&incidents, at(0)), at(0));
        incidents.sync(&volume, unseen_for(0), at(0));
    }
    assert_eq!(incidents.unresolved().count(), MAX_LAPSED + 1);
}

#[test]
fn a_restored_one_keeps_its_id_on_a_renamed_node() {
    let saved = opened().take_unsaved().remove(0);
    let mut renamed = Incidents::new("b".into());
    assert_ne!(renamed.id(&key("v")), saved.event.incident);
    renamed.restore(&saved, at(1));
    renamed.sync(&key("v"), holds(&renamed, at(2)), at(2));
    assert_eq!(renamed.list(at(2)).0[0].incident, saved.event.incident);
}

#[test]
fn in_a_snapshot_no_namespace_waits_behind_anothers_older_incidents() {
    let mut incidents = Incidents::new("a".into());
    for (minute, namespace) in (0..).zip(["flood", "flood", "flood", "shop"]) {
        let (key, now) = (key(&minute.to_string()), at(minute));
        incidents.sync(&key, holds(&incidents, now), now);
        incidents.complete_names(&key, |names| names.namespace = namespace.into());
    }
    let lines = incidents.for_snapshot(at(9)).into_iter();
    let namespaces: Vec<_> = lines.map(|line| line.volume.unwrap().namespace).collect();
    assert_eq!(namespaces, ["flood", "shop", "flood", "flood"]);
}
