//! One healthy volume and three broken ones, as Kubernetes and as mountscope report them.

use anyhow::{Context, Result, ensure};
use test_node::agent::{Agent, Mountscope};
use test_node::founding;
use test_node::kubelet::{Volume, stage_failure_event};
use test_node::node::{Driver, DriverSpec, Node};
use test_node::plugin::Lookup;
use textwrap::core::display_width;
use textwrap::{Options, WordSeparator, WordSplitter};

/// Two of these and the rule between them fit in 80 columns.
const COLUMN: usize = 37;

pub fn run(node: &Node, mountscope: &Mountscope) -> Result<()> {
    println!("Starting mountscope on a throw-away node...");
    let mut agent = mountscope.start(&[])?;
    println!("Starting two CSI drivers, each in a container of its own...");
    let disks = DriverSpec::default().start(node)?;
    let outdated = founding::outdated(DriverSpec::new("files.example.org")).start(node)?;

    println!("\n[1/4] A healthy volume");
    let healthy = Volume::new("web")?.on(node.blank_image()?.attach()?, Lookup::ById)?;
    disks.kubelet().mount(&healthy)?;
    println!("\n  {} is formatted and mounted. There is nothing to report.", healthy.pv);

    println!("\n[2/4] A new disk, to be mounted read-only");
    let blank = founding::blank_read_only(node, "reports", Lookup::Lun)?;
    compare(&mut agent, &disks, &blank, "unformatted_read_only")?;

    println!("\n[3/4] A disk that someone partitioned by hand");
    let partitioned = founding::partitioned(node, "db", Lookup::Path)?;
    compare(&mut agent, &disks, &partitioned, "partitioned_device")?;

    println!("\n[4/4] A driver deployed for an older Kubernetes");
    compare(&mut agent, &outdated, &Volume::new("uploads")?, "path_not_visible")?;

    let events = agent.stop()?;
    let false_alarm = events.iter().any(|event| event.volume.id == healthy.id);
    ensure!(!false_alarm, "mountscope reported the healthy volume");
    println!("\nThree failures, three causes. The node and its disks are gone again.");
    Ok(())
}

fn compare(agent: &mut Agent, driver: &Driver, volume: &Volume, cause: &str) -> Result<()> {
    let status = driver.kubelet().mount(volume).err().context("the broken volume mounted")?;
    let event = agent.await_event("the agent's event", |event| event.volume.id == volume.id)?;
    let verdict = format!("{}\n\n{}\n\n{}", event.cause, event.summary, event.advice);
    println!();
    print_row("Kubernetes says", "mountscope says");
    println!("  {0}-+-{0}", "-".repeat(COLUMN));
    print_row(&stage_failure_event(volume, &status), &verdict);
    ensure!(event.cause == cause, "the cause is {cause}, but mountscope said {}", event.cause);
    Ok(())
}

fn print_row(left: &str, right: &str) {
    // A path is broken only if it is longer than a line.
    let options = Options::new(COLUMN)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation);
    let [left, right] = [left, right].map(|text| textwrap::wrap(text, &options));
    for index in 0..left.len().max(right.len()) {
        let [left, right] = [&left, &right].map(|cell| cell.get(index).map_or("", AsRef::as_ref));
        let padding = " ".repeat(COLUMN.saturating_sub(display_width(left)));
        println!("{}", format!("  {left}{padding} | {right}").trim_end());
    }
}
