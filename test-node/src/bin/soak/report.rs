//! What was broken and what the agent said, and whether that passes.

use std::collections::HashMap;
use std::time::Duration;

use test_node::agent::{Event, Metrics};

use crate::fault::Fault;
use crate::usage::Usage;

/// With fewer, the agent's bounded history is still filling up in the second quarter.
const LIVES_TO_JUDGE_MEMORY: usize = 8000;
/// Memory that grows by this much for each life is taken to leak.
const LEAK_BYTES: f64 = 200.0;
/// Checks that were slow, and so were made again. One that is never made shows as a missed fault.
const REPEATED: &str = r#"stage="survey""#;
const ALARMS_SHOWN: usize = 5;

struct Expected {
    fault: Fault,
    is_reported: bool,
    /// With any cause.
    is_mentioned: bool,
}

#[derive(Default)]
pub struct Report {
    /// By volume.
    faults: HashMap<String, Expected>,
    /// Events for a healthy volume, or with a wrong cause.
    false_alarms: Vec<String>,
    /// With the number of lives that had ended.
    samples: Vec<(usize, Usage)>,
    lives: usize,
    took: Duration,
    losses: Vec<String>,
    calls: f64,
    left_open: f64,
    left_mounted: f64,
}

impl Report {
    pub fn expect(&mut self, volume: &str, fault: Fault) {
        self.faults
            .insert(volume.into(), Expected { fault, is_reported: false, is_mentioned: false });
    }

    pub fn awaits(&self, volume: &str) -> bool {
        self.faults.get(volume).is_some_and(|expected| !expected.is_mentioned)
    }

    pub fn hear(&mut self, event: Event) {
        if event.kind == "resolved" {
            return;
        }
        if let Some(expected) = self.faults.get_mut(&event.volume.id) {
            expected.is_mentioned = true;
            if event.cause == expected.fault.cause() {
                expected.is_reported = true;
                return;
            }
        }
        self.false_alarms.push(event.line);
    }

    pub fn measure(&mut self, ended: usize, usage: Usage) {
        self.samples.push((ended, usage));
    }

    pub fn finish(&mut self, lives: usize, took: Duration, metrics: &Metrics) {
        (self.lives, self.took) = (lives, took);
        let losses =
            metrics.0.lines().filter_map(|line| line.strip_prefix("mountscope_lost_total"));
        self.losses = losses.filter(|loss| !loss.ends_with(" 0")).map(Into::into).collect();
        self.calls = metrics.sum("csi_calls_total", &[]);
        self.left_open = metrics.sum("incidents_open", &[]);
        self.left_mounted = metrics.sum("volumes", &[]);
    }

    /// Gives whether the soak has passed.
    pub fn print(&self) -> bool {
        println!("{} lives and {} calls in {:.0?}", self.lives, self.calls, self.took);
        let verdicts = [self.print_faults(), self.print_false_alarms(), self.print_usage()];
        let losses = if self.losses.is_empty() { "none".into() } else { self.losses.join(", ") };
        println!("lost records: {losses}");
        println!(
            "left at the end: {} incidents, {} volumes",
            self.left_open.abs(),
            self.left_mounted.abs()
        );
        let passed = !verdicts.contains(&false)
            && self.losses.iter().all(|loss| loss.contains(REPEATED))
            && self.left_open + self.left_mounted == 0.0;
        println!("{}", if passed { "passed" } else { "FAILED" });
        passed
    }

    fn print_faults(&self) -> bool {
        let row = |name: &str, only: Option<Fault>| {
            let made =
                self.faults.values().filter(|made| only.is_none_or(|only| made.fault == only));
            let reported = made.clone().filter(|made| made.is_reported).count();
            println!("{name:<24}{:>6}{reported:>10}", made.count());
        };
        println!("\n{:<24}{:>6}{:>10}", "fault", "made", "reported");
        Fault::ALL.into_iter().for_each(|fault| row(fault.cause(), Some(fault)));
        row("all", None);
        self.faults.values().all(|made| made.is_reported)
    }

    fn print_false_alarms(&self) -> bool {
        println!("\nfalse alarms and wrong causes: {}", self.false_alarms.len());
        self.false_alarms.iter().take(ALARMS_SHOWN).for_each(|line| println!("{line}"));
        self.false_alarms.is_empty()
    }

    /// The median over one of so many equal parts of the lives.
    fn resident(&self, part: usize, parts: usize) -> f64 {
        let within = |ended: usize| ended.min(self.lives - 1) * parts / self.lives == part;
        let samples = self.samples.iter().filter(|(ended, _)| within(*ended));
        let mut sizes: Vec<f64> = samples.map(|(_, usage)| usage.resident_mebibytes).collect();
        sizes.sort_by(f64::total_cmp);
        sizes.get(sizes.len() / 2).copied().unwrap_or(f64::NAN)
    }

    fn print_usage(&self) -> bool {
        let usages = || self.samples.iter().map(|(_, usage)| usage);
        let tenths: Vec<_> =
            (0..10).map(|part| format!("{:.1}", self.resident(part, 10))).collect();
        println!("\nresident MiB, the median of each tenth of the lives: {}", tenths.join(" "));
        let peak = usages().map(|usage| usage.resident_mebibytes).fold(0.0, f64::max);
        let descriptors = usages().map(|usage| usage.descriptors).max().unwrap_or_default();
        println!("at most {peak:.1} MiB and {descriptors} descriptors");
        if let Some((first, last)) = usages().next().zip(usages().next_back()) {
            let seconds = last.cpu_seconds - first.cpu_seconds;
            let millis = seconds * 1e3 / self.lives as f64;
            println!("the agent's CPU time: {seconds:.1} s, or {millis:.2} ms a life");
        }
        if self.lives < LIVES_TO_JUDGE_MEMORY {
            println!("it takes {LIVES_TO_JUDGE_MEMORY} lives to tell whether memory is flat");
            return true;
        }
        let growth = self.resident(3, 4) - self.resident(1, 4);
        let allowed = LEAK_BYTES * (self.lives / 2) as f64 / f64::from(1 << 20);
        println!("from the second quarter to the last: {growth:+.2} MiB, of {allowed:.2} allowed");
        growth <= allowed
    }
}
