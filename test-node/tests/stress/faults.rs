//! Processes that die, come back or are there twice, and a clock that jumps.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::{SYS_bpf, close, syscall};
use nix::sys::signal::Signal;
use procfs::process::all_processes;
use serde_json::{Value, json};
use test_node::agent::Event;
use test_node::node::{DriverSpec, KUBELET_ROOT, Node};
use test_node::plugin::{Lookup, Prelude};
use test_node::process::Process;
use test_node::{founding, wait};
use tonic::Code;

use crate::support::*;

fn restart_plugin(node: &Node, rig: &mut Rig) -> Result<()> {
    rig.driver.process.signal(Signal::SIGKILL)?;
    rig.driver.process.await_exit()?;
    rig.driver = DriverSpec::default().start(node)?;
    Ok(())
}

#[test]
fn a_plugin_that_restarts_a_hundred_times_is_followed_and_leaves_nothing_behind() {
    const RESTARTS: u32 = 100;
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        rig.kubelet.mount(&memory_volume("steady")?)?;
        let descriptors = format!("/proc/{}/fd", rig.agent.process.pid());
        let open = || Ok::<_, anyhow::Error>(fs::read_dir(&descriptors)?.count());
        let (before, memory) = (open()?, MemoryWatch::start(&rig.agent)?);
        (0..RESTARTS).try_for_each(|_| restart_plugin(node, &mut rig))?;

        rig.await_calls("GetPluginInfo", "OK", RESTARTS + 1)?;
        rig.assert_quiet()?;
        rig.agent.await_metric("volumes", &[("state", "published")], 1)?;
        wait::until("descriptors to be closed", || Ok(open()? <= before))?;
        memory.assert_rose_less_than(16)?;
        assert_still_explains(node, &mut rig)
    });
}

/// The counter that this sets is the node's own, as each PID namespace has one.
fn sleeper_with_pid(node: &Node, pid: u32) -> Result<Process> {
    wait::for_some("the PID to be free", || {
        if Path::new(&format!("/proc/{pid}")).exists() {
            return Ok(None);
        }
        fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string())?;
        let sleeper = node.spawn("sleeper", Command::new("sleep").arg("1000"))?;
        Ok(Some(sleeper).filter(|sleeper| sleeper.pid() == pid))
    })
}

#[test]
fn processes_that_get_the_pids_of_a_plugin_and_its_daemon_are_not_taken_for_them() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let (steady, bucket) = (memory_volume("steady")?, fuse_volume("bucket")?);
        rig.kubelet.mount(&steady)?;
        rig.kubelet.mount(&bucket)?;
        rig.assert_quiet()?;
        let plugin = rig.driver.process.pid();
        let mut stats = all_processes()?.filter_map(|process| process.ok()?.stat().ok());
        let daemon = stats.find(|stat| stat.ppid == plugin.cast_signed()).context("no daemon")?;

        // The agent never sees the PIDs unused.
        rig.agent.process.freeze()?;
        rig.driver.kill_fuse_daemons()?;
        rig.driver.process.signal(Signal::SIGKILL)?;
        rig.driver.process.await_exit()?;
        let _heirs =
            [sleeper_with_pid(node, plugin)?, sleeper_with_pid(node, daemon.pid.cast_unsigned())?];
        rig.agent.process.signal(Signal::SIGCONT)?;

        let event = rig.first_event(&bucket, "failed", "stale_mount")?;
        assert!(!event.names("sleep"), "{}", event.line);
        rig.driver = DriverSpec::default().start(node)?;
        assert_still_explains(node, &mut rig)?;
        assert!(rig.settled_events()?.iter().all(|event| event.volume.id != steady.id));
        Ok(())
    });
}

/// The recording, with the wall clock stepping before each call ends.
fn with_clock_steps(recording: &str, step_nanos: i64) -> Result<String> {
    let (mut lines, mut offset) = (Vec::new(), 0);
    for line in recording.lines() {
        let observation: Value = serde_json::from_str(line)?;
        let number = |key: &str| observation[key].as_i64().unwrap_or_default();
        if observation["is"] == "clock" {
            offset = number("unix_nanos") - number("at");
        } else if observation["is"] == "call_ended" {
            offset += step_nanos;
            let (at, unix_nanos) = (number("at"), number("at") + offset);
            lines.push(json!({"at": at, "is": "clock", "unix_nanos": unix_nanos}).to_string());
        }
        lines.push(line.to_owned());
    }
    Ok(lines.join("\n") + "\n")
}

fn without_dates(event: &Event) -> String {
    // An agent's sequence starts from the wall clock.
    let sequence = format!(r#""sequence":{}"#, event.sequence);
    event.line.replace(&event.time, "").replace(&event.since, "").replace(&sequence, "")
}

#[test]
fn steps_of_the_wall_clock_change_dates_and_nothing_else() {
    const DAY_NANOS: i64 = 24 * 3600 * 1_000_000_000;
    isolated(|node| {
        let flags = ["--record", RECORDING, "--stall-after", &stall_after()];
        let mut rig = Rig::with(node, &DriverSpec::default(), &flags)?;
        let mut gate = node.gate("held")?;
        let held = memory_volume("held")?.quirk(|q| q.prelude = Some(Prelude::Wait(gate.path())));
        let call = rig.stage_up_to(&mut gate, &held)?;
        let stall = rig.first_event(&held, "stalled", "plugin_stalled")?;
        assert_still_explains(node, &mut rig)?;
        gate.open()?;
        finish(call)?;
        rig.assert_resolved(&stall, "succeeded")?;
        let live = rig.agent.stop()?;

        for step in [DAY_NANOS, -DAY_NANOS] {
            let file = "/run/stepped";
            fs::write(file, with_clock_steps(&fs::read_to_string(RECORDING)?, step)?)?;
            let stepped = Event::parse_lines(&rig.ask(&["replay", file, "--output", "json"])?)?;
            assert_eq!(stepped.len(), live.len());
            for (stepped, live) in stepped.iter().zip(&live) {
                assert_eq!(without_dates(stepped), without_dates(live));
                assert_eq!(stepped.time[..10].cmp(&live.time[..10]), step.cmp(&0));
            }
        }
        Ok(())
    });
}

#[test]
fn a_second_agent_sees_the_same_and_takes_nothing_from_the_first() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let flags = ["run", "--kubelet-root", KUBELET_ROOT, "--listen", "127.0.0.1:9850"];
        let mut second = node.spawn("second", &mut rig.mountscope.command(&flags))?;
        let has_said = |words: &str| Ok(node.read_log("second")?.contains(words));
        wait::until("the second agent", || has_said(" ready"))?;
        assert!(has_said("--api-socket")?);

        let volume = founding::blank_read_only(node, "blank", Lookup::Path)?;
        let first = rig.failed_mount(&volume, "unformatted_read_only")?;
        wait::until("the same incident", || {
            Ok(has_said(&first.incident)? && has_said(&first.cause)?)
        })?;
        second.signal(Signal::SIGTERM)?;
        assert!(second.await_exit()?.success());

        assert_eq!(rig.explain(&volume.id)?[0].incident, first.incident);
        assert_still_explains(node, &mut rig)?;
        rig.await_calls("NodeStageVolume", "Internal", 2)
    });
}

/// The programs, maps and links that a process holds, each with the command that opens it by id.
fn bpf_objects(pid: u32) -> Result<Vec<(i32, u32)>> {
    const OPEN_BY_ID: [(&str, i32); 3] = [("prog_id:", 13), ("map_id:", 14), ("link_id:", 30)];
    let mut objects = Vec::new();
    for descriptor in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        for line in fs::read_to_string(descriptor?.path()).unwrap_or_default().lines() {
            for (key, command) in OPEN_BY_ID {
                if let Some(id) = line.strip_prefix(key) {
                    objects.push((command, id.trim().parse()?));
                }
            }
        }
    }
    Ok(objects)
}

#[expect(unsafe_code, reason = "no crate in use wraps this syscall")]
fn is_in_kernel(&(command, id): &(i32, u32)) -> bool {
    // SAFETY: the kernel reads the id, and takes the rest of its `bpf_attr` for zero.
    let opened = unsafe { syscall(SYS_bpf, command, &raw const id, size_of_val(&id)) };
    // SAFETY: the descriptor is new, and nothing else knows of it.
    Errno::result(opened).map(|opened| unsafe { close(opened as i32) }) != Err(Errno::ENOENT)
}

#[test]
fn kill_9_leaves_nothing_in_the_kernel_and_disturbs_no_call() {
    isolated(|node| {
        let mut gate = node.gate("mkfs")?;
        let mut rig = Rig::with(node, &DriverSpec::default().with_slow_mkfs(&gate), &[])?;
        let volume = volume_on("survivor", node.image(16)?)?;
        let call = rig.stage_up_to(&mut gate, &volume)?;
        let objects = bpf_objects(rig.agent.process.pid())?;
        assert!(objects.len() > 10 && objects.iter().all(is_in_kernel), "{objects:?}");

        rig.agent.process.signal(Signal::SIGKILL)?;
        rig.agent.process.await_exit()?;
        gate.open()?;
        finish(call)?;
        rig.kubelet.publish(&volume)?;
        wait::until("the kernel to let go", || Ok(!objects.iter().any(is_in_kernel)))?;

        // The socket that it left does not keep the next one from serving.
        rig.agent = rig.mountscope.start(&[])?;
        rig.agent.await_metric("volumes", &[("state", "published")], 1)?;
        assert!(rig.ask(&["status"])?.contains(&rig.driver.name));
        let refused = refused_volume("next", "no")?;
        refusal(rig.kubelet.stage(&refused), Code::Internal)?;
        rig.first_event(&refused, "failed", "plugin_error").map(drop)
    });
}
