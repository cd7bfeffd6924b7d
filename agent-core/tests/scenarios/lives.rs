//! Whole lives of volumes, with restarts, losses, late answers and steps of the clock at any point.
//!
//! The test keeps the truth itself. Nothing may be resolved while it holds, and in the end the open
//! incidents must be exactly the faults that still hold.

use std::collections::{BTreeMap, BTreeSet};

use mountscope_core::csi::{Code, Outcome, Statistics};
use mountscope_core::input::facts::{Content, Mount};
use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::{CallEnded, Observation};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::node::*;

const VOLUMES: [&str; 2] = ["sdc", "sdd"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Next {
    #[default]
    Stage,
    Publish,
    Unpublish,
    Unstage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Attempt {
    Succeeds,
    Fails,
    /// It is answered OK, and an unmount leaves its mount.
    Pretends,
    /// It hangs for longer than the threshold, and then succeeds.
    IsSlow,
}

#[derive(Clone, Copy, Debug)]
enum Move {
    Try(usize, Attempt),
    Statistics {
        volume: usize,
        is_abnormal: bool,
    },
    Abort(usize),
    Wait(u64),
    /// The agent sees nothing until the next move of these two.
    GoDeaf,
    LoseRecords,
    Restart,
    DelayAnswers,
    Answer,
    StepClock(u64),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    use Attempt::*;
    let volume = || 0..VOLUMES.len();
    let attempt = select(&[Succeeds, Succeeds, Succeeds, Fails, Fails, Pretends, IsSlow][..]);
    let one = prop_oneof![
        10 => (volume(), attempt).prop_map(|(volume, attempt)| Move::Try(volume, attempt)),
        3 => (volume(), any::<bool>()).prop_map(|(volume, is_abnormal)| Move::Statistics { volume, is_abnormal }),
        1 => volume().prop_map(Move::Abort),
        3 => select(&[1, 5, 40, 700][..]).prop_map(Move::Wait),
        6 => select(&[Move::GoDeaf, Move::LoseRecords, Move::Restart, Move::DelayAnswers, Move::Answer][..]),
        1 => (0..2 * NEW_YEAR).prop_map(Move::StepClock),
    ];
    prop::collection::vec(one, 1..40)
}

#[derive(Default)]
struct Life {
    next: Next,
    /// How its last attempt went, if that is still a fault.
    stuck: Option<Attempt>,
    is_abnormal: bool,
    is_aborted: bool,
    filesystem: u32,
}

/// A volume, and an operation as events name it.
type Fault = (String, String);

struct World {
    node: Node,
    lives: [Life; 2],
    /// How often each fault has really ended, less its `resolved` lines.
    unreported_ends: BTreeMap<Fault, u32>,
    lines_read: usize,
}

fn operation(next: Next) -> String {
    format!("{next:?}").to_lowercase()
}

impl World {
    fn faults(&self) -> BTreeSet<Fault> {
        let mut faults = BTreeSet::new();
        for (name, life) in VOLUMES.iter().zip(&self.lives) {
            faults.extend(life.stuck.map(|_| (name.to_string(), operation(life.next))));
            faults.extend(
                (life.is_abnormal || life.is_aborted).then(|| (name.to_string(), "use".to_owned())),
            );
        }
        faults
    }

    /// Changes the truth, and counts the faults that end with that.
    fn change(&mut self, volume: usize, change: impl FnOnce(&mut Life)) {
        let before = self.faults();
        change(&mut self.lives[volume]);
        for ended in before.difference(&self.faults()) {
            *self.unreported_ends.entry(ended.clone()).or_default() += 1;
        }
    }

    fn is_followed(&self, volume: usize) -> bool {
        let (status, _) = self.node.engine.status(self.node.now);
        let is_known =
            |path: &String| status.volumes.iter().any(|volume| volume.paths.contains(path));
        let paths = [staging(VOLUMES[volume]), target(VOLUMES[volume])];
        self.lives[volume].next == Next::Unpublish && paths.iter().all(is_known)
    }

    fn attempt(&mut self, volume: usize, mut attempt: Attempt) {
        let (name, next, disk) =
            (VOLUMES[volume], self.lives[volume].next, format!("/dev/{}", VOLUMES[volume]));
        let mounts = matches!(next, Next::Stage | Next::Publish);
        if attempt == Attempt::Pretends && mounts {
            attempt = Attempt::Fails;
        }
        match next {
            Next::Stage => self.node.stage(name),
            Next::Publish => self.node.publish(name),
            Next::Unpublish => self.node.unpublish(name),
            Next::Unstage => self.node.unstage(name),
        };
        // The call's failure ends with that reply, though another fault begins.
        if attempt == Attempt::Pretends && self.lives[volume].stuck == Some(Attempt::Fails) {
            self.change(volume, |life| life.stuck = None);
        }
        if attempt != Attempt::Succeeds {
            self.change(volume, |life| life.stuck = Some(attempt));
        }
        match attempt {
            Attempt::Fails | Attempt::Pretends => {
                self.node
                    .reply(if attempt == Attempt::Fails { Code::INTERNAL } else { Code::OK }, "");
                return;
            }
            Attempt::IsSlow => self.play(Move::Wait(35)),
            Attempt::Succeeds => {}
        }
        self.change(volume, |life| {
            life.stuck = None;
            life.next = match next {
                Next::Stage => Next::Publish,
                Next::Publish => Next::Unpublish,
                Next::Unpublish => Next::Unstage,
                Next::Unstage => Next::Stage,
            };
            if next == Next::Unstage {
                *life = Life { filesystem: life.filesystem + 1, ..Life::default() };
            }
        });
        if next == Next::Stage {
            // The kernel's log is read apart from the records, and again at a start.
            let is_deaf = std::mem::take(&mut self.node.is_deaf);
            self.node.log(&format!("XFS ({name}): Mounting V5 Filesystem")).is_deaf = is_deaf;
        }
        if mounts {
            let (path, instance) =
                (self.node.task.request.path.clone(), self.lives[volume].filesystem + 1);
            let mount = Mount {
                device: disk.clone(),
                device_number: (8, volume as u32),
                instance,
                ..mount_of("xfs")
            };
            self.node
                .mount(&if next == Next::Stage { disk } else { staging(name) })
                .mounts
                .insert(path, vec![mount]);
        } else {
            self.node.unmount();
        }
        self.node.succeed();
    }

    /// kubelet asks for them while a pod has the volume. It stays as it is once the pod is leaving.
    fn statistics(&mut self, volume: usize, is_abnormal: bool) {
        if self.is_followed(volume) && self.lives[volume].stuck.is_none() {
            self.change(volume, |life| life.is_abnormal = is_abnormal);
            let statistics = Statistics {
                abnormal: is_abnormal.then(|| text("degraded")),
                ..Statistics::default()
            };
            let call = self.node.statistics(VOLUMES[volume]).task.call;
            let ended =
                CallEnded::new(call, Outcome::Replied { code: Code::OK, message: text("") });
            self.node
                .see(Observation::CallEnded(CallEnded { statistics: Some(statistics), ..ended }));
        }
    }

    /// A fault in use that the agent never hears of is outside this test.
    fn listen(&mut self) {
        self.play(Move::LoseRecords);
        self.node.answer_all().wait(35);
    }

    fn play(&mut self, next: Move) {
        match next {
            Move::Try(volume, attempt) => self.attempt(volume, attempt),
            Move::Statistics { volume, is_abnormal } => {
                self.listen();
                self.statistics(volume, is_abnormal);
                self.node.wait(1);
            }
            Move::Abort(volume) => {
                self.listen();
                if self.is_followed(volume) && self.lives[volume].stuck.is_none() {
                    self.change(volume, |life| life.is_aborted = true);
                    let line = format!(
                        "XFS ({}): Filesystem has been shut down due to log error (0x2).",
                        VOLUMES[volume]
                    );
                    self.node.log(&line).wait(1);
                }
            }
            Move::Wait(seconds) => _ = self.node.wait(seconds),
            Move::GoDeaf => self.node.is_deaf = true,
            Move::LoseRecords if self.node.is_deaf => {
                self.node.is_deaf = false;
                self.node.see(Observation::Lost { loss: Loss::Ring });
            }
            Move::LoseRecords => {}
            Move::Restart => {
                (self.node.is_deaf, self.node.unanswered, self.lines_read) = (false, None, 0);
                self.node.restart(false);
                VOLUMES.iter().for_each(|volume| _ = self.node.discover(volume));
            }
            Move::DelayAnswers => _ = self.node.unanswered.get_or_insert_default(),
            Move::Answer => _ = self.node.answer_all(),
            Move::StepClock(unix_nanos) => _ = self.node.see(Observation::Clock { unix_nanos }),
        }
        self.check_ends();
    }

    fn check_ends(&mut self) {
        for line in &self.node.events[self.lines_read..] {
            if line.kind == "resolved" && line.reason != "no_retry" {
                let fault = (line.volume.clone().unwrap().id, line.operation.clone());
                let ends = self.unreported_ends.entry(fault).or_default();
                *ends = ends.checked_sub(1).unwrap_or_else(|| {
                    panic!("{} {} still holds: {}", line.operation, line.cause, line.reason)
                });
            }
        }
        self.lines_read = self.node.events.len();
    }

    /// The agent sees everything again, and kubelet goes on retrying for a quarter of an hour.
    fn settle(&mut self) {
        self.listen();
        for _ in 0..8 {
            for volume in 0..VOLUMES.len() {
                if let Some(attempt) = self.lives[volume].stuck {
                    self.attempt(volume, attempt);
                }
                self.statistics(volume, self.lives[volume].is_abnormal);
            }
            self.play(Move::Wait(120));
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_open_incidents_are_the_faults_that_hold_and_none_was_resolved_while_it_held(moves in moves()) {
        let mut world = World { node: Node::new(), lives: Default::default(), unreported_ends: BTreeMap::new(), lines_read: 0 };
        world.node.attach("/dev/sdd");
        world.node.facts.content = Some(Content::Missing);
        moves.into_iter().for_each(|next| world.play(next));
        world.settle();
        let open = world.node.engine.incidents().all();
        let mut open: BTreeSet<Fault> = open.map(|(key, _)| (key.volume.clone(), key.operation.to_string())).collect();
        let mut faults = world.faults();
        // A pod's unmount that fails on a dead filesystem may be part of that incident.
        for (name, _) in VOLUMES.iter().zip(&world.lives).filter(|(_, life)| life.is_aborted) {
            let joined = (name.to_string(), operation(Next::Unpublish));
            if faults.remove(&joined) {
                open.remove(&joined);
            }
        }
        prop_assert_eq!(open, faults);
    }
}
