use super::*;
use crate::calls::Calls;
use crate::csi::Request;
use crate::ids::Process;
use crate::input::facts;
use crate::input::observation::VolumeFound;

const PATH: &str = "/k/pods/uid/volumes/kubernetes.io~csi/pv/mount";

/// With one mount that a look has found well.
fn published() -> (Volumes, Operation) {
    let mut volumes = Volumes::new(&Settings::new("n".into(), Duration::from_secs(30), false));
    let request = Request { volume_id: "v".into(), path: PATH.into(), ..Request::default() }.into();
    let (driver, operation, caller) = ("d".into(), OperationKind::Publish, Process::default());
    let publish = Calls::default().presume(VolumeFound { driver, operation, request, caller });
    volumes.handle_success(publish.clone());
    let facts = Facts { for_caller: Some(vec![facts::Mount::default()]), ..Facts::default() };
    assert!(!volumes.examined(publish.id, Some((&facts, None)), None));
    assert_eq!(volumes.watch(publish.id, &facts, true, false), Some(publish.use_key()));
    (volumes, publish)
}

/// Whether a look is asked for at the next deadline.
fn is_due_next(volumes: &mut Volumes, is_busy: bool) -> bool {
    volumes.changes.clear();
    volumes.advance(volumes.next_deadline().expect("a deadline"));
    volumes.handle_deadline(|_| is_busy);
    volumes.changes.iter().any(|change| matches!(change, Change::Due(_)))
}

#[test]
fn a_healthy_mount_has_no_deadline_until_records_are_lost() {
    let (mut volumes, _) = published();
    assert_eq!(volumes.next_deadline(), None);
    volumes.handle_loss();
    assert!(!is_due_next(&mut volumes, false) && is_due_next(&mut volumes, false));
}

#[test]
fn a_mount_is_not_looked_at_while_its_unmount_runs_but_once_that_has_failed() {
    let (mut volumes, _) = published();
    volumes.handle_call(PATH, OperationKind::Unpublish);
    assert!(!is_due_next(&mut volumes, true) && is_due_next(&mut volumes, false));
}

#[test]
fn a_look_that_fails_takes_health_away_and_is_repeated_ever_later() {
    let (mut volumes, publish) = published();
    let mut waits = Vec::new();
    for _ in 0..3 {
        volumes.examined(publish.id, None, None);
        waits.push((volumes.next_deadline().unwrap() - volumes.now).as_millis());
        assert!(is_due_next(&mut volumes, false));
    }
    assert_eq!(waits, [500, 1000, 2000]);
    assert_eq!(volumes.mounts().at(PATH).unwrap().state, MountState::Verifying(3));
}

#[test]
fn what_is_known_of_a_volume_goes_with_its_last_path() {
    let (mut volumes, publish) = published();
    volumes.remove(publish.id);
    assert!(volumes.health().get(&publish.use_key()).is_none());
}
