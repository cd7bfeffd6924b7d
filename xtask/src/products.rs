//! Builds the programs that tests and the demo run.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::setup::{self, announce};

pub const NODE_PACKAGES: &[&str] =
    &["util-linux", "mount", "fdisk", "e2fsprogs", "xfsprogs", "btrfs-progs", "iproute2"];
pub const GO_PACKAGES: &[&str] =
    &["golang-go", "golang-google-grpc-dev", "golang-google-protobuf-dev", "golang-k8s-utils-dev"];
/// Optimising the engine takes minutes, which only repeated runs win back.
pub const FOR_ONE_RUN: &str = "--config=profile.dev.package.mountscope-core.opt-level=0";
pub const GO_FIXTURE: &str = "test-node/fixtures/go";

/// Runs go in the fixture's folder, on Debian's libraries, with nothing to download.
pub fn go(sh: &Shell, args: &[&str]) -> Result<()> {
    let _inside = sh.push_dir(GO_FIXTURE);
    let cache = setup::target().join("go-cache");
    Ok(cmd!(sh, "go {args...}")
        .env("GO111MODULE", "off")
        .env("GOPATH", "/usr/share/gocode")
        .env("GOCACHE", cache)
        .env("CGO_ENABLED", "0")
        .run()?)
}

pub fn go_plugin(sh: &Shell) -> Result<PathBuf> {
    build_go_plugin(sh, "go-plugin")
}

/// For another architecture, as Go spells it.
pub fn go_plugin_for(sh: &Shell, architecture: &str) -> Result<PathBuf> {
    let _architecture = sh.push_env("GOARCH", architecture);
    build_go_plugin(sh, &format!("go-plugin-{architecture}"))
}

fn build_go_plugin(sh: &Shell, name: &str) -> Result<PathBuf> {
    setup::packages(sh, GO_PACKAGES)?;
    let plugin = setup::target().join("fixtures").join(name);
    go(sh, &["build", "-o", &plugin.to_string_lossy(), "."])?;
    Ok(plugin)
}

/// Installs the agent as a user would, from a git URL: that of a snapshot of the work tree.
pub fn installed_agent(sh: &Shell) -> Result<PathBuf> {
    static INSTALLED: OnceLock<PathBuf> = OnceLock::new();
    // Another build can be tested in its place.
    if let Some(agent) =
        INSTALLED.get().cloned().or(std::env::var_os("MOUNTSCOPE_BIN").map(PathBuf::from))
    {
        return Ok(agent);
    }
    announce("Installing the agent from a git URL");
    let (target, workspace) = (setup::target(), setup::workspace());
    let (snapshot, root) = (target.join("snapshot.git"), target.join("installed"));
    sh.remove_path(&snapshot)?;
    cmd!(sh, "git init -q --bare {snapshot}").quiet().run()?;
    // The same files give the same commit, which cargo then does not build again.
    let fixed = ["AUTHOR", "COMMITTER"].into_iter().flat_map(|who| {
        [("NAME", "xtask"), ("EMAIL", "xtask@localhost"), ("DATE", "2000-01-01T00:00:00Z")]
            .map(|(what, value)| (format!("GIT_{who}_{what}"), value))
    });
    let git = || {
        cmd!(sh, "git --git-dir {snapshot} --work-tree {workspace} -c commit.gpgsign=false")
            .envs(fixed.clone())
            .quiet()
    };
    git()
        .args([
            "add",
            "Cargo.toml",
            "Cargo.lock",
            ".gitignore",
            "agent",
            "agent-core",
            "agent-ebpf",
            "proto",
        ])
        .run()?;
    git()
        .args([
            "add",
            "test-node/Cargo.toml",
            "test-node/src/lib.rs",
            "xtask/Cargo.toml",
            "xtask/src/main.rs",
        ])
        .run()?;
    git().args(["commit", "-q", "--no-verify", "-m", "Snapshot"]).run()?;
    // cargo install takes an earlier commit's builds and generated code to be up to date.
    let (commit, stamp) = (git().args(["rev-parse", "HEAD"]).read()?, root.join("commit"));
    if !sh.read_file(&stamp).is_ok_and(|built| built == commit) {
        cmd!(sh, "cargo clean -p mountscope -p mountscope-core --release --target host-tuple")
            .run()?;
        sh.write_file(&stamp, commit)?;
    }
    let url = format!("file://{}", snapshot.display());
    let _outside = sh.push_dir(std::env::temp_dir());
    // Static, so that the image's tests can pack this very binary.
    let install = cmd!(
        sh,
        "cargo install --force --locked --git {url} mountscope --root {root} --target-dir {target} --target host-tuple"
    );
    install.env("RUSTFLAGS", "-C target-feature=+crt-static").run()?;
    Ok(INSTALLED.get_or_init(|| root.join("bin/mountscope")).clone())
}

/// Names a file of cargo's messages from building the test node's tests, so that nobody waits for cargo's lock.
pub const BUILT_TESTS: &str = "XTASK_BUILT_TESTS";

pub const ONLY_BUILD: [&str; 3] = ["--no-run", "--message-format", "json-render-diagnostics"];

pub fn build_tests(sh: &Shell, which: &[String]) -> Result<String> {
    Ok(cmd!(sh, "cargo test --locked --workspace {which...}").args(ONLY_BUILD).read()?)
}

/// The executable of one of the test node's integration tests.
pub fn test_binary(sh: &Shell, name: &str) -> Result<PathBuf> {
    let messages = match std::env::var_os(BUILT_TESTS) {
        Some(file) => sh.read_file(file)?,
        None => build_tests(sh, &[format!("--test={name}")])?,
    };
    test_among(&messages, name)
}

/// Finds it in cargo's JSON messages.
pub fn test_among(messages: &str, name: &str) -> Result<PathBuf> {
    let executables =
        messages.split("\"executable\":\"").skip(1).filter_map(|rest| rest.split('"').next());
    executables
        .into_iter()
        .find(|path| path.contains(&format!("/deps/{name}-")))
        .map(PathBuf::from)
        .context("cargo built no test")
}

/// A newcomer waits for this, and a release build takes far longer.
pub fn debug_agent(sh: &Shell) -> Result<PathBuf> {
    announce("Building the agent");
    cmd!(sh, "cargo build --locked {FOR_ONE_RUN} --workspace --bin mountscope --bin test-node")
        .run()?;
    Ok(setup::target().join("debug/mountscope"))
}

/// Runs one of the test node's programs against this agent.
pub fn run_on_test_node(
    sh: &Shell,
    agent: &Path,
    program: &str,
    args: &[impl AsRef<OsStr>],
) -> Result<()> {
    setup::packages(sh, NODE_PACKAGES)?;
    announce("Building the test node");
    cmd!(sh, "cargo build --locked --workspace --bin test-node --bin {program}").run()?;
    announce("Starting a test node in namespaces of its own");
    let test_node = setup::as_root(sh, &[])?.arg(setup::target().join("debug").join(program));
    // Unlike xshell, this passes stdin on.
    let status = Command::from(test_node.args(args).arg("--agent").arg(agent)).status()?;
    ensure!(status.success(), "the test node failed");
    Ok(())
}
