//! What outlasts the agent, with `--state-dir`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sys::signal::Signal;
use test_node::agent::{self, Event};
use test_node::kubelet::Volume;
use test_node::node::{DriverSpec, Node};
use test_node::plugin::Lookup;
use test_node::process::run;
use test_node::wait;
use tonic::Code;

use crate::harness::*;

const STATE: &str = "/run/state";
const FLAGS: &[&str] = &["--state-dir", STATE];
const BLANK: &str = "unformatted_read_only";
const WIPED: &str = "formatted_after_failed_probe";

fn start(node: &Node) -> Result<Rig> {
    Rig::with(node, &DriverSpec::default(), FLAGS)
}

fn journal() -> Result<String> {
    fs::read_dir(STATE)?.map(|file| Ok(fs::read_to_string(file?.path())?)).collect()
}

fn saved(name: &str) -> Result<String> {
    Ok(fs::read_to_string(Path::new(STATE).join(name))?)
}

fn await_saved(name: &str, words: &str) -> Result<()> {
    wait::until("the journal", || Ok(saved(name)?.contains(words)))
}

fn stop(rig: &mut Rig, signal: Signal) -> Result<()> {
    rig.agent.process.signal(signal)?;
    rig.agent.process.await_exit().map(drop)
}

/// With `kill -9`, once the incident has reached the disk.
fn kill(rig: &mut Rig, incident: &Event) -> Result<()> {
    await_saved("incidents.jsonl", &incident.incident)?;
    stop(rig, Signal::SIGKILL)
}

fn past(rig: &Rig, name: &str) -> Result<Vec<Event>> {
    Event::parse_lines(&rig.ask(&["explain", name, "--since", "24h", "-o", "json"])?)
}

#[test]
fn an_incident_keeps_its_age_and_steps_through_a_kill_and_still_resolves() {
    isolated(|node| {
        let mut rig = start(node)?;
        let volume = blank_volume(node, "blank")?.flag("ro");
        let incident = rig.failed_mount(&volume, BLANK)?;
        kill(&mut rig, &incident)?;
        // As a write that the kill cut short, and a damaged block, would leave it.
        for name in ["incidents.jsonl", "history.jsonl"] {
            let file = Path::new(STATE).join(name);
            fs::write(&file, [b"\0\xff\n", &fs::read(&file)?[..], b"{\"mountscope_jou"].concat())?;
        }

        rig.agent = rig.mountscope.start(FLAGS)?;
        let restored = &rig.explain(&volume.id)?[0];
        assert_verdict(restored, "failed", BLANK);
        assert_eq!((&restored.incident, &restored.since), (&incident.incident, &incident.since));
        restored.exec("blkid")?;
        run(Command::new("mkfs.ext4").args(["-q", volume.device()]))?;
        rig.kubelet.mount(&volume)?;
        rig.assert_resolved(&incident, "succeeded")
    });
}

#[test]
fn an_agent_that_starts_before_the_last_has_ended_takes_over_its_journal() {
    isolated(|node| {
        let mut rig = start(node)?;
        let volume = blank_volume(node, "blank")?.flag("ro");
        let incident = rig.failed_mount(&volume, BLANK)?;
        let flags = [&["run", "--listen", "127.0.0.1:9850"], FLAGS].concat();
        let _next = node.spawn("next", &mut rig.mountscope.command(&flags))?;
        let has_said = |words: &str| Ok(node.read_log("next")?.contains(words));
        wait::until("its wait", || has_said("waiting for another agent"))?;
        kill(&mut rig, &incident)?;
        wait::until("the next agent", || has_said(" ready"))?;
        assert_eq!(rig.explain(&volume.id)?[0].incident, incident.incident);
        Ok(())
    });
}

#[test]
fn a_stuck_unmount_is_not_healthy_after_a_restart() {
    isolated(|node| {
        let mut rig = start(node)?;
        let volume = blank_volume(node, "busy")?;
        rig.kubelet.mount(&volume)?;
        let holder =
            sleeper(node, Command::new("env").current_dir(rig.kubelet.target_path(&volume)))?;
        refusal(rig.kubelet.unpublish(&volume), Code::Internal)?;
        let incident = rig.first_event(&volume, "failed", "target_busy")?;
        kill(&mut rig, &incident)?;

        rig.agent = rig.mountscope.start(FLAGS)?;
        let ends = rig.settled_events()?.into_iter().filter(|event| event.kind == "resolved");
        assert_eq!(ends.count(), 0);
        assert_verdict(&rig.explain(&volume.id)?[0], "failed", "target_busy");
        drop(holder);
        rig.kubelet.unpublish(&volume)?;
        rig.assert_resolved(&incident, "succeeded")
    });
}

#[test]
fn a_format_and_a_pod_that_is_gone_are_remembered_without_secrets() {
    isolated(|node| {
        let mut rig = start(node)?;
        let mut volume = blank_volume(node, "gone")?;
        volume.secrets.insert("password".into(), "correct-horse-battery".into());
        rig.assert_quiet_life(std::slice::from_ref(&volume))?;
        rig.agent.stop()?;
        let log = node.read_log(agent::LOG)?;
        let is_format =
            |line: &str| ["format", "mkfs.ext4", &volume.id].iter().all(|it| line.contains(it));
        assert_eq!(log.lines().filter(|line| is_format(line)).count(), 1, "{log}");
        assert!(journal()?.contains(&volume.id) && !journal()?.contains("correct-horse"));
        for path in [Path::new(STATE), &Path::new(STATE).join("formats.jsonl")] {
            assert_eq!(fs::metadata(path)?.permissions().mode() & 0o077, 0);
        }

        rig.agent = rig.mountscope.start(FLAGS)?;
        let past = past(&rig, "shop/gone-0")?;
        for operation in ["format", "publish", "unpublish"] {
            assert!(
                past.iter().any(|event| event.operation == operation),
                "{operation}: {past:#?}"
            );
        }
        let later = ["explain", "shop/gone-0", "--since", "2999-01-01"];
        assert!(complaint(&mut rig.mountscope.command(&later), 1)?.contains("in that time"));
        Ok(())
    });
}

#[test]
fn saving_catches_up_by_itself_when_a_full_disk_is_freed() {
    isolated(|node| {
        fs::create_dir(STATE)?;
        mount(Some("tmpfs"), STATE, Some("tmpfs"), MsFlags::empty(), Some("size=256k"))?;
        let (mut rig, ballast) = (start(node)?, Path::new(STATE).join("ballast"));
        // Three lines are more than the rest of a file's last page can take.
        let fail_three = |rig: &mut Rig, name: &str| -> Result<Vec<(Event, Volume)>> {
            let mut failed = Vec::new();
            for number in 0..3 {
                let volume = blank_volume(node, &format!("{name}-{number}"))?.flag("ro");
                failed.push((rig.failed_mount(&volume, BLANK)?, volume));
            }
            Ok(failed)
        };
        let mended = fail_three(&mut rig, "mended")?;
        await_saved("incidents.jsonl", &mended[2].0.incident)?;
        assert!(fs::write(&ballast, vec![0; 1 << 20]).is_err());
        let open = fail_three(&mut rig, "open")?;
        for (incident, volume) in &mended {
            run(Command::new("mkfs.ext4").args(["-q", volume.device()]))?;
            rig.kubelet.mount(volume)?;
            rig.assert_resolved(incident, "succeeded")?;
        }
        let formatted = blank_volume(node, "formatted")?;
        rig.kubelet.mount(&formatted)?;
        rig.settled_events()?;
        rig.agent.await_metric("blind_spots", &[("reason", "journal")], 1)?;
        assert!(!saved("incidents.jsonl")?.contains(&open[2].0.incident));
        assert!(saved("incidents.jsonl")?.matches(r#""is":"resolved""#).count() < 3);
        assert_eq!(saved("formats.jsonl")?, "");

        fs::remove_file(ballast)?;
        rig.agent.await_metric("blind_spots", &[("reason", "journal")], 0)?;
        rig.agent.await_metric("lost_total", &[("stage", "journal")], 0)?;
        stop(&mut rig, Signal::SIGKILL)?;
        rig.agent = rig.mountscope.start(FLAGS)?;
        let restored = rig.settled_events()?.into_iter().map(|event| event.incident);
        let expected = open.into_iter().map(|(event, _)| event.incident);
        assert_eq!(BTreeSet::from_iter(restored), BTreeSet::from_iter(expected));
        assert!(past(&rig, &formatted.id)?.iter().any(|event| event.kind == "format"));
        assert!(past(&rig, &mended[2].1.id)?.iter().any(|event| event.kind == "resolved"));
        Ok(())
    });
}

#[test]
fn a_flipped_bit_is_said_and_the_incident_goes_on_from_its_last_whole_line() {
    isolated(|node| {
        let mut rig = start(node)?;
        let incident = rig.failed_mount(&blank_volume(node, "blank")?.flag("ro"), BLANK)?;
        await_saved("incidents.jsonl", &incident.incident)?;
        // It saves each incident again as it stops.
        rig.agent.stop()?;
        let lines = saved("incidents.jsonl")?;
        let (at, mut bytes) = (lines.rfind(BLANK).context("no line")?, lines.into_bytes());
        bytes[at] ^= 1;
        fs::write(Path::new(STATE).join("incidents.jsonl"), bytes)?;

        rig.agent = rig.mountscope.start(FLAGS)?;
        assert_verdict(&rig.explain(&incident.incident)?[0], "failed", BLANK);
        rig.agent.await_metric("lost_total", &[("stage", "journal_damage")], 1)?;
        assert!(rig.ask(&["status"])?.contains("1 lines of the journal that were damaged"));
        assert!(node.read_log(agent::LOG)?.contains("has 1 damaged line"));
        Ok(())
    });
}

/// The disk comes after the probe, so mkfs wipes it. The agent gets `signal` while the call is open.
fn restart_during_a_format(node: &Node, signal: Signal, has_mkfs_ended: bool) -> Result<()> {
    let (mut probe, mut held) = (node.gate("probe")?, node.gate("held")?);
    let spec = match has_mkfs_ended {
        true => DriverSpec::default().with_program("mount", &held.shell_wait()),
        false => DriverSpec::default().with_slow_mkfs(&held),
    };
    let mut rig = Rig::with(node, &spec, FLAGS)?;
    let volume = Volume::new("late")?.quirk(|q| q.wait_after_probe = Some(probe.path()));
    let _call = rig.stage_up_to(&mut probe, &volume)?;
    let volume = volume.on(node.formatted_image("ext4")?.attach()?, Lookup::ById)?;
    probe.open()?;
    held.await_arrival()?;
    await_saved("formats.jsonl", "formatting")?;
    if has_mkfs_ended {
        await_saved("incidents.jsonl", WIPED)?;
    }
    stop(&mut rig, signal)?;

    rig.agent = rig.mountscope.start(FLAGS)?;
    let past = past(&rig, &volume.id)?;
    let formats: Vec<_> = past.iter().filter(|event| event.kind == "format").collect();
    assert_eq!(formats.len(), 1, "{past:#?}");
    assert_eq!(formats[0].volume.id, volume.id);
    assert_eq!(formats[0].exec("mkfs.ext4")?.exit_code, has_mkfs_ended.then_some(0));
    if has_mkfs_ended {
        assert_verdict(&past[0], "warning", WIPED);
        assert_verdict(&rig.explain(&volume.id)?[0], "warning", WIPED);
    }
    Ok(())
}

#[test]
fn a_format_over_data_and_its_warning_outlast_a_kill_during_the_call() {
    isolated(|node| restart_during_a_format(node, Signal::SIGKILL, true));
}

#[test]
fn a_format_over_data_and_its_warning_outlast_a_stop_during_the_call() {
    isolated(|node| restart_during_a_format(node, Signal::SIGTERM, true));
}

#[test]
fn a_format_that_has_only_begun_outlasts_a_kill() {
    isolated(|node| restart_during_a_format(node, Signal::SIGKILL, false));
}

#[test]
fn a_failed_unstage_ends_when_the_volume_was_mounted_for_another_pod_unseen() {
    isolated(|node| {
        let (mut rig, volume) = (start(node)?, blank_volume(node, "wanted")?);
        rig.kubelet.mount(&volume)?;
        let staging = rig.kubelet.staging_path(&volume);
        let holder = sleeper(node, Command::new("env").current_dir(staging))?;
        assert!(rig.kubelet.unmount(&volume).is_err());
        let incident = rig.first_event(&volume, "failed", "target_busy")?;
        kill(&mut rig, &incident)?;

        drop(holder);
        rig.kubelet.unstage(&volume)?;
        let next = for_another_pod(&volume)?;
        rig.kubelet.mount(&next)?;
        rig.agent = rig.mountscope.start(FLAGS)?;
        wait::until("the incident to end", || {
            rig.kubelet.stats(&next)?;
            Ok(rig.explain(&incident.incident)?.iter().any(|event| event.kind == "resolved"))
        })?;
        rig.assert_resolved(&incident, "workload_gone")
    });
}
