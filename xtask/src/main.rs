//! `cargo xtask`. Each task installs what it needs.

mod bench;
mod corpus;
mod deploy;
mod ebpf;
mod guests;
mod image;
mod lint;
mod products;
mod release;
mod setup;
mod test;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

use crate::products::{debug_agent, installed_agent, run_on_test_node};

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Mount one healthy volume and break three, and compare what Kubernetes and mountscope say
    Demo,
    /// Open a shell on a throw-away Kubernetes cluster, to try the chart by hand
    Playground,
    /// Run every check, or only the tiers that are named
    Test { tiers: Vec<test::Tier> },
    /// Test against real iSCSI, NVMe, multipath, LVM, LUKS, SMB, NFS and S3 in a guest
    Stacks(guests::stacks::Options),
    /// Compile the kernel programs into agent-ebpf/objects
    BuildEbpf,
    /// Measure the agent's cost beside its peers'
    Bench(bench::Options),
    /// Run 10,000 volume lives, one in ten broken, and check the events and the agent's memory
    Soak {
        /// Passed on to the soak; try --help
        #[arg(allow_hyphen_values = true)]
        flags: Vec<String>,
    },
    /// Measure the load on a real API server
    ApiLoad {
        /// Passed on; try --help
        #[arg(allow_hyphen_values = true)]
        flags: Vec<String>,
    },
    /// Write the container image as an OCI archive
    Image(image::Options),
    /// Build, package, sign and publish a release
    #[command(subcommand)]
    Release(release::Step),
    /// Write the generated files in deploy/ and docs/
    Render,
    /// Run tiers, and add a recording to the corpus for each scenario that has none
    RecordCorpus {
        #[arg(default_values = ["kernel", "cluster", "nomad"])]
        tiers: Vec<test::Tier>,
    },
    /// Record the demo into a file, as examples/ was made
    RecordSample { file: String },
}

fn run(task: Task) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(setup::workspace());
    match task {
        Task::Demo => run_on_test_node(&sh, &debug_agent(&sh)?, "test-node", &["demo"]),
        Task::Playground => deploy::playground(&sh),
        Task::Soak { flags } => run_on_test_node(&sh, &installed_agent(&sh)?, "soak", &flags),
        Task::ApiLoad { flags } => {
            test::install_kubernetes(&sh)?;
            setup::packages(&sh, &["time"])?;
            // Each part needs a cluster of its own.
            let parts = if flags.is_empty() {
                vec![flags, vec!["--index".into()], vec!["--scale".into()]]
            } else {
                vec![flags]
            };
            parts.into_iter().try_for_each(|flags| {
                let args = [vec!["api-load".into()], flags].concat();
                run_on_test_node(&sh, &installed_agent(&sh)?, "test-node", &args)
            })
        }
        Task::Test { tiers } => test::run(&sh, &tiers),
        Task::Stacks(options) => guests::stacks::run(&sh, &options),
        Task::BuildEbpf => ebpf::rebuild(&sh),
        Task::Bench(options) => bench::run(&sh, &options),
        Task::Image(options) => image::run(&sh, &options),
        Task::Release(step) => release::run(&sh, step),
        Task::Render => deploy::render(&sh),
        Task::RecordCorpus { tiers } => corpus::record(&sh, &tiers),
        Task::RecordSample { file } => run_on_test_node(
            &sh,
            &debug_agent(&sh)?,
            "test-node",
            &["record-sample", &std::path::absolute(file)?.to_string_lossy()],
        ),
    }
}

/// `cargo run` describes xtask's own package in variables that each cargo started from here would
/// inherit. ring's build script is rerun when those change, so ring and all that depends on it
/// would be compiled again after a build from the shell. Removing a variable in place is unsafe.
fn restart_without_package_variables() -> Result<()> {
    let inherited: Vec<_> = env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        .collect();
    if inherited.is_empty() {
        return Ok(());
    }
    let mut xtask = Command::new(env::current_exe()?);
    for name in inherited {
        xtask.env_remove(name);
    }
    Err(xtask.args(env::args_os().skip(1)).exec()).context("cannot restart")
}

fn main() -> ExitCode {
    restart_without_package_variables().and_then(|()| run(Task::parse())).map_or_else(
        |error| {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
