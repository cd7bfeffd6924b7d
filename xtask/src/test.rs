//! `cargo xtask test`: the tiers, and their summary.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use glob::{Pattern, glob};
use xshell::{Shell, cmd};

use crate::setup::{self, Unavailable, announce};
use crate::{corpus, deploy, ebpf, guests, lint, products};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Tier {
    /// Formatters, linters and type checkers
    Lint,
    /// The committed kernel programs are what their source compiles to
    Ebpf,
    /// Unit, property and replay tests; needs no privileges
    Unit,
    /// The agent, installed from a git URL, on this machine's kernel; needs root
    Kernel,
    /// The same under hostile peers, overload and faults
    Stress,
    /// The same on a real Kubernetes cluster
    Cluster,
    /// The same under a real Nomad
    Nomad,
    /// The chart, the image, the alert rules and the dashboard
    Deploy,
    /// The same on Debian's kernels under QEMU, with both hook sets
    Guests,
}

/// Most of these tests' time is spent waiting for the agent to stay quiet.
const KERNEL_TEST_THREADS: &str = "6";

/// Runs one of the test node's integration tests against the installed agent.
pub fn on_test_node(
    sh: &Shell,
    name: &str,
    threads: &str,
    variables: &[(&str, &OsStr)],
) -> Result<()> {
    drop(setup::as_root(sh, &[])?);
    setup::packages(sh, products::NODE_PACKAGES)?;
    let (agent, tests) = (products::installed_agent(sh)?, products::test_binary(sh, name)?);
    let mut variables = [variables, &[("MOUNTSCOPE_BIN", agent.as_os_str())]].concat();
    let recordings = sh.var_os(corpus::RECORDINGS);
    variables.extend(recordings.as_deref().map(|directory| (corpus::RECORDINGS, directory)));
    let outcome =
        setup::as_root(sh, &variables)?.arg(tests).args(["--test-threads", threads]).run();
    ensure!(outcome.is_ok(), "some {name} tests failed");
    Ok(())
}

/// Cargo's flags for the integration tests: the test node's, which need root, and the others.
fn integration_tests() -> Result<(Vec<String>, Vec<String>)> {
    let (mut with_root, mut without_root) = (Vec::new(), Vec::new());
    let root = Pattern::escape(&setup::workspace().to_string_lossy());
    let find = |pattern| glob(&format!("{root}/*/tests/{pattern}"));
    for file in find("*.rs")?.chain(find("*/main.rs")?) {
        let file = file?;
        let test = file.parent().filter(|_| file.ends_with("main.rs")).unwrap_or(&file);
        let needs_root = file.starts_with(setup::workspace().join("test-node"));
        let flags = if needs_root { &mut with_root } else { &mut without_root };
        flags.extend(test.file_stem().map(|name| format!("--test={}", name.display())));
    }
    ensure!(!with_root.is_empty() && !without_root.is_empty(), "no test files were found");
    Ok((with_root, without_root))
}

pub fn install_kubernetes(sh: &Shell) -> Result<()> {
    let server = "kubernetes-server=1.34";
    setup::programs(
        sh,
        &[
            ("etcd", "etcd"),
            ("kube-apiserver", server),
            ("kube-controller-manager", server),
            ("kube-scheduler", server),
            ("kubelet", "kubernetes-node=1.34"),
            ("kubectl", "kubernetes-client=1.34"),
        ],
    )?;
    setup::unpack(
        sh,
        "debian",
        &["containerd", "runc", "busybox-static", "containernetworking-plugins"],
    )
    .map(drop)
}

impl Tier {
    fn run(self, sh: &Shell) -> Result<()> {
        match self {
            Self::Lint => lint::run(sh),
            Self::Ebpf => ebpf::check(sh),
            Self::Unit => {
                let (_, tests) = integration_tests()?;
                let once = is_ci().then_some(products::FOR_ONE_RUN);
                Ok(cmd!(sh, "cargo test --locked --workspace --lib --bins {once...} {tests...}")
                    .run()?)
            }
            Self::Kernel => {
                setup::packages(sh, &["python3-grpcio"])?;
                let go_plugin = products::go_plugin(sh)?;
                on_test_node(
                    sh,
                    "kernel",
                    KERNEL_TEST_THREADS,
                    &[("MOUNTSCOPE_GO_FIXTURE", go_plugin.as_os_str())],
                )
            }
            Self::Stress => on_test_node(sh, "stress", "3", &[]),
            Self::Cluster => {
                install_kubernetes(sh)?;
                on_test_node(sh, "cluster", "1", &[])
            }
            Self::Nomad => {
                setup::programs(sh, &[("nomad", "nomad")])?;
                setup::unpack(
                    sh,
                    "debian",
                    &["containerd", "runc", "docker.io", "busybox-static"],
                )?;
                on_test_node(sh, "nomad", "2", &[])
            }
            Self::Deploy => deploy::test(sh),
            Self::Guests => guests::test(sh),
        }
    }
}

fn is_ci() -> bool {
    env::var("CI").is_ok_and(|value| value == "true")
}

enum Verdict {
    Passed,
    Skipped(String),
    Failed(String),
}

type Outcome = (Tier, Duration, Verdict);

impl Tier {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn judge(self, run: impl FnOnce() -> Result<()>) -> Outcome {
        let began = Instant::now();
        let verdict = match run() {
            Ok(()) => Verdict::Passed,
            Err(error) if error.is::<Unavailable>() && !is_ci() => {
                Verdict::Skipped(error.to_string())
            }
            Err(error) => Verdict::Failed(format!("{error:#}")),
        };
        (self, began.elapsed(), verdict)
    }

    fn run_here(self, sh: &Shell) -> Outcome {
        announce(&format!("Tier {}", self.name()));
        self.judge(|| self.run(sh))
    }

    /// In a process of its own, whose output is shown whole when it ends.
    fn run_apart(self, xtask: &Path, agent: Option<&Path>) -> Outcome {
        announce(&format!("Tier {} has started", self.name()));
        self.judge(|| {
            let log = setup::target().join(format!("{}.log", self.name()));
            let file = File::create(&log)?;
            let mut task = Command::new("nice");
            // What only computes gives way to what waits for a deadline.
            task.args(["-n", if COMPILING.contains(&self) { "19" } else { "0" }]).arg(xtask);
            task.env(products::BUILT_TESTS, built_tests());
            task.args(["test", &self.name()])
                .envs(agent.map(|agent| ("MOUNTSCOPE_BIN", agent)))
                .env(setup::LISTS_ARE_FRESH, "1");
            let status = task.stdout(file.try_clone()?).stderr(file).status()?;
            let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
            println!("{text}");
            if let Some((_, reason)) = text.rsplit_once(SKIPPED) {
                bail!(Unavailable(reason.trim().to_owned()));
            }
            ensure!(status.success(), "see {}", log.display());
            Ok(())
        })
    }
}

const SKIPPED: &str = " s  SKIPPED: ";
/// The first uses one core at most, which would leave the other idle at the end.
const COMPILING: &[Tier] = &[Tier::Ebpf, Tier::Unit, Tier::Lint];
/// These mostly wait, so the lanes of each round run side by side, and the compiling tiers beside
/// them all. Storms would cost other tests' agents records, and have a round of their own.
const ROUNDS: [&[&[Tier]]; 2] = [
    &[&[Tier::Cluster, Tier::Guests, Tier::Nomad], &[Tier::Kernel, Tier::Deploy]],
    &[&[Tier::Stress]],
];

fn built_tests() -> PathBuf {
    setup::target().join("built-tests.json")
}

fn run_all(sh: &Shell) -> Result<Vec<Outcome>> {
    // Building the workspace replaces this program's file.
    let xtask = setup::target().join("xtask-running");
    sh.remove_path(&xtask)?;
    sh.copy_file(env::current_exe()?, &xtask)?;
    // A tier that needs the lists and cannot have them says so itself.
    let _ = setup::update_package_lists(sh);
    let run = |lane: &[Tier], agent: Option<&Path>| {
        Vec::from_iter(lane.iter().map(|tier| tier.run_apart(&xtask, agent)))
    };
    let outcomes = thread::scope(|scope| {
        let agent = scope.spawn(|| products::installed_agent(&Shell::new()?));
        let (with_root, _) = integration_tests()?;
        sh.write_file(built_tests(), products::build_tests(sh, &with_root)?)?;
        let compiling = scope.spawn(|| run(COMPILING, None));
        let agent = agent.join().unwrap_or_else(|_| bail!("the agent's build panicked"))?;
        let mut outcomes = Vec::new();
        for lanes in ROUNDS {
            let start = |lane| {
                let agent = agent.clone();
                scope.spawn(move || run(lane, Some(&agent)))
            };
            let running = Vec::from_iter(lanes.iter().copied().map(start));
            outcomes.extend(running.into_iter().filter_map(|lane| lane.join().ok()).flatten());
        }
        outcomes.extend(compiling.join().into_iter().flatten());
        anyhow::Ok(outcomes)
    })?;
    ensure!(outcomes.len() == Tier::value_variants().len(), "not every tier has run");
    Ok(outcomes)
}

pub fn run(sh: &Shell, named: &[Tier]) -> Result<()> {
    let outcomes = match named {
        [] => run_all(sh)?,
        _ => named.iter().map(|tier| tier.run_here(sh)).collect(),
    };
    println!();
    for (tier, took, verdict) in &outcomes {
        let verdict = match verdict {
            Verdict::Passed => " s  passed".to_owned(),
            Verdict::Skipped(reason) => format!("{SKIPPED}{reason}"),
            Verdict::Failed(reason) => format!(" s  FAILED: {reason}"),
        };
        println!("{:8} {:4}{verdict}", tier.name(), took.as_secs());
    }
    ensure!(
        !outcomes.iter().any(|(.., verdict)| matches!(verdict, Verdict::Failed(_))),
        "not every tier passed"
    );
    Ok(())
}
