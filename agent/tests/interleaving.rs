//! However the calls of one plugin interleave, each event has its own steps and no other's.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use mountscope::api::Event;
use mountscope::correlate::{Engine, Output};
use mountscope::model::csi::{Code, Outcome, Request};
use mountscope::model::observation::{
    CallBegan, CallId, Observation, PluginId, Process, ProcessId, Settings, Stamped, StepBegan,
    StepEnded, StepId,
};
use mountscope::model::step::{Action, Effect, Ending, Syscall};
use mountscope::model::time::Moment;
use mountscope::redact::{Redactor, Text};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

const PLUGIN: PluginId = PluginId(1);
const KUBELET: Process = Process { id: ProcessId(10), pid: 10, mount_namespace: 1 };
const SERVER: Process = Process { id: ProcessId(20), pid: 20, mount_namespace: 2 };
const EINVAL: i32 = 22;

/// What ties the probe of a device to its call.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Link {
    DeviceInRequest,
    IdInDevice,
    DeviceInReply,
    /// Only the later mount, which names both the device and the path.
    Mount,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mounter {
    Helper,
    Plugin,
    /// The call fails after the probe.
    Nobody,
}

#[derive(Clone, Copy, Debug)]
struct Script {
    link: Link,
    mounter: Mounter,
}

/// Step ids rise with time, so they are given out only when the moves are in their order.
enum Move {
    Other(Observation),
    Begin(Action),
    End(Ending, String),
}

fn text(text: &str) -> Text {
    Redactor::default().field(text.as_bytes())
}

fn exec(program: &str, args: &[&str]) -> Move {
    Move::Begin(Action::Exec {
        program: text(program),
        args: args.iter().copied().map(text).collect(),
    })
}

impl Script {
    /// Numbers such as 1 and 11 make one volume's names the start of another's.
    fn volume(index: usize) -> String {
        format!("vol-{}", "1".repeat(index + 1))
    }

    fn device(self, index: usize) -> String {
        match self.link {
            Link::IdInDevice => format!("/dev/disk/by-id/virtio-{}", Self::volume(index)),
            _ => format!("/dev/nvme0n{}", "1".repeat(index + 1)),
        }
    }

    fn moves(self, index: usize) -> VecDeque<Move> {
        let (call, volume_id) = (CallId(index as u64 + 1), Self::volume(index));
        let path = format!("/var/lib/kubelet/plugins/kubernetes.io/csi/d/{index}/globalmount");
        let device = self.device(index);
        let clues = Vec::from_iter((self.link == Link::DeviceInRequest).then(|| text(&device)));
        let request = Request {
            volume_id,
            path: path.clone(),
            fs_type: text("ext4"),
            clues,
            ..Request::default()
        };
        let mut moves = VecDeque::from([
            Move::Other(Observation::CallBegan(CallBegan {
                call,
                plugin: PLUGIN,
                method: "NodeStageVolume".into(),
                caller: KUBELET,
                request: request.into(),
                inferred: false,
            })),
            exec("blkid", &["-p", &device]),
            Move::End(Ending::Exited(0), format!("DEVNAME={device}\nPTTYPE=gpt")),
        ]);
        let syscall = [
            Move::Begin(Action::Syscall(Syscall {
                name: "mount".into(),
                effect: Effect::Mount,
                source: text(&device),
                target: text(&path),
                fstype: text("ext4"),
                ..Syscall::default()
            })),
            Move::End(Ending::Errno(EINVAL), String::new()),
        ];
        match self.mounter {
            Mounter::Helper => {
                moves.push_back(exec("mount", &["-t", "ext4", &device, &path]));
                moves.extend(syscall);
                moves.push_back(Move::End(Ending::Exited(32), "wrong fs type".into()));
            }
            Mounter::Plugin => moves.extend(syscall),
            Mounter::Nobody => {}
        }
        let named = if self.link == Link::DeviceInReply { &device } else { "the disk" };
        let message = text(&format!("could not mount {named}"));
        let outcome = Outcome::Replied { code: Code::INTERNAL, message };
        let ended = Observation::CallEnded { call, outcome, method: None, inferred: false };
        moves.push_back(Move::Other(ended));
        moves
    }
}

/// An engine, and a node that answers its questions when told to.
struct Run {
    engine: Engine,
    now: Moment,
    last_step: u64,
    answers: VecDeque<Observation>,
    events: BTreeMap<String, Vec<Event>>,
}

impl Run {
    fn new() -> Self {
        let settings =
            Settings { node: "node".into(), stall_after: Duration::from_secs(30), minimal: false };
        let mut run = Self {
            engine: Engine::new(settings),
            now: Moment(0),
            last_step: 0,
            answers: VecDeque::new(),
            events: BTreeMap::new(),
        };
        run.observe(Observation::PluginFound { plugin: PLUGIN, socket: "/csi.sock".into() });
        run.observe(Observation::PluginNamed { plugin: PLUGIN, driver: Some("d".into()) });
        run.observe(Observation::PluginServing { plugin: PLUGIN, process: SERVER });
        run
    }

    fn observe(&mut self, what: Observation) {
        self.now = self.now + Duration::from_millis(5);
        self.engine.handle(Stamped { at: self.now, what });
        for output in self.engine.outputs() {
            match output {
                Output::Ask(subject, _) => {
                    self.answers
                        .push_back(Observation::Answered { subject, facts: Box::default() });
                }
                Output::Event(report) => {
                    let volume = report.event.volume.clone().unwrap_or_default().id;
                    self.events.entry(volume).or_default().push(report.event);
                }
                _ => {}
            }
        }
    }

    /// `open` is the call's steps that have not ended, outermost first.
    fn make(&mut self, next: Move, open: &mut Vec<StepId>) {
        let what = match next {
            Move::Other(what) => what,
            Move::Begin(action) => {
                self.last_step += 1;
                let (step, parent) = (StepId(self.last_step), open.last().copied());
                open.push(step);
                let is_plugins = parent.is_none() && action.syscall().is_some();
                let pid = if is_plugins { SERVER.pid } else { 100 + open[0].0 as u32 };
                let process = Process { id: ProcessId(pid), pid, ..SERVER };
                let plugin = Some(SERVER.id);
                Observation::StepBegan(StepBegan { step, parent, process, plugin, action })
            }
            Move::End(ending, output) => Observation::StepEnded(StepEnded {
                output: text(&output),
                ..StepEnded::new(open.pop().unwrap(), ending)
            }),
        };
        self.observe(what);
    }

    /// Each turn picks the call that moves next, or the node, which answers one question.
    fn play(mut self, calls: Vec<VecDeque<Move>>, turns: &[Index]) -> BTreeMap<String, Vec<Event>> {
        let mut calls: Vec<_> = calls.into_iter().map(|moves| (moves, Vec::new())).collect();
        let mut turns = turns.iter();
        while !calls.is_empty() {
            let turn = turns.next().map_or(0, |turn| turn.index(calls.len() + 1));
            match calls.get_mut(turn) {
                Some((moves, open)) => self.make(moves.pop_front().unwrap(), open),
                None => {
                    self.answers.pop_front().into_iter().for_each(|answer| self.observe(answer))
                }
            }
            calls.retain(|(moves, _)| !moves.is_empty());
        }
        for _ in 0..10 {
            while let Some(answer) = self.answers.pop_front() {
                self.observe(answer);
            }
            self.now = self.now + Duration::from_millis(100);
            self.observe(Observation::Tick);
        }
        self.events
    }
}

/// Each event's cause and steps, without their times.
fn stories(events: &[Event]) -> Vec<(String, Vec<String>)> {
    let story = |event: &Event| {
        let timeless = event.steps.iter().cloned().map(|mut step| {
            (step.at, step.seconds) = (None, None);
            format!("{step:?}")
        });
        (event.cause.clone(), timeless.collect())
    };
    events.iter().map(story).collect()
}

fn scripts() -> impl Strategy<Value = Vec<Script>> {
    let links =
        select(&[Link::DeviceInRequest, Link::IdInDevice, Link::DeviceInReply, Link::Mount]);
    let mounters = select(&[Mounter::Helper, Mounter::Plugin, Mounter::Nobody]);
    let script = (links, mounters).prop_map(|(link, mounter)| Script { link, mounter });
    let has_a_link =
        |script: &Script| (script.link, script.mounter) != (Link::Mount, Mounter::Nobody);
    prop::collection::vec(script.prop_filter("nothing links its probe", has_a_link), 2..8)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_interleaving_of_calls_keeps_each_ones_steps(
        scripts in scripts(),
        turns in prop::collection::vec(any::<Index>(), 80),
    ) {
        let calls = scripts.iter().enumerate().map(|(index, script)| script.moves(index));
        let together = Run::new().play(calls.collect(), &turns);
        prop_assert_eq!(together.len(), scripts.len());
        for (index, script) in scripts.iter().enumerate() {
            let volume = Script::volume(index);
            let alone = stories(&Run::new().play(vec![script.moves(index)], &[])[&volume]);
            let steps = script.moves(index).iter().filter(|next| matches!(next, Move::Begin(_))).count();
            prop_assert_eq!((alone.len(), alone[0].1.len()), (1, steps));
            prop_assert_eq!(stories(&together[&volume]), alone);
        }
    }
}
