//! What every test needs: a node, a driver and the agent, and the words to judge events with.

use std::any::type_name;
use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::{self, Command};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use test_node::agent::{Agent, Event, Mountscope, Step};
use test_node::csi::Empty;
use test_node::kubelet::{Kubelet, Outcome, Volume};
use test_node::node::container::{Container, Propagation};
use test_node::node::{Driver, DriverSpec, Gate, Image, Node, SHARED, isolation};
use test_node::plugin::{Lookup, MountApi, Prelude, Source};
use test_node::process::Process;
use test_node::services::fuse;
use test_node::wait;
use tonic::{Code, Status};

/// When the agent takes its last look at the result of a call.
const LAST_CHECK: Duration = Duration::from_millis(1500);
/// How often it looks again at every volume.
const AUDIT_PERIOD: Duration = Duration::from_secs(5);
/// For the look itself, and its event.
const MARGIN: Duration = Duration::from_millis(500);
const STALL_AFTER: Duration = Duration::from_secs(1);
const WATCHDOG: Duration = Duration::from_secs(120);

pub const RECORDING: &str = "/run/recording";

/// Runs the calling test again on a node of its own, and there runs `body`, which must be a closure
/// written in the test: the test's name is read from its type.
pub fn isolated<F: FnOnce(&Node) -> Result<()>>(body: F) {
    if let Some(node) = Node::current() {
        return run_here(&node, body);
    }
    let name = type_name::<F>().trim_start_matches("kernel::").trim_end_matches("::{{closure}}");
    let tests = std::env::current_exe().unwrap();
    let output = isolation::run(env!("CARGO_BIN_EXE_test-node").as_ref(), |command| {
        command.arg(tests).args(["--exact", name, "--nocapture", "--color", "never"])
    })
    .unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{stderr}");
    assert!(stdout.contains("1 passed"), "no test is called {name}: {stdout}");
}

fn run_here(node: &Node, body: impl FnOnce(&Node) -> Result<()>) {
    let watched = node.clone();
    thread::spawn(move || {
        thread::sleep(wait::scaled(WATCHDOG));
        eprintln!("the test hangs");
        watched.print_logs();
        process::exit(1);
    });
    match panic::catch_unwind(AssertUnwindSafe(|| body(node))) {
        Ok(Ok(())) => return,
        Ok(Err(error)) => eprintln!("error: {error:?}"),
        Err(_already_printed) => {}
    }
    node.print_logs();
    process::exit(1);
}

/// The agent, and one driver that started after it.
pub struct Rig {
    pub mountscope: Mountscope,
    pub agent: Agent,
    pub driver: Driver,
    pub kubelet: Kubelet,
}

impl Rig {
    pub fn start(node: &Node) -> Result<Self> {
        Self::with(node, &DriverSpec::default(), &[])
    }

    pub fn with(node: &Node, spec: &DriverSpec, flags: &[&str]) -> Result<Self> {
        let mountscope = Mountscope::locate(node, None)?;
        let agent = mountscope.start(flags)?;
        let driver = spec.start(node)?;
        Ok(Self { mountscope, agent, kubelet: driver.kubelet(), driver })
    }

    /// With an agent that soon takes an unfinished operation for a stall.
    pub fn impatient(node: &Node, spec: &DriverSpec) -> Result<Self> {
        Self::with(node, spec, &["--stall-after", &stall_after()])
    }

    /// Stops the agent, and gives the events of its run. `meanwhile` happens unseen.
    pub fn restart_agent(
        &mut self,
        meanwhile: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Vec<Event>> {
        let events = self.agent.stop()?;
        meanwhile(self)?;
        self.agent = self.mountscope.start(&[])?;
        Ok(events)
    }

    /// The first event about the volume, which must have this kind and cause.
    pub fn first_event(&mut self, volume: &Volume, kind: &str, cause: &str) -> Result<Event> {
        let event = self.agent.await_event(cause, |event| event.volume.id == volume.id)?;
        assert_verdict(&event, kind, cause);
        assert_eq!(event.volume.driver, self.driver.name);
        Ok(event)
    }

    /// Mounts a volume that the plugin must refuse, and gives the event that names this cause.
    pub fn failed_mount(&mut self, volume: &Volume, cause: &str) -> Result<Event> {
        let status = refusal(self.kubelet.mount(volume), Code::Internal)?;
        let event = self.first_event(volume, "failed", cause)?;
        assert_eq!(event.call()?.code, "Internal");
        assert_eq!(event.call()?.message, status.message());
        Ok(event)
    }

    /// Starts to stage a volume, and returns once the work is held at the gate.
    pub fn stage_up_to(&self, gate: &mut Gate, volume: &Volume) -> Result<JoinHandle<Outcome>> {
        let call = self.kubelet.begin(Kubelet::stage, volume);
        gate.await_arrival()?;
        Ok(call)
    }

    pub fn assert_resolved(&mut self, incident: &Event, reason: &str) -> Result<()> {
        let resolved = self.agent.await_event("the incident's end", |event| {
            event.kind == "resolved" && event.incident == incident.incident
        })?;
        assert_eq!((&*resolved.reason, &resolved.cause), (reason, &incident.cause));
        Ok(())
    }

    /// Waits until exactly this many calls of the driver's have ended so.
    pub fn await_calls(&self, method: &str, code: &str, count: u32) -> Result<()> {
        let labels = [("driver", &*self.driver.name), ("method", method), ("code", code)];
        self.agent.await_metric("csi_calls_total", &labels, count)
    }

    /// Every event so far, after time for late ones to come.
    pub fn settled_events(&mut self) -> Result<Vec<Event>> {
        thread::sleep(LAST_CHECK + wait::scaled(MARGIN));
        self.agent.process.ensure_running()?;
        self.agent.events()
    }

    pub fn assert_quiet(&mut self) -> Result<()> {
        let lines: Vec<_> = self.settled_events()?.into_iter().map(|event| event.line).collect();
        ensure!(lines.is_empty(), "false alarm:\n{}", lines.join("\n"));
        Ok(())
    }

    /// Also waits for the agent's next look at volumes that no call touches.
    pub fn assert_quiet_through_an_audit(&mut self) -> Result<()> {
        thread::sleep(AUDIT_PERIOD - LAST_CHECK);
        self.assert_quiet()
    }

    /// Mounts and unmounts the volumes. The agent must see that, and say nothing in either state.
    pub fn assert_quiet_life(&mut self, volumes: &[Volume]) -> Result<()> {
        let count = u32::try_from(volumes.len())?;
        volumes.iter().try_for_each(|volume| self.kubelet.mount(volume))?;
        self.await_calls("NodePublishVolume", "OK", count)?;
        self.assert_quiet()?;
        volumes.iter().try_for_each(|volume| self.kubelet.unmount(volume))?;
        self.await_calls("NodeUnpublishVolume", "OK", count)?;
        self.assert_quiet()
    }

    /// What a mountscope command that must succeed prints.
    pub fn ask(&self, args: &[&str]) -> Result<String> {
        test_node::process::run(&mut self.mountscope.command(args))
    }

    pub fn explain(&self, name: &str) -> Result<Vec<Event>> {
        Event::parse_lines(&self.ask(&["explain", name, "--output", "json"])?)
    }

    /// Waits until `explain` leads with this verdict, and gives its event that has the checks.
    pub fn await_verdict(&self, volume: &Volume, kind: &str) -> Result<Event> {
        let mut last = Vec::new();
        let found = wait::for_some(kind, || {
            last = self.explain(&volume.id).unwrap_or_default();
            let is_settled = |event: &&Event| {
                !event.checks.is_empty() && !event.summary.contains("about to check")
            };
            Ok(last
                .iter()
                .find(is_settled)
                .filter(|event| event.kind == kind && last[0].kind == kind)
                .cloned())
        });
        let found = found.with_context(|| format!("{last:#?}"))?;
        ensure!(kind == "healthy" || last.iter().all(|event| event.kind != "healthy"), "{last:#?}");
        Ok(found)
    }

    /// Starts `mountscope watch` with the log `watch-FORMAT`, and waits until it shows calls.
    pub fn watch(&self, node: &Node, format: &str) -> Result<Process> {
        let log = format!("watch-{format}");
        let watch =
            node.spawn(&log, &mut self.mountscope.command(&["watch", "--output", format]))?;
        wait::until("watch to connect", || {
            let Empty {} = self.kubelet.call("/csi.v1.Node/NodeGetCapabilities", Empty {})?;
            Ok(node.read_log(&log)?.contains("NodeGetCapabilities"))
        })?;
        Ok(watch)
    }
}

/// A value for `--stall-after`.
pub fn stall_after() -> String {
    format!("{}ms", wait::scaled(STALL_AFTER).as_millis())
}

pub fn hide_btf() -> Result<()> {
    Ok(mount(Some("tmpfs"), "/sys/kernel/btf", Some("tmpfs"), MsFlags::empty(), None::<&str>)?)
}

/// A FUSE daemon that has stopped, and a folder whose lookup waits for it.
pub fn frozen_folder(node: &Node) -> Result<(Process, String)> {
    let root = Path::new(SHARED).join("frozen");
    let daemon = node.mount_fuse(&root)?;
    daemon.freeze()?;
    Ok((daemon, text(&root.join(fuse::FOLDER))))
}

/// A volume on the image, whose request holds the device's path.
pub fn volume_on(name: &str, image: Image) -> Result<Volume> {
    Volume::new(name)?.on(image.attach()?, Lookup::Path)
}

pub fn blank_volume(node: &Node, name: &str) -> Result<Volume> {
    volume_on(name, node.blank_image()?)
}

/// A volume whose request holds only a LUN, and whose errors name nothing.
pub fn anonymous_volume(name: &str, image: Image) -> Result<Volume> {
    Ok(Volume::new(name)?.on(image.attach()?, Lookup::Lun)?.quirk(|q| q.vague_errors = true))
}

/// Has the plugin do these things, and then fail with this text.
pub fn failing_after(volume: Volume, steps: &[Prelude], error: &str) -> Volume {
    let all = [steps, &[Prelude::Fail(error.into())]].concat();
    volume.quirk(|q| q.prelude = Some(Prelude::Sequence(all)))
}

/// A volume with no device.
pub fn sourced_volume(name: &str, fs_type: &str, source: &str) -> Result<Volume> {
    Ok(Volume::new(name)?.fs_type(fs_type).quirk(|q| q.source = Source::Named(source.into())))
}

/// A volume that the plugin binds with mount(2) itself: mount(8) would look at the folder first.
pub fn bound_volume(name: &str, folder: &str) -> Result<Volume> {
    Ok(sourced_volume(name, "", folder)?.quirk(|q| q.mount_api = MountApi::Classic))
}

pub fn for_another_pod(volume: &Volume) -> Result<Volume> {
    let Volume { pod, pod_uid, .. } = Volume::new("other")?;
    Ok(Volume { pod, pod_uid, ..volume.clone() })
}

pub fn fuse_volume(name: &str) -> Result<Volume> {
    Ok(Volume::new(name)?.quirk(|q| q.source = Source::Fuse))
}

/// A volume for which the plugin itself waits at the gate.
pub fn held_volume(node: &Node, gate: &Gate) -> Result<Volume> {
    Ok(blank_volume(node, "held")?.quirk(|q| q.prelude = Some(Prelude::Wait(gate.path()))))
}

/// A volume for which the plugin first runs this helper.
pub fn volume_needing(node: &Node, argv: &[&str]) -> Result<Volume> {
    Ok(blank_volume(node, argv[0])?.quirk(|q| q.prelude = Some(Prelude::Run(strings(argv)))))
}

/// Appends `sleep` to a command that sets something up for it, and waits until that is done.
pub fn sleeper(node: &Node, wrapper: &mut Command) -> Result<Process> {
    let mut process = node.spawn("sleeper", wrapper.args(["sleep", "infinity"]))?;
    let name = format!("/proc/{}/comm", process.pid());
    process
        .await_ready("sleep", || fs::read_to_string(&name).is_ok_and(|name| name == "sleep\n"))?;
    Ok(process)
}

/// A container that sleeps, with the volume's target at `/data`.
pub fn workload(node: &Node, rig: &Rig, volume: &Volume) -> Result<Process> {
    let mut container = Container::default();
    container.bind(&rig.kubelet.target_path(volume), "/data".as_ref(), Propagation::None);
    sleeper(node, &mut container.command(node)?)
}

pub fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

pub fn text(path: &Path) -> String {
    path.display().to_string()
}

pub fn finish(call: JoinHandle<Outcome>) -> Outcome {
    call.join().unwrap()
}

/// The error of a call that must fail with this code.
pub fn refusal<T>(outcome: Outcome<T>, code: Code) -> Result<Status> {
    let status = outcome.err().context("the call succeeded")?;
    ensure!(status.code() == code, "expected {code:?}, got {status:?}");
    Ok(status)
}

/// The stderr of a command that must exit with this code.
pub fn complaint(command: &mut Command, code: i32) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.code() == Some(code), "expected exit code {code}: {output:?}");
    Ok(String::from_utf8(output.stderr)?)
}

/// Whether `name` is in the text, and not as part of a longer name: loop1 is not loop12.
pub fn mentions(text: &str, name: &str) -> bool {
    text.match_indices(name).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + name.len()..]);
        !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
    })
}

#[track_caller]
pub fn assert_verdict(event: &Event, kind: &str, cause: &str) {
    assert_eq!((&*event.kind, &*event.cause), (kind, cause), "{}", event.line);
    assert_eq!(event.schema, 1);
    for field in [&event.time, &event.node, &event.incident, &event.summary, &event.advice] {
        assert!(!field.is_empty(), "a field is missing from {}", event.line);
    }
}

/// By its device, its id or its staging path.
pub fn step_names(step: &Step, volume: &Volume, kubelet: &Kubelet) -> bool {
    let Step { args, output, source, target, options, text: line, .. } = step;
    let words = format!("{args:?} {output} {source} {target} {options} {line}");
    let device = volume.device().trim_start_matches("/dev/");
    [device, &volume.id, &text(&kubelet.staging_path(volume))]
        .iter()
        .any(|name| mentions(&words, name))
}

#[track_caller]
pub fn assert_no_step_of(other: &Volume, event: &Event, kubelet: &Kubelet) {
    let stray = event.steps.iter().find(|step| step_names(step, other, kubelet));
    assert!(stray.is_none(), "{}'s {stray:?} is in {}", other.pv, event.line);
}

#[track_caller]
pub fn assert_summary_names(event: &Event, culprit: &str) {
    assert!(mentions(&event.summary, culprit), "{culprit} is not named in: {}", event.summary);
}

/// By its own path, or by the link that holds the volume's id.
#[track_caller]
pub fn assert_summary_names_device(event: &Event, volume: &Volume) {
    if !mentions(&event.summary, &format!("virtio-{}", volume.id)) {
        assert_summary_names(event, volume.device());
    }
}

/// By its name and its PID, since a name alone fits many processes.
#[track_caller]
pub fn assert_summary_names_sleeper(event: &Event, sleeper: &Process) {
    assert_summary_names(event, "sleep");
    assert_summary_names(event, &sleeper.pid().to_string());
}
