use super::*;
use crate::csi::Request;
use crate::input::observation::CallBegan;
use crate::words::Text;

const PLUGIN: PluginId = PluginId(1);
const STALL_AFTER: Duration = Duration::from_secs(30);

fn with_plugin() -> Calls {
    let mut calls = Calls::new(STALL_AFTER);
    calls.handle_plugin_found(PLUGIN, "/k/plugins/d/csi.sock".into());
    calls
}

fn begin(calls: &mut Calls, id: u64, method: Method) {
    let request =
        Request { volume_id: "v".into(), path: "/k/v".into(), ..Request::default() }.into();
    let (call, caller) = (CallId(id), Process::default());
    calls.handle_call_began(
        calls.now,
        CallBegan { call, plugin: PLUGIN, method, caller, request, inferred: false },
    );
}

fn end(calls: &mut Calls, id: u64, outcome: Outcome) {
    calls.handle_call_ended(calls.now, CallEnded::new(CallId(id), outcome));
}

fn reply(code: Code) -> Outcome {
    Outcome::Replied { code, message: Text::default() }
}

fn changes(calls: &mut Calls) -> Vec<&'static str> {
    let name = |change| match change {
        Change::Succeeded(_) => Some("succeeded"),
        Change::Due(_, Purpose::Progress, _) => Some("hangs"),
        Change::Due(_, Purpose::Result, _) => Some("ended"),
        Change::TurnedAway(_) => Some("turned away"),
        Change::GivenUp(_) => Some("given up"),
        Change::StatisticsHang(_) => Some("statistics hang"),
        _ => None,
    };
    std::iter::from_fn(|| calls.next_change()).filter_map(name).collect()
}

fn reach_deadline(calls: &mut Calls) {
    calls.advance(calls.next_deadline().expect("a deadline"));
    calls.handle_deadline();
}

#[test]
fn a_call_is_due_at_the_threshold_and_its_retry_joins_it() {
    let mut calls = with_plugin();
    begin(&mut calls, 1, Method::NodeStageVolume);
    assert_eq!(calls.next_deadline(), Some(Moment::default() + STALL_AFTER));
    reach_deadline(&mut calls);
    begin(&mut calls, 2, Method::NodeStageVolume);
    end(&mut calls, 2, reply(Code::ABORTED));
    end(&mut calls, 1, reply(Code::OK));
    assert_eq!(changes(&mut calls), ["hangs", "turned away", "succeeded", "ended"]);
    assert_eq!(calls.operations().all().count(), 1);
}

#[test]
fn an_operation_that_nobody_retries_is_given_up() {
    let mut calls = with_plugin();
    begin(&mut calls, 1, Method::NodeStageVolume);
    end(&mut calls, 1, Outcome::Abandoned { past_deadline: true });
    for (minutes, expected) in [(9, "hangs"), (10, "given up")] {
        calls.advance(Moment::default() + Duration::from_mins(minutes));
        calls.sweep();
        assert_eq!(changes(&mut calls), [expected]);
    }
    assert!(!calls.has_something_to_sweep());
}

#[test]
fn a_plugins_last_reply_is_still_examined_when_its_socket_has_gone() {
    let mut calls = with_plugin();
    begin(&mut calls, 1, Method::NodeUnstageVolume);
    end(&mut calls, 1, reply(Code::OK));
    begin(&mut calls, 2, Method::NodeStageVolume);
    calls.handle_plugin_removed(PLUGIN);
    let left: Vec<_> =
        calls.operations().all().map(|operation| (operation.kind, operation.driver())).collect();
    assert_eq!(left, [(OperationKind::Unstage, "d")]);
}

#[test]
fn a_statistics_call_hangs_only_if_its_reply_cannot_have_been_lost() {
    for (has_loss, expected) in [(false, &["statistics hang"][..]), (true, &[])] {
        let mut calls = with_plugin();
        begin(&mut calls, 1, Method::NodeGetVolumeStats);
        if has_loss {
            calls.handle_loss();
        }
        reach_deadline(&mut calls);
        assert_eq!(changes(&mut calls), expected);
    }
}
