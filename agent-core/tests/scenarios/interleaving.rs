//! However a plugin's calls and its other work interleave, each failure has its own cause by the
//! second attempt, and no event has a step that is not its own.

use std::collections::VecDeque;
use std::iter;

use mountscope_core::cause::Cause;
use mountscope_core::csi::Code;
use mountscope_core::ids::Worker;
use mountscope_core::input::step::Ending;
use nix::errno::Errno;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::node::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Healthy,
    BlankReadOnly,
    /// The plugin stops at its probe.
    Partitioned,
    /// It goes on to mount.
    WrongType,
    /// It runs no step at all.
    BackendFails,
    /// Its caller leaves, and it goes on to format a disk that it could not read.
    Abandoned,
    Statistics,
    Background,
}

/// What the plugin gives away of the call that a step is for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Habit {
    /// It logs each request.
    Logs,
    /// It looks at the call's path before it does anything else.
    StatsPath,
    /// It has no workers that can be told apart, but its devices are in the requests.
    NamesDevice,
    /// Nothing. Failures need not get their causes, but may not get another's.
    Hides,
}

type Move = Box<dyn FnOnce(&mut Node) -> &mut Node>;

/// Numbers such as 1 and 11 make one volume's names the start of another's.
fn volume(index: usize) -> String {
    format!("vol-{index}")
}

fn device(index: usize) -> String {
    format!("/dev/nvme0n{index}")
}

impl Work {
    fn cause(self) -> Option<Cause> {
        match self {
            Self::BlankReadOnly => Some(Cause::UnformattedReadOnly),
            Self::Partitioned => Some(Cause::PartitionedDevice),
            Self::WrongType => Some(Cause::FilesystemMismatch),
            Self::BackendFails => Some(Cause::PluginError),
            _ => None,
        }
    }

    fn moves(self, index: usize, habit: Habit, worker: Worker) -> VecDeque<Move> {
        let mut moves: VecDeque<Move> = VecDeque::new();
        macro_rules! then {
            ($node:ident => $body:expr) => {
                moves.push_back(Box::new(move |$node| $body))
            };
        }
        let clue =
            text(&if habit == Habit::NamesDevice { device(index) } else { index.to_string() });
        then!(node => {
            match self {
                Self::Statistics => node.statistics(&volume(index)),
                Self::Background => node,
                _ => node.stage_with(&volume(index), |request| {
                    (request.read_only, request.clues) = (self == Self::BlankReadOnly, vec![clue]);
                }),
            };
            node.task.worker = matches!(habit, Habit::Logs | Habit::StatsPath).then_some(worker);
            node
        });
        then!(node => {
            let is_seen = habit == Habit::Logs || (habit == Habit::StatsPath && node.engine.wants_paths());
            if is_seen && self != Self::Background { node.mention(worker) } else { node }
        });
        if self == Self::Abandoned {
            then!(node => node.time_out());
        }
        let (code, found) = match self {
            Self::Healthy => (0, "TYPE=ext4"),
            Self::WrongType => (0, "TYPE=xfs"),
            Self::BlankReadOnly => (2, ""),
            Self::Abandoned => (2, "error: Input/output error"),
            _ => (0, "PTTYPE=gpt"),
        };
        if self != Self::BackendFails {
            then!(node => node.start(&format!("blkid -p -o export {}", device(index))));
            then!(node => node.end(Ending::Exited(code), found));
        }
        if self == Self::Abandoned {
            then!(node => node.start(&format!("mkfs.ext4 {}", device(index))));
            then!(node => node.end(Ending::Exited(0), ""));
        }
        if matches!(self, Self::Healthy | Self::WrongType) {
            then!(node => node.start_mount(&device(index), |_| {}));
        }
        match self {
            Self::Healthy => then!(node => node.finish_mount("ext4")),
            Self::WrongType => then!(node => node.refuse(Errno::EINVAL)),
            _ => {}
        }
        match self {
            Self::Healthy | Self::Statistics => then!(node => node.succeed()),
            Self::Abandoned | Self::Background => {}
            _ => then!(node => node.reply(Code::INTERNAL, "it went wrong")),
        }
        moves
    }
}

/// Each turn picks the task that moves next, or the node, which answers one request for facts.
fn attempt(node: &mut Node, tasks: Vec<VecDeque<Move>>, turns: &mut impl Iterator<Item = usize>) {
    let mut tasks: Vec<_> = tasks.into_iter().map(|moves| (moves, Task::default())).collect();
    node.unanswered = Some(Vec::new());
    while !tasks.is_empty() {
        let turn = turns.next().map_or(0, |turn| turn % (tasks.len() + 1));
        if let Some((moves, task)) = tasks.get_mut(turn) {
            node.switch(task.clone());
            *task = moves.pop_front().unwrap()(node).task.clone();
        } else if let Some(asked) = node.unanswered.as_mut().filter(|own| !own.is_empty()) {
            let (subject, request) = asked.remove(0);
            node.answer(subject, &request);
        }
        tasks.retain(|(moves, _)| !moves.is_empty());
    }
    for (subject, request) in node.unanswered.take().unwrap() {
        node.answer(subject, &request);
    }
    node.wait(1);
}

fn check(work: &[Work], habit: Habit, has_threads: bool, seed: u64) -> Result<(), TestCaseError> {
    let mut node = Node::new();
    let next = |last: &u64| Some(last.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let mut turns = iter::successors(Some(seed), next).map(|turn| (turn >> 33) as usize);
    for index in 0..work.len() {
        node.attach(&device(index));
    }
    // Background work is periodic, and so has been seen while no call was open.
    for (index, own) in work.iter().enumerate().filter(|(_, own)| **own == Work::Background) {
        attempt(&mut node, vec![own.moves(index, habit, Worker::Goroutine(0))], &mut iter::empty());
    }
    for round in [0, 1] {
        // A goroutine is new for each call, and a pool's threads take other calls each time.
        let worker = |index: usize| match has_threads {
            true => Worker::Thread(((index + round) % work.len()) as u64),
            false => Worker::Goroutine((100 * round + index + 1) as u64),
        };
        let is_repeated = |own: Work| round == 0 || !matches!(own, Work::Healthy | Work::Abandoned);
        let due = work.iter().enumerate().filter(|(_, own)| is_repeated(**own));
        let tasks = due.map(|(index, own)| own.moves(index, habit, worker(index)));
        attempt(&mut node, tasks.collect(), &mut turns);
    }
    for (index, own) in work.iter().enumerate() {
        let (volume, device) = (volume(index), format!("{}\"", device(index)));
        for step in node.events_of(&volume).flat_map(|event| &event.steps) {
            let step = format!("{step:?}");
            prop_assert!(step.contains(&device), "{volume} has {step}");
        }
        let causes = node.causes(&volume);
        match own.cause() {
            Some(cause) => {
                let is_right = |own: &Cause| *own == cause || *own == Cause::PluginError;
                prop_assert!(causes.iter().all(is_right), "{volume} has {causes:?}");
                let is_known = causes.last() == Some(&cause);
                prop_assert!(is_known || habit == Habit::Hides, "{volume} has {causes:?}");
                prop_assert!(!causes.is_empty());
            }
            None => prop_assert!(
                causes.is_empty() || *own == Work::Abandoned,
                "{volume} has {causes:?}"
            ),
        }
    }
    Ok(())
}

fn work(sizes: &'static [usize]) -> impl Strategy<Value = Vec<Work>> {
    use Work::*;
    const ALL: &[Work] = &[
        Healthy,
        BlankReadOnly,
        Partitioned,
        WrongType,
        BackendFails,
        Abandoned,
        Statistics,
        Background,
    ];
    select(sizes).prop_flat_map(|size| prop::collection::vec(select(ALL), size))
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_failure_has_its_own_cause_by_the_second_attempt_and_nobody_elses_step(
        work in work(&[2, 3, 5, 10, 10, 40]),
        habit in select(&[Habit::Logs, Habit::StatsPath, Habit::NamesDevice, Habit::Hides]),
        has_threads: bool,
        seed: u64,
    ) {
        check(&work, habit, has_threads, seed)?;
    }
}
