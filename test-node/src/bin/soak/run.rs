//! Callers that take volumes through their lives, while the agent is listened to and measured.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use test_node::agent::{Agent, Mountscope};
use test_node::kubelet::Kubelet;
use test_node::node::Node;
use test_node::wait;

use crate::life::Life;
use crate::report::Report;
use crate::usage::Usage;
use crate::{Options, fault};

const CALLERS_PER_LOAD: u32 = 4;
const VOLUMES_PER_CALLER: usize = 25;
const LISTEN_EVERY: Duration = Duration::from_millis(50);
const SCRAPE_EVERY: Duration = Duration::from_secs(5);
/// Longer than the agent takes for its last look at a call's result.
const LATE_EVENTS: Duration = Duration::from_secs(3);

struct Soak<'a> {
    node: &'a Node,
    kubelet: Kubelet,
    lives: usize,
    begun: AtomicUsize,
    ended: AtomicUsize,
    is_over: AtomicBool,
    report: Mutex<Report>,
}

pub fn run(node: &Node, mountscope: &Mountscope, options: &Options) -> Result<Report> {
    let driver = fault::driver().start(node)?;
    if options.mounts > 0 {
        node.crowd_mount_table(options.mounts)?;
    }
    let mut agent = mountscope.start(&["--kubernetes", "off"])?;
    let soak = Soak {
        node,
        kubelet: driver.kubelet(),
        lives: options.lives as usize,
        begun: AtomicUsize::new(0),
        ended: AtomicUsize::new(0),
        is_over: AtomicBool::new(false),
        report: Mutex::default(),
    };
    let start = Instant::now();
    let deadline = start + wait::scaled(Duration::from_mins(options.minutes));
    thread::scope(|scope| {
        let call = || soak.call().inspect_err(|_| soak.is_over.store(true, Relaxed));
        let callers: Vec<_> =
            (0..options.load * CALLERS_PER_LOAD).map(|_| scope.spawn(call)).collect();
        let listened = soak.listen(&mut agent, deadline);
        soak.is_over.store(true, Relaxed);
        callers.into_iter().try_for_each(|caller| caller.join().expect("a caller panicked"))?;
        listened
    })?;
    let took = start.elapsed();

    thread::sleep(wait::scaled(LATE_EVENTS));
    let mut report = std::mem::take(&mut *soak.report());
    report.finish(soak.lives, took, &agent.metrics()?);
    agent.stop()?.into_iter().for_each(|event| report.hear(event));
    Ok(report)
}

impl Soak<'_> {
    fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps a few volumes alive, and ends the oldest for each new one.
    fn call(&self) -> Result<()> {
        let mut alive = VecDeque::new();
        while !self.is_over.load(Relaxed) {
            let index = self.begun.fetch_add(1, Relaxed);
            if index < self.lives {
                let mut life = Life::new(self.node, index)?;
                life.fault
                    .into_iter()
                    .for_each(|fault| self.report().expect(&life.volume.id, fault));
                life.begin(&self.kubelet)?;
                alive.push_back(life);
                if alive.len() <= VOLUMES_PER_CALLER {
                    continue;
                }
            }
            let Some(oldest) = alive.pop_front() else { break };
            // Nobody mends what they have not been told of. A wait in vain shows in the report.
            let is_told =
                || Ok(!self.report().awaits(&oldest.volume.id) || self.is_over.load(Relaxed));
            let _ = wait::until("a fault's event", is_told);
            oldest.end(&self.kubelet)?;
            self.ended.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    fn listen(&self, agent: &mut Agent, deadline: Instant) -> Result<()> {
        let mut next_scrape = Instant::now();
        loop {
            let ended = self.ended.load(Relaxed);
            let (events, usage) = (agent.take_events()?, Usage::of(agent.process.pid())?);
            events.into_iter().for_each(|event| self.report().hear(event));
            self.report().measure(ended, usage);
            if ended == self.lives || self.is_over.load(Relaxed) {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "out of time after {ended} lives");
            if Instant::now() >= next_scrape {
                agent.metrics()?;
                next_scrape += SCRAPE_EVERY;
            }
            thread::sleep(LISTEN_EVERY);
        }
    }
}
