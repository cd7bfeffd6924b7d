//! Whoever takes the agent's output may stop doing so. That never stalls capture.

use std::fs;
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use anyhow::Result;
use nix::sys::signal::Signal;
use rustix::mount::{MountFlags, mount};
use test_node::agent::{Event, LISTEN, LOG, Mountscope, get};
use test_node::node::{DriverSpec, KUBELET_ROOT, Node};
use test_node::process::{Process, run};
use test_node::wait;
use tonic::Code;

use crate::support::*;

/// Their events are more than any buffer on the way holds.
const LONG_FAILURES: u32 = 1000;

fn start_printing_to(node: &Node, mountscope: &Mountscope, stdout: PipeWriter) -> Result<Process> {
    let mut command = mountscope.command(&["run", "--kubelet-root", KUBELET_ROOT]);
    let mut agent = Process::spawn(command.stdout(stdout).stderr(node.open_log(LOG)?))?;
    agent.await_ready("the agent to be ready", || get("/readyz").is_ok())?;
    Ok(agent)
}

fn assert_stops_cleanly(agent: &mut Process) -> Result<()> {
    agent.signal(Signal::SIGTERM)?;
    assert!(agent.await_exit()?.success());
    Ok(())
}

#[test]
fn with_stdout_blocked_each_event_is_printed_later_or_counted_as_lost() {
    isolated(|node| {
        let (reader, writer) = io::pipe()?;
        let mut agent = start_printing_to(node, &Mountscope::locate(node, None)?, writer)?;
        let driver = DriverSpec::default().start(node)?;
        let mut failures = 0;
        while lost("stdout")? == 0.0 {
            assert!(failures < 5 * LONG_FAILURES, "the backlog has no limit");
            (0..200).try_for_each(|_| fail_at_length(&driver.kubelet()))?;
            failures += 200;
            await_count("failures_total", &[], failures)?;
        }
        page("/healthz")?;

        let missed = lost("stdout")? as u32;
        let mut lines = BufReader::new(reader).lines();
        for line in lines.by_ref().take((failures - missed) as usize) {
            assert_verdict(&Event::parse(&line?)?, "failed", "plugin_error");
        }
        let next = refused_volume("next", "no")?;
        refusal(driver.kubelet().stage(&next), Code::Internal)?;
        assert_eq!(Event::parse(&lines.next().unwrap()?)?.volume.id, next.id);

        // Nor does a full pipe keep it from stopping.
        (0..50).try_for_each(|_| fail_at_length(&driver.kubelet()))?;
        assert_stops_cleanly(&mut agent)
    });
}

#[test]
fn with_stdout_closed_the_agent_says_so_and_still_answers() {
    isolated(|node| {
        let (reader, writer) = io::pipe()?;
        let mountscope = Mountscope::locate(node, None)?;
        let mut agent = start_printing_to(node, &mountscope, writer)?;
        drop(reader);
        let driver = DriverSpec::default().start(node)?;
        let volume = refused_volume("unheard", "no")?;
        refusal(driver.kubelet().stage(&volume), Code::Internal)?;

        await_loss("stdout")?;
        assert!(run(&mut mountscope.command(&["explain", &volume.id]))?.contains("plugin_error"));
        assert!(run(&mut mountscope.command(&["status"]))?.contains("stdout"));
        assert_stops_cleanly(&mut agent)
    });
}

#[test]
fn a_full_disk_ends_the_recording_and_nothing_else() {
    isolated(|node| {
        let (folder, file) = ("/run/small", "/run/small/recording");
        fs::create_dir(folder)?;
        mount("tmpfs", folder, "tmpfs", MountFlags::empty(), c"size=64k")?;
        let mut rig = Rig::with(node, &DriverSpec::default(), &["--record", file])?;
        assert_still_explains(node, &mut rig)?;
        (0..50).try_for_each(|_| fail_at_length(&rig.kubelet))?;
        await_loss("recording")?;
        assert_still_explains(node, &mut rig)?;
        assert!(rig.ask(&["status"])?.contains("recording has stopped"));

        let live = rig.agent.stop()?;
        assert_eq!(live.len(), 52);
        let replay = rig.mountscope.command(&["replay", file, "--output", "json"]).output()?;
        let replayed = Event::parse_lines(&String::from_utf8(replay.stdout)?)?;
        assert!((1..live.len()).contains(&replayed.len()), "{} events", replayed.len());
        replayed.iter().zip(&live).for_each(|(again, first)| assert_eq!(again.line, first.line));
        Ok(())
    });
}

#[test]
fn scrapers_and_api_clients_that_never_read_lock_nobody_out() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let watch = rig.watch(node, "json")?;
        watch.freeze()?;
        let mut silent = Vec::new();
        for _ in 0..100 {
            let mut scraper = TcpStream::connect(LISTEN)?;
            scraper.write_all(b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n")?;
            silent.push((scraper, TcpStream::connect(LISTEN)?, UnixStream::connect(API_SOCKET)?));
        }
        (0..LONG_FAILURES).try_for_each(|_| fail_at_length(&rig.kubelet))?;

        await_count("failures_total", &[], LONG_FAILURES)?;
        assert_still_explains(node, &mut rig)?;
        assert_eq!(rig.agent.events()?.len(), LONG_FAILURES as usize + 1);
        assert!(rig.ask(&["status"])?.contains(&rig.driver.name));
        watch.signal(Signal::SIGCONT)?;
        let is_told = || Ok(node.read_log("watch-json")?.contains(r#""missed":"#));
        wait::until("watch to be told what it missed", is_told)
    });
}
