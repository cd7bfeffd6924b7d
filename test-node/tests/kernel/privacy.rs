//! What the agent must not capture, and must not repeat.

use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use anyhow::Result;
use test_node::agent;
use test_node::csi::Empty;
use test_node::kubelet::Volume;
use test_node::node::{DriverSpec, KUBELET_ROOT, Node, SHARED};
use test_node::plugin::{Lookup, Prelude};
use test_node::{founding, wait};
use tonic::Code;

use crate::harness::*;

/// Part of every planted secret.
const CANARY: &str = "canary";

fn with_secrets(mut volume: Volume) -> Volume {
    let tokens = r#"{"vault":{"token":"ey.canary-bearer-4.sig"}}"#;
    volume.secrets.insert("innocent".into(), "canary-from-secrets-1".into());
    volume.volume_context.extend([
        ("apiToken".into(), "canary-from-context-2".into()),
        ("endpoint".into(), "https://admin:canary-in-url-3@array.example.org/".into()),
        ("csi.storage.k8s.io/serviceAccount.tokens".into(), tokens.into()),
    ]);
    volume.flag("password=canary-from-flags-5")
}

#[test]
fn secrets_appear_in_no_output_even_when_the_plugin_repeats_them() {
    isolated(|node| {
        // In two writes, so that a secret spans them.
        let script =
            r#"all="$*"; printf 'refused: %s' "${all%%ry-*}"; echo "ry-${all#*ry-}"; exit 1"#;
        let spec = DriverSpec::default().with_program("array-login", script);
        let mut rig = Rig::with(node, &spec, &["--record", RECORDING])?;
        let _watches = [rig.watch(node, "json")?, rig.watch(node, "text")?];

        let leak = Prelude::Leak("array-login".into());
        let leaky = with_secrets(blank_volume(node, "leaky")?).quirk(|q| q.prelude = Some(leak));
        let status = refusal(rig.kubelet.mount(&leaky), Code::Internal)?;
        assert_eq!(status.message().matches(CANARY).count(), 10);
        let event = rig.first_event(&leaky, "failed", "helper_failed")?;
        let login = event.exec("array-login")?;
        for redacted in [&login.args.join(" "), &login.output, &event.call()?.message] {
            assert!(redacted.contains("<redacted>"), "{redacted}");
        }

        // Here the flag reaches mount's argv and the kernel.
        let flagged = with_secrets(blank_volume(node, "flagged")?);
        refusal(rig.kubelet.mount(&flagged), Code::Internal)?;
        let event = rig.agent.await_event("the mount", |event| event.volume.id == flagged.id)?;
        assert!(event.syscall("mount", Some("EINVAL"))?.options.contains("password=<redacted>"));
        wait::until("watch", || Ok(node.read_log("watch-json")?.contains(&event.incident)))?;

        let mut outputs = vec![rig.agent.metrics()?.0];
        for format in ["text", "json"] {
            outputs.push(node.read_log(&format!("watch-{format}"))?);
            outputs.push(rig.ask(&["status", "--output", format])?);
            outputs.push(rig.ask(&["explain", &leaky.id, "--output", format])?);
            outputs.push(rig.ask(&["explain", &flagged.id, "--output", format])?);
        }
        outputs.extend(rig.agent.stop()?.into_iter().map(|event| event.line));
        outputs.push(node.read_log(agent::LOG)?);
        outputs.push(String::from_utf8_lossy(&fs::read(RECORDING)?).into());
        outputs.push(rig.ask(&["replay", RECORDING])?);
        for line in outputs.iter().flat_map(|output| output.lines()) {
            assert!(!line.contains(CANARY), "leaked: {line}");
        }
        Ok(())
    });
}

/// The bytes captured up to now. A call that is seen shows that nothing older is on its way.
fn captured_bytes(rig: &Rig) -> Result<f64> {
    let probes = rig.agent.metrics()?.sum("csi_calls_total", &[("method", "Probe")]);
    let Empty {} = rig.kubelet.call("/csi.v1.Identity/Probe", Empty {})?;
    rig.await_calls("Probe", "OK", probes as u32 + 1)?;
    Ok(rig.agent.metrics()?.sum("captured_bytes_total", &[]))
}

fn fail_a_mount_behind(node: &Node, spec: &DriverSpec) -> Result<()> {
    let volume = founding::blank_read_only(node, "unseen", Lookup::Path)?;
    refusal(spec.start(node)?.kubelet().stage(&volume), Code::Internal).map(drop)
}

#[test]
fn no_byte_of_a_socket_in_a_pods_folder_reaches_the_agent() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        assert!(captured_bytes(&rig)? > 0.0);
        rig.assert_quiet()?;
        let before = rig.agent.metrics()?.sum("captured_bytes_total", &[]);

        // The second is dressed up as kubelet's own folder. A socket's address must be short.
        let volumes = rig.kubelet.pod_folder(&Volume::new("tenant")?).join("volumes");
        for folder in ["sockets", "plugins/driver"] {
            let socket_folder = volumes.join(folder);
            fail_a_mount_behind(node, &DriverSpec { socket_folder, ..DriverSpec::new("tenant") })?;
        }
        rig.assert_quiet()?;
        assert_eq!(rig.agent.metrics()?.sum("captured_bytes_total", &[]), before);
        Ok(())
    });
}

#[test]
fn a_socket_in_the_plugins_folder_that_is_not_grpc_is_let_go() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let socket = Path::new(KUBELET_ROOT).join("plugins/admin.sock");
        let listener = UnixListener::bind(&socket)?;
        let mut client = UnixStream::connect(&socket)?;
        let (mut server, _) = listener.accept()?;
        thread::spawn(move || io::copy(&mut server, &mut io::sink()));

        client.write_all(b"POST /upload HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
        rig.assert_quiet()?;
        let before = captured_bytes(&rig)?;
        let chunk = [b'x'; 4096];
        (0..256).try_for_each(|_| client.write_all(&chunk))?;
        let added = captured_bytes(&rig)? - before;
        assert!(added < chunk.len() as f64, "{added} bytes were captured");
        Ok(())
    });
}

#[test]
fn nothing_of_an_excluded_driver_is_captured() {
    isolated(|node| {
        let excluded = DriverSpec::new("vault.example.org");
        let mut rig =
            Rig::with(node, &DriverSpec::default(), &["--exclude-driver", &excluded.name])?;
        let vault = excluded.start(node)?;
        // The agent has to learn the name before it can exclude the socket.
        rig.assert_quiet()?;
        let before = rig.agent.metrics()?.sum("captured_bytes_total", &[]);

        let unseen = founding::partitioned(node, "unseen", Lookup::Path)?;
        refusal(vault.kubelet().stage(&unseen), Code::Internal)?;
        rig.assert_quiet()?;
        let metrics = rig.agent.metrics()?;
        assert_eq!(metrics.sum("captured_bytes_total", &[]), before);
        assert_eq!(metrics.sum("csi_calls_total", &[("method", "NodeStageVolume")]), 0.0);

        let seen = founding::partitioned(node, "seen", Lookup::Path)?;
        rig.failed_mount(&seen, "partitioned_device").map(drop)
    });
}

#[test]
fn minimal_evidence_names_the_cause_without_values_output_or_the_plugins_text() {
    isolated(|node| {
        let spec = DriverSpec::default().with_program("arrayctl", "echo canary-output; exit 1");
        let mut rig = Rig::with(node, &spec, &["--evidence", "minimal", "--record", RECORDING])?;
        let split = founding::partitioned(node, "split", Lookup::Path)?.flag("commit=86413");
        let helped = volume_needing(node, &["arrayctl", "--pool=canary-option", "canary-word"])?;
        let excuse = Prelude::Fail("canary-text".into());
        let refused = blank_volume(node, "refused")?.quirk(|q| q.prelude = Some(excuse));
        for (volume, cause) in
            [(&split, "partitioned_device"), (&helped, "helper_failed"), (&refused, "plugin_error")]
        {
            refusal(rig.kubelet.mount(volume), Code::Internal)?;
            rig.first_event(volume, "failed", cause)?;
        }

        let mut outputs: Vec<_> = rig.agent.stop()?.into_iter().map(|event| event.line).collect();
        outputs.push(String::from_utf8_lossy(&fs::read(RECORDING)?).into());
        for line in outputs.iter().flat_map(|output| output.lines()) {
            assert!(!line.contains(CANARY) && !line.contains("=86413"), "not minimal: {line}");
        }
        Ok(())
    });
}

#[test]
fn secrets_that_only_the_plugin_knows_appear_in_no_output() {
    isolated(|node| {
        let spec = ["iscsiadm", "nvme", "cryptsetup", "dmsetup"]
            .into_iter()
            .fold(DriverSpec::default(), |spec, name| spec.with_program(name, "exit 0"))
            .with_program("vault", "echo canaryB7Qx; echo canaryC8Ry >&2")
            // A file where a shell parks its stdout does not make this stderr.
            .with_program(
                "keyring",
                "exec bash -c 'exec 10</dev/null; printf %s%s cana ryL8; exit 1'",
            )
            .with_program(
                "arrayctl",
                r#"echo canaryD9Sz; echo "login refused for $2" >&2; exit 1"#,
            );
        let mut rig = Rig::with(node, &spec, &["--record", RECORDING])?;
        let key = format!("{SHARED}/key");
        fs::write(&key, "canaryA6Pw\n")?;
        let commands: [&[&str]; 8] = [
            &["cat", &key],
            &["vault", "read"],
            &["keyring"],
            &["iscsiadm", "--name", "node.session.auth.password", "--value=canaryE1"],
            &["env", "nvme", "connect", "-S", "canaryF2"],
            &["sh", "-c", "echo -n canaryG3 | cryptsetup open /dev/sdz data"],
            &["dmsetup", "create", "data", "--table", "0 8 crypt aes-xts-plain64 canaryH4 0 8:1 0"],
            &["arrayctl", "login", "canaryI5"],
        ];
        let steps = commands.map(|argv| Prelude::Discreetly(strings(argv)));
        let mut volume = failing_after(Volume::new("discreet")?, &steps, "it went wrong");
        // Outside the request, from which the agent would learn them.
        std::mem::take(&mut volume.quirks).save_for(&volume.id)?;
        volume.volume_context.extend([
            ("bucket".into(), "s3://KEY:canary/J6@bucket".into()),
            ("source".into(), "user:canaryK7@tcp(host)/db".into()),
        ]);
        let event = rig.failed_mount(&volume, "helper_failed")?;
        assert!(
            event.exec("arrayctl")?.output.contains("login refused for <redacted>"),
            "{}",
            event.line
        );
        assert!(event.exec("cryptsetup")?.args.contains(&"/dev/sdz".into()), "{}", event.line);
        rig.agent.stop()?;
        for line in [event.line, fs::read_to_string(RECORDING)?].iter().flat_map(|own| own.lines())
        {
            assert!(!line.contains(CANARY), "leaked: {line}");
        }
        Ok(())
    });
}

/// Random, and in no request.
const KEY: &str = "q8ZrT2vLx0NcWb5HyK7dPm3sJf9GaE4u";

/// A volume for which the plugin does these things and fails. They are not in its request.
fn failing_unannounced(name: &str, steps: &[Prelude]) -> Result<Volume> {
    let mut volume = failing_after(Volume::new(name)?, steps, "it went wrong");
    std::mem::take(&mut volume.quirks).save_for(&volume.id)?;
    Ok(volume)
}

fn bundle_of(rig: &Rig, volume: &Volume) -> Result<String> {
    let archive = format!("{SHARED}/bundle.tar.gz");
    rig.ask(&["bundle", &volume.id, "--to", &archive])?;
    let bundle = test_node::process::run(Command::new("tar").args(["-xzOf", &archive]))?;
    assert!(bundle.contains("mountscope_recording"), "{bundle}");
    Ok(bundle)
}

/// Stops the agent, and searches all that it has written.
fn assert_nowhere(node: &Node, rig: &mut Rig, volume: &Volume, texts: &[&str]) -> Result<()> {
    let mut outputs = vec![bundle_of(rig, volume)?];
    outputs.extend(rig.agent.stop()?.into_iter().map(|event| event.line));
    outputs.extend([node.read_log(agent::LOG)?, fs::read_to_string(RECORDING)?]);
    for line in outputs.iter().flat_map(|output| output.lines()) {
        assert!(texts.iter().all(|text| !line.contains(text)), "leaked: {line}");
    }
    Ok(())
}

#[test]
fn a_key_in_the_plugins_log_or_in_a_scripts_trace_is_masked() {
    isolated(|node| {
        let spec = DriverSpec::default()
            .with_program("vendorctl", "exit 1")
            .with_program("attach", &format!("set -x; vendorctl -x {KEY}; exit 1"));
        let mut rig = Rig::with(node, &spec, &["--record", RECORDING])?;
        let login = Prelude::Log(format!("login as admin with {KEY} was refused"));
        let volume = failing_unannounced("keyed", &[login, Prelude::Ask(strings(&["attach"]))])?;
        let event = rig.failed_mount(&volume, "helper_failed")?;
        assert!(event.line.contains("login as admin with <redacted> was"), "{}", event.line);
        assert!(event.exec("attach")?.output.contains("vendorctl -x <redacted>"), "{}", event.line);
        assert_nowhere(node, &mut rig, &volume, &[KEY])
    });
}

#[test]
fn the_names_of_files_that_a_plugin_lists_are_withheld() {
    isolated(|node| {
        let folder = format!("{SHARED}/tenant");
        fs::create_dir_all(format!("{folder}/payroll"))?;
        fs::write(format!("{folder}/payroll/layoffs.xlsx"), "")?;
        let script = format!("set -x; left=$(ls -R {folder}); cd {folder}; du */* */*/x; exit 1");
        let spec = DriverSpec::default().with_program("inspect", &script);
        let mut rig = Rig::with(node, &spec, &["--record", RECORDING])?;
        // The plugin logs each command with its output.
        let commands: [&[&str]; 4] = [
            &["ls", "-lR", &folder],
            &["env", "find", &folder],
            &["tar", "-cvf", "/dev/null", &folder],
            &["inspect"],
        ];
        let volume =
            failing_unannounced("listed", &commands.map(|argv| Prelude::Ask(strings(argv))))?;
        let event = rig.failed_mount(&volume, "helper_failed")?;
        assert!(event.exec("du")?.output.contains("cannot access"), "{}", event.line);
        assert!(event.steps.iter().any(|step| step.text.contains("-lR")), "{}", event.line);
        assert_nowhere(node, &mut rig, &volume, &["payroll", "layoffs"])
    });
}

#[test]
fn a_log_line_that_only_timing_links_is_not_in_the_bundle() {
    isolated(|node| {
        let mut rig = Rig::start(node)?;
        let line = Prelude::LogInBackground("cannot renew the lease of acme/payroll".into());
        let volume = failing_unannounced("ours", &[line])?;
        let event = rig.failed_mount(&volume, "plugin_error")?;
        assert!(event.line.contains("payroll") && event.line.contains("timing"), "{}", event.line);
        let bundle = bundle_of(&rig, &volume)?;
        assert!(bundle.contains("it went wrong") && !bundle.contains("payroll"), "{bundle}");
        Ok(())
    });
}
