//! The tests on Debian's kernels under QEMU, with both hook sets.
//!
//! | Variable | Effect |
//! |---|---|
//! | `MOUNTSCOPE_GUESTS=5.10,arm64` | Boots these of [`GUESTS`], in place of 6.1 and 6.12 |
//! | `MOUNTSCOPE_GUEST_KERNEL_TESTS=stalls::` | Runs these kernel tests instead, on x86-64; `all` takes an hour |
//! | `MOUNTSCOPE_GUEST_HOOKS=tracepoint` | Runs with this set alone |
//! | `MOUNTSCOPE_GUEST_SCENARIOS=nfs::` | Runs only the scenarios with this in their names |
//! | `MOUNTSCOPE_GUEST_JOBS=1` | Boots one guest at a time |
//! | `MOUNTSCOPE_TEST_SLOWNESS=20` | Waits longer, for a slow or busy machine |

mod arm64;
mod initramfs;
mod kernel;
mod machine;
mod packages;
pub mod stacks;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, anyhow};
use xshell::Shell;

use self::kernel::Kernel;
use self::machine::{Architecture, Machine, X86_64};
use self::packages::Archive;
use crate::products;
use crate::setup::{self, announce};

#[derive(Clone, Copy)]
struct Guest {
    name: &'static str,
    archive: Archive,
    meta_package: &'static str,
    /// Values of `--hooks`. The tests check that `auto` takes fentry where it can.
    hooks: &'static [&'static str],
}

const BOTH_SETS: &[&str] = &["auto", "tracepoint"];
/// What a guest's second hook set runs. The other scenarios are about the kernel's storage.
const OF_THE_HOOKS: &str = "hooks::,everyday::,workers::";
const ARM64: &str = "arm64";
const GUESTS: [Guest; 4] = [
    Guest {
        name: "6.1",
        archive: Archive::System,
        meta_package: "linux-image-amd64",
        hooks: BOTH_SETS,
    },
    Guest {
        name: "6.12",
        archive: Archive::System,
        meta_package: "linux-image-6.12-amd64",
        hooks: BOTH_SETS,
    },
    Guest {
        name: "5.10",
        archive: Archive::Private { suite: "bullseye", architecture: "amd64" },
        meta_package: "linux-image-amd64",
        hooks: &["auto"],
    },
    Guest {
        name: ARM64,
        archive: Archive::Private { suite: "trixie", architecture: "arm64" },
        meta_package: "linux-image-arm64",
        hooks: BOTH_SETS,
    },
];

/// On the machine itself, the NFS packages would start services.
const GUEST_PACKAGES: &[&str] = &["busybox-static", "dmsetup", "nfs-common", "nfs-kernel-server"];
const MODULES: &[&str] = &["crc32c_generic", "loop", "ext4", "fuse"];
const GUEST_TEST_MODULES: &[&str] = &["dm_mod", "nfsv4", "nfsd", "veth"];
const KERNEL_TEST_MODULES: &[&str] = &["xfs"];

fn setting(name: &str, default: &str) -> String {
    env::var(name).unwrap_or(default.to_owned())
}

/// What a guest runs on, besides its kernel. See [`Machine`].
struct Userland {
    architecture: &'static Architecture,
    system: PathBuf,
    extra: PathBuf,
}

impl Userland {
    /// This machine's programs, and those that only a guest needs.
    fn native(sh: &Shell) -> Result<Self> {
        Self::native_with(sh, "guest-programs", GUEST_PACKAGES)
    }

    fn native_with(sh: &Shell, folder: &str, packages: &[&str]) -> Result<Self> {
        setup::packages(sh, &[products::NODE_PACKAGES, &["xz-utils"]].concat())?;
        X86_64.unpack_qemu(sh)?;
        let extra = Archive::System.unpack(sh, folder, packages)?;
        Ok(Self { architecture: &X86_64, system: "/".into(), extra })
    }
}

/// A test binary, and how to run it.
struct Suite {
    agent: PathBuf,
    program: PathBuf,
    filters: String,
    variables: Vec<(&'static str, String)>,
    modules: &'static [&'static str],
    outbox: Option<PathBuf>,
    patience: Duration,
}

impl Suite {
    fn guest_tests(agent: PathBuf, program: PathBuf, go_plugin: &Path, scenarios: String) -> Self {
        Self {
            agent,
            program,
            filters: String::new(),
            variables: vec![
                ("MOUNTSCOPE_GO_FIXTURE", go_plugin.display().to_string()),
                ("MOUNTSCOPE_GUEST_SCENARIOS", scenarios),
                ("MOUNTSCOPE_TEST_SLOWNESS", setting("MOUNTSCOPE_TEST_SLOWNESS", "4")),
            ],
            modules: GUEST_TEST_MODULES,
            outbox: None,
            patience: Duration::from_mins(15),
        }
    }

    fn kernel_tests(sh: &Shell, agent: PathBuf, filters: &str) -> Result<Self> {
        setup::packages(sh, &["python3-grpcio"])?;
        Ok(Self {
            agent,
            program: products::test_binary(sh, "kernel")?,
            filters: if filters == "all" { "" } else { filters }.into(),
            variables: vec![
                ("MOUNTSCOPE_GO_FIXTURE", products::go_plugin(sh)?.display().to_string()),
                ("MOUNTSCOPE_TEST_SLOWNESS", setting("MOUNTSCOPE_TEST_SLOWNESS", "15")),
            ],
            modules: KERNEL_TEST_MODULES,
            outbox: None,
            patience: Duration::from_hours(4),
        })
    }

    /// Every set has its run, even after a failure.
    fn job(&self, hook_sets: &[&str]) -> String {
        let Self { agent, program, filters, variables, .. } = self;
        let (agent, program) = (agent.display(), program.display());
        let exports = variables.iter().map(|(name, value)| format!("export {name}='{value}'\n"));
        let runs = hook_sets.iter().map(|hooks| {
            format!(
                "echo \"Linux $(uname -r), --hooks {hooks}\"\n\
                 MOUNTSCOPE_HOOKS={hooks} '{program}' --test-threads 1 --color never {filters} \
                 || verdict=false\n"
            )
        });
        let narrow = format!(": ${{MOUNTSCOPE_GUEST_SCENARIOS:={OF_THE_HOOKS}}}\n");
        let lines: String = exports.chain([Vec::from_iter(runs).join(&narrow)]).collect();
        format!(
            "export PATH=/usr/sbin:/usr/bin MOUNTSCOPE_BIN='{agent}'\n{lines}${{verdict:-true}}"
        )
    }
}

impl Guest {
    fn named(name: &str) -> Result<Self> {
        let guest = GUESTS.into_iter().find(|guest| guest.name == name);
        guest.with_context(|| format!("{name} is none of {:?}", GUESTS.map(|guest| guest.name)))
    }

    fn prepare(self, sh: &Shell) -> Result<(Userland, Suite)> {
        let scenarios = setting("MOUNTSCOPE_GUEST_SCENARIOS", "");
        if self.name == ARM64 {
            let (userland, (agent, program)) = (arm64::userland(sh)?, arm64::build(sh)?);
            let go_plugin = products::go_plugin_for(sh, ARM64)?;
            return Ok((userland, Suite::guest_tests(agent, program, &go_plugin, scenarios)));
        }
        let (userland, agent) = (Userland::native(sh)?, products::installed_agent(sh)?);
        let agent = agent.canonicalize()?;
        let suite = match env::var("MOUNTSCOPE_GUEST_KERNEL_TESTS") {
            Ok(filters) => Suite::kernel_tests(sh, agent, &filters)?,
            Err(_) => {
                let program = products::test_binary(sh, "guest")?;
                Suite::guest_tests(agent, program, &products::go_plugin(sh)?, scenarios)
            }
        };
        Ok((userland, suite))
    }

    fn kernel(self, sh: &Shell) -> Result<Kernel> {
        let folder = format!("linux-{}", self.name);
        Kernel::within(sh, &self.archive.unpack_kernel(sh, &folder, self.meta_package)?)
    }

    fn machine<'a>(
        self,
        sh: &Shell,
        userland: &'a Userland,
        agent: &Path,
        modules: &[&'a str],
    ) -> Result<Machine<'a>> {
        // The tests know the test node's path from when they were compiled.
        let mut folders = vec![setup::target()];
        folders.extend(agent.parent().filter(|own| !own.starts_with(&folders[0])).map(Into::into));
        Ok(Machine {
            name: self.name,
            architecture: userland.architecture,
            kernel: self.kernel(sh)?,
            modules: [MODULES, modules].concat(),
            system: &userland.system,
            extra: &userland.extra,
            folders,
            outbox: None,
            counts_instructions: false,
        })
    }

    fn run(self, userland: &Userland, suite: &Suite, hook_sets: &[&str]) -> Result<()> {
        let sh = &Shell::new()?;
        let machine = Machine {
            outbox: suite.outbox.as_deref(),
            ..self.machine(sh, userland, &suite.agent, suite.modules)?
        };
        machine.run(sh, &suite.job(hook_sets), suite.patience)
    }
}

pub fn test(sh: &Shell) -> Result<()> {
    let names = setting("MOUNTSCOPE_GUESTS", "6.1,6.12");
    let guests = names.split(',').map(Guest::named).collect::<Result<Vec<_>>>()?;
    let jobs = setting("MOUNTSCOPE_GUEST_JOBS", &thread::available_parallelism()?.to_string());
    let jobs = jobs.parse::<usize>().context("MOUNTSCOPE_GUEST_JOBS")?.max(1);
    let only_hooks = env::var("MOUNTSCOPE_GUEST_HOOKS").ok();
    let only_hooks = only_hooks.as_deref().map(|hooks| [hooks]);

    let prepared = guests.into_iter().map(|guest| Ok((guest, guest.prepare(sh)?)));
    let guests = prepared.collect::<Result<Vec<_>>>()?;
    announce(&format!("Booting {names}"));
    let boot = |(guest, (userland, suite)): &(Guest, (Userland, Suite))| {
        guest.run(userland, suite, only_hooks.as_ref().map_or(guest.hooks, |only| only))
    };
    let side_by_side = |guests: &[_]| -> Vec<Result<()>> {
        thread::scope(|scope| {
            let running: Vec<_> = guests.iter().map(|guest| scope.spawn(|| boot(guest))).collect();
            let ended = running.into_iter().map(|guest| guest.join());
            ended.map(|outcome| outcome.unwrap_or(Err(anyhow!("a thread panicked")))).collect()
        })
    };
    let outcomes: Vec<_> = guests.chunks(jobs).flat_map(side_by_side).collect();
    outcomes.into_iter().collect()
}

/// Prints how many instructions each hook set and the peers add to other processes' syscalls.
pub fn count_instructions(sh: &Shell, agent: &Path, bench: &Path) -> Result<()> {
    let (guest, userland) = (Guest::named("6.12")?, Userland::native(sh)?);
    let machine =
        Machine { counts_instructions: true, ..guest.machine(sh, &userland, agent, &[])? };
    let (bench, agent) = (bench.display(), agent.display());
    let job = format!(
        "PATH=/usr/sbin:/usr/bin MOUNTSCOPE_TEST_SLOWNESS=4 '{bench}' count --agent '{agent}'"
    );
    machine.run(sh, &job, Duration::from_mins(20))
}
