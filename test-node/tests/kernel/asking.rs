//! `status`, `explain`, `watch` and `check`.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use nix::pty::openpty;
use serde_json::Value;
use test_node::agent::{Event, Mountscope};
use test_node::kubelet::Volume;
use test_node::node::DriverSpec;
use test_node::plugin::Lookup;
use test_node::process::{Process, run};
use test_node::{founding, wait};

use crate::harness::*;

const API_SOCKET: &str = "/run/mountscope/api.sock";

/// The entry of a list in `status` that is about the volume.
fn entry<'a>(list: &'a Value, volume: &Volume) -> Result<&'a Value> {
    let found =
        list.as_array().into_iter().flatten().find(|entry| entry["volume"]["id"] == *volume.id);
    found.with_context(|| format!("{} is not in {list}", volume.pv))
}

/// Without white space, so that it does not matter where lines were broken.
fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect()
}

#[test]
fn status_lists_plugins_volumes_open_calls_and_incidents() {
    isolated(|node| {
        let mut gate = node.gate("plugin")?;
        let mut rig = Rig::with(node, &DriverSpec::default(), &["--node-name", "worker-7"])?;
        let (healthy, held) = (blank_volume(node, "healthy")?, held_volume(node, &gate)?);
        let split = founding::partitioned(node, "split", Lookup::Path)?;
        rig.kubelet.mount(&healthy)?;
        rig.failed_mount(&split, "partitioned_device")?;
        let _call = rig.stage_up_to(&mut gate, &held)?;
        rig.agent.await_metric("csi_calls_in_flight", &[], 1)?;

        let status: Value = serde_json::from_str(&rig.ask(&["status", "--output", "json"])?)?;
        assert_eq!(status["node"], "worker-7");
        let plugin = &status["plugins"][0];
        assert_eq!(plugin["driver"], *rig.driver.name);
        assert_eq!(plugin["socket"], *text(&rig.driver.socket));
        assert_eq!(plugin["pid"], rig.driver.process.pid());
        assert_eq!(entry(&status["volumes"], &healthy)?["state"], "published");
        assert_eq!(entry(&status["calls"], &held)?["call"]["method"], "NodeStageVolume");
        assert_eq!(entry(&status["incidents"], &split)?["cause"], "partitioned_device");

        let page = rig.ask(&["status", "--output", "text"])?;
        for word in [&rig.driver.name, "NodeStageVolume", "partitioned_device"] {
            assert!(page.contains(word), "no {word} in:\n{page}");
        }
        Ok(())
    });
}

#[test]
fn only_root_can_open_the_api() {
    isolated(|node| {
        let _rig = Rig::start(node)?;
        let socket = fs::metadata(API_SOCKET)?;
        assert_eq!((socket.uid(), socket.mode() & 0o077), (0, 0));
        Ok(())
    });
}

#[test]
fn with_no_agent_the_commands_name_the_socket_they_tried() {
    isolated(|node| {
        let mountscope = Mountscope::locate(node, None)?;
        for command in ["status", "watch"] {
            let message = complaint(&mut mountscope.command(&[command]), 1)?;
            assert!(message.contains(API_SOCKET), "{message}");
        }
        complaint(&mut mountscope.command(&["status", "--output", "yaml"]), 2).map(drop)
    });
}

#[test]
fn explain_finds_an_incident_by_each_of_its_names() {
    isolated(|node| {
        let mut rig = Rig::with(node, &DriverSpec { stages: false, ..DriverSpec::default() }, &[])?;
        let volume = founding::partitioned(node, "split", Lookup::Path)?;
        let event = rig.failed_mount(&volume, "partitioned_device")?;
        let pod = format!("{}/{}", volume.namespace, volume.pod);
        for name in [&volume.id, &volume.pv, &pod, &volume.pod_uid, &event.incident] {
            let explained = &rig.explain(name)?[0];
            assert_eq!((&explained.incident, &explained.cause), (&event.incident, &event.cause));
            explained.syscall("mount", Some("EINVAL"))?;
        }
        Ok(())
    });
}

#[test]
fn explain_gives_verdict_then_advice_then_timeline_in_80_plain_columns() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = founding::partitioned(node, "split", Lookup::Path)?;
        let event = rig.failed_mount(&volume, "partitioned_device")?;
        let page = rig.ask(&["explain", &volume.id, "--output", "text"])?;
        // A path is never broken, so that it can be copied.
        assert!(page.contains(&text(&rig.kubelet.staging_path(&volume))), "{page}");
        let fits = |line: &str| line.chars().count() <= 80 || !line.trim().contains(' ');
        assert!(page.lines().all(fits), "{page}");
        assert!(!page.contains('\x1b'), "{page:?}");

        let flowed = unwrapped(&page);
        let mut rest = flowed.as_str();
        let steps = event.remedy.iter().flat_map(|step| [&*step.text, &*step.command]);
        for part in [&*event.summary].into_iter().chain(steps).chain(["blkid", "EINVAL"]) {
            let found = rest.split_once(&unwrapped(part));
            (_, rest) =
                found.with_context(|| format!("{part:?} is missing or early in:\n{page}"))?;
        }
        Ok(())
    });
}

#[test]
fn explain_is_coloured_on_a_terminal() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let volume = founding::blank_read_only(node, "blank", Lookup::Path)?;
        rig.failed_mount(&volume, "unformatted_read_only")?;
        let terminal = openpty(None, None)?;
        let mut explain = rig.mountscope.command(&["explain", &volume.id]);
        let _explain = Process::spawn(explain.env("TERM", "xterm").stdout(terminal.slave))?;
        drop(explain);
        let mut page = Vec::new();
        // A terminal ends with EIO.
        let _ = File::from(terminal.master).read_to_end(&mut page);
        let page = String::from_utf8(page)?;
        assert!(page.contains("\x1b[") && page.contains("unformatted_read_only"), "{page:?}");
        Ok(())
    });
}

#[test]
fn explain_shows_where_a_healthy_volumes_time_went() {
    isolated(|node| {
        let rig = Rig::start(node)?;
        let volume = blank_volume(node, "healthy")?;
        rig.kubelet.mount(&volume)?;
        rig.await_calls("NodePublishVolume", "OK", 1)?;
        let events = rig.explain(&volume.pv)?;
        assert!(events.iter().all(|event| event.kind == "healthy" && event.cause.is_empty()));
        let mkfs =
            events.iter().find_map(|event| event.exec("mkfs.ext4").ok()).context("no mkfs")?;
        assert!(mkfs.seconds > Some(0.0), "{mkfs:?}");
        Ok(())
    });
}

#[test]
fn explain_lists_the_candidates_for_an_unknown_or_ambiguous_name() {
    isolated(|node| {
        let rig = Rig::start(node)?;
        // One volume's id is the other's PV.
        let first = blank_volume(node, "first")?;
        let second = Volume { id: first.pv.clone(), ..blank_volume(node, "second")? };
        rig.kubelet.mount(&first)?;
        rig.kubelet.mount(&second)?;
        rig.await_calls("NodePublishVolume", "OK", 2)?;
        for name in ["no-such-volume", &first.pv] {
            let message = complaint(&mut rig.mountscope.command(&["explain", name]), 1)?;
            for volume in [&first, &second] {
                assert!(message.contains(&volume.id) || message.contains(&volume.pv), "{message}");
            }
        }
        Ok(())
    });
}

#[test]
fn explain_reads_event_lines_when_the_agent_is_gone() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let blank = founding::blank_read_only(node, "blank", Lookup::Path)?;
        let split = founding::partitioned(node, "split", Lookup::Path)?;
        rig.failed_mount(&blank, "unformatted_read_only")?;
        let event = rig.failed_mount(&split, "partitioned_device")?;
        let file = "/run/events.jsonl";
        fs::write(
            file,
            rig.agent.stop()?.into_iter().map(|event| event.line + "\n").collect::<String>(),
        )?;

        for source in [file, "-"] {
            let args = ["explain", &split.id, "--from", source, "--output", "json"];
            let lines = run(rig.mountscope.unprivileged_command(&args).stdin(File::open(file)?))?;
            let summaries: Vec<_> =
                Event::parse_lines(&lines)?.into_iter().map(|event| event.summary).collect();
            assert_eq!(summaries, [event.summary.as_str()]);
        }
        Ok(())
    });
}

#[test]
fn watch_shows_calls_steps_and_events_as_they_happen() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let _watch = rig.watch(node, "json")?;
        let volume = founding::partitioned(node, "split", Lookup::Path)?;
        rig.failed_mount(&volume, "partitioned_device")?;
        for (pointer, value) in [
            ("/call/code", "Internal"),
            ("/step/program", "blkid"),
            ("/step/errno", "EINVAL"),
            ("/event/cause", "partitioned_device"),
        ] {
            wait::until(pointer, || {
                let log = node.read_log("watch-json")?;
                let mut lines = log.lines().filter_map(|line| line.parse::<Value>().ok());
                Ok(lines.any(|line| line.pointer(pointer).is_some_and(|found| found == value)))
            })?;
        }
        Ok(())
    });
}

#[test]
fn check_passes_on_a_fit_node_and_names_each_thing_that_another_lacks() {
    isolated(|node| {
        let mountscope = Mountscope::locate(node, None)?;
        run(&mut mountscope.command(&["check"]))?;

        hide_btf()?;
        let output = mountscope.unprivileged_command(&["check"]).output()?;
        assert_eq!(output.status.code(), Some(1));
        let report = String::from_utf8([output.stdout, output.stderr].concat())?;
        for remedy in ["CONFIG_DEBUG_INFO_BTF", "CAP_"] {
            assert!(report.contains(remedy), "no {remedy} in:\n{report}");
        }
        Ok(())
    });
}
