//! What the stress tests need beyond the kernel tests' harness.

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs, io, thread};

use anyhow::{Context, Result, ensure};
use test_node::agent::{Agent, Metrics, get};
use test_node::founding;
use test_node::kubelet::{Kubelet, Volume};
use test_node::node::{KUBELET_ROOT, Node, isolation};
use test_node::plugin::{Lookup, MountApi, Prelude};
use test_node::wait;
use tonic::Code;

pub use crate::harness::*;

pub const API_SOCKET: &str = "/run/mountscope/api.sock";

/// In place of the harness's own, which finds only the kernel tests by their names.
pub fn isolated(body: impl FnOnce(&Node) -> Result<()>) {
    if Node::current().is_some() {
        return crate::harness::isolated(body);
    }
    let (tests, test) = (env::current_exe().unwrap(), thread::current());
    let output = isolation::run(env!("CARGO_BIN_EXE_test-node").as_ref(), |command| {
        command.arg(tests).args(["--exact", test.name().unwrap(), "--nocapture"])
    })
    .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

/// For a test that floods, or relies on, the records that every agent gets of the whole kernel.
pub fn isolated_from_storms(body: impl FnOnce(&Node) -> Result<()>) {
    static NODE_WIDE_RECORDS: Mutex<()> = Mutex::new(());
    let _alone = NODE_WIDE_RECORDS.lock().unwrap_or_else(PoisonError::into_inner);
    isolated(body);
}

/// A swamped agent answers 503 for a while, and a scraper would come back too.
pub fn page(path: &str) -> Result<String> {
    wait::for_some(path, || Ok(get(path).ok()))
}

pub fn metric(name: &str, labels: &[(&str, &str)]) -> Result<f64> {
    Ok(Metrics(page("/metrics")?).sum(name, labels))
}

/// Waits for a metric to rise to exactly `count`, for as long as it keeps rising.
pub fn await_count(name: &str, labels: &[(&str, &str)], count: u32) -> Result<()> {
    let mut reached = 0.0;
    while reached < f64::from(count) {
        let what = format!("{name} to rise from {reached} to {count}");
        reached =
            wait::for_some(&what, || Ok(Some(metric(name, labels)?).filter(|n| *n > reached)))?;
    }
    ensure!(reached == f64::from(count), "{name} is {reached}, and not {count}");
    Ok(())
}

pub fn lost(stage: &str) -> Result<f64> {
    metric("lost_total", &[("stage", stage)])
}

pub fn await_loss(stage: &str) -> Result<()> {
    wait::until(&format!("a loss at the stage {stage}"), || Ok(lost(stage)? > 0.0))
}

/// A volume that mounts with no device and no helper.
pub fn memory_volume(name: &str) -> Result<Volume> {
    Ok(sourced_volume(name, "tmpfs", "tmpfs")?.quirk(|q| q.mount_api = MountApi::Classic))
}

/// A volume that the plugin refuses with this text.
pub fn refused_volume(name: &str, text: &str) -> Result<Volume> {
    Ok(memory_volume(name)?.quirk(|q| q.prelude = Some(Prelude::Fail(text.into()))))
}

/// Fails a call whose event is several KiB long.
pub fn fail_at_length(kubelet: &Kubelet) -> Result<()> {
    let mut volume = refused_volume("wordy", &"no room at all ".repeat(200))?;
    volume.id += &"-long".repeat(190);
    refusal(kubelet.stage(&volume), Code::Internal).map(drop)
}

/// A cause that takes the request, a helper's output and the reply to name.
pub fn assert_still_explains(node: &Node, rig: &mut Rig) -> Result<()> {
    let volume = founding::blank_read_only(node, "witness", Lookup::Path)?;
    rig.failed_mount(&volume, "unformatted_read_only")?;
    page("/healthz").map(drop)
}

/// A `csi.sock` beside the real plugin's, on which this process reads all and answers nothing.
pub fn serve_mutely() -> Result<PathBuf> {
    let folder = Path::new(KUBELET_ROOT).join("plugins/mute.example.org");
    fs::create_dir(&folder)?;
    let socket = folder.join("csi.sock");
    let listener = UnixListener::bind(&socket)?;
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            thread::spawn(move || io::copy(&mut stream, &mut io::sink()));
        }
    });
    Ok(socket)
}

/// Measures how far the agent's memory rises above what it is now.
pub struct MemoryWatch {
    pid: i32,
    start_kibibytes: u64,
}

impl MemoryWatch {
    pub fn start(agent: &Agent) -> Result<Self> {
        let pid = agent.process.pid().cast_signed();
        // The peak so far is that of reading the kernel's BTF.
        fs::write(format!("/proc/{pid}/clear_refs"), "5")?;
        Ok(Self { pid, start_kibibytes: peak_kibibytes(pid)? })
    }

    pub fn assert_rose_less_than(&self, mebibytes: u64) -> Result<()> {
        let rise = peak_kibibytes(self.pid)?.saturating_sub(self.start_kibibytes) >> 10;
        ensure!(rise < mebibytes, "the agent's memory rose by {rise} MiB");
        Ok(())
    }
}

fn peak_kibibytes(pid: i32) -> Result<u64> {
    procfs::process::Process::new(pid)?.status()?.vmhwm.context("the agent has ended")
}
