//! `cargo xtask test`: the tiers, and their summary.

use std::ffi::OsStr;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::setup::{self, Unavailable, announce};
use crate::{deploy, ebpf, guests, lint, products};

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
    let variables = [variables, &[("MOUNTSCOPE_BIN", agent.as_os_str())]].concat();
    let outcome =
        setup::as_root(sh, &variables)?.arg(tests).args(["--test-threads", threads]).run();
    ensure!(outcome.is_ok(), "some {name} tests failed");
    Ok(())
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
                Ok(cmd!(sh, "cargo test --locked --workspace --lib --bins --test commands --test conversations --test interleaving --test timers")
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

pub fn run(sh: &Shell, named: &[Tier]) -> Result<()> {
    let is_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    let (mut summary, mut passed) = (String::new(), true);
    for tier in if named.is_empty() { Tier::value_variants() } else { named } {
        let name = format!("{tier:?}").to_lowercase();
        announce(&format!("Tier {name}"));
        let began = Instant::now();
        let verdict = match tier.run(sh) {
            Ok(()) => "passed".to_owned(),
            Err(error) if error.is::<Unavailable>() && !is_ci => format!("SKIPPED: {error}"),
            Err(error) => {
                passed = false;
                format!("FAILED: {error:#}")
            }
        };
        summary += &format!("{name:8} {:4} s  {verdict}\n", began.elapsed().as_secs());
    }
    println!("\n{summary}");
    ensure!(passed, "not every tier passed");
    Ok(())
}
