//! The time from a failed reply reaching the caller to the event's line reaching its reader.

use std::time::Instant;

use anyhow::{Result, ensure};
use test_node::agent::Mountscope;
use test_node::founding;
use test_node::node::{DriverSpec, Node};
use test_node::plugin::Lookup;

pub fn run(node: &Node, mountscope: &Mountscope, count: u32) -> Result<()> {
    let mut agent = mountscope.start(&[])?;
    let driver = DriverSpec::default().start(node)?;
    let mut delays = Vec::new();
    for index in 0..count {
        // A new volume each time, because a retry writes no line.
        let broken = [founding::partitioned, founding::blank_read_only][index as usize % 2];
        let volume = broken(node, &format!("data{index}"), Lookup::Path)?;
        ensure!(driver.kubelet().stage(&volume).is_err(), "the broken volume mounted");
        let replied = Instant::now();
        let (read, _) = agent.await_arrival("an event", |event| event.volume.id == volume.id)?;
        delays.push(read.saturating_duration_since(replied));
    }
    agent.stop()?;
    delays.sort();
    let [p50, p99, max] = [50, 99, 100]
        .map(|percent| delays[(delays.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3);
    println!(
        "failed reply to event, {count} times: p50 {p50:.1} ms, p99 {p99:.1} ms, max {max:.1} ms"
    );
    Ok(())
}
