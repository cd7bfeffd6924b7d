//! `cargo xtask stacks`: the tests against real storage stacks, on one guest's loopback.

use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use xshell::Shell;

use super::machine::OUTBOX;
use super::{Guest, Suite, Userland, setting};
use crate::setup::{self, announce};
use crate::{corpus, products};

const KERNEL: &str = "6.12";
/// Most would start services on the machine itself.
const PACKAGES: &[&str] = &[
    "busybox-static",
    "cifs-utils",
    "cryptsetup-bin",
    "dmsetup",
    "kmod",
    "lvm2",
    "multipath-tools",
    "nfs-common",
    "nfs-kernel-server",
    "nvme-cli",
    "open-iscsi",
    "rpcbind",
    "s3fs",
    "samba",
    "tgt",
    "udev",
];
/// Left for modprobe to load, so that a test can have one missing.
const LOADABLE_MODULES: &str = "\
    iscsi_tcp sd_mod sg dm_multipath dm_service_time dm_round_robin scsi_dh_alua scsi_dh_emc \
    scsi_dh_rdac nvme_tcp nvmet_tcp configfs dm_thin_pool dm_crypt algif_skcipher xts ecb cifs \
    nls_utf8 cmac ccm gcm ctr ghash_generic sha512_generic nfsd nfsv3 nfsv4";

#[derive(clap::Args)]
pub struct Options {
    /// Run only the scenarios whose names contain this, or one of these if there are commas
    filter: Option<String>,
    /// Give each scenario an agent of its own, and add the recordings that the corpus lacks
    #[arg(long)]
    record: bool,
    /// Leave the corpus alone, and put every recording in this directory, even if tests fail
    #[arg(long, value_name = "DIR", conflicts_with = "record")]
    record_to: Option<PathBuf>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let (guest, userland) =
        (Guest::named(KERNEL)?, Userland::native_with(sh, "stack-programs", PACKAGES)?);
    let modules: Vec<_> = LOADABLE_MODULES.split_whitespace().collect();
    guest.kernel(sh)?.install_modules(sh, &modules, &userland.extra)?;

    let outbox = setup::target().join("stacks");
    sh.remove_path(&outbox)?;
    sh.create_dir(outbox.join("logs"))?;
    let recordings = sh.create_dir(outbox.join("recordings"))?;
    let mut variables = vec![
        ("MOUNTSCOPE_GUEST_SCENARIOS", options.filter.clone().unwrap_or_default()),
        ("MOUNTSCOPE_TEST_SLOWNESS", setting("MOUNTSCOPE_TEST_SLOWNESS", "3")),
        ("MOUNTSCOPE_TEST_LOGS", format!("{OUTBOX}/logs")),
    ];
    if options.record || options.record_to.is_some() {
        variables.push((corpus::RECORDINGS, format!("{OUTBOX}/recordings")));
    }
    let suite = Suite {
        agent: products::installed_agent(sh)?.canonicalize()?,
        program: products::test_binary(sh, "stacks")?,
        filters: String::new(),
        variables,
        modules: &[],
        outbox: Some(outbox.clone()),
        patience: Duration::from_hours(1),
    };
    announce(&format!("Booting {KERNEL}; each scenario's log goes to {}/logs", outbox.display()));
    let outcome = guest.run(&userland, &suite, &["auto"]);
    if let Some(directory) = &options.record_to {
        let directory = sh.create_dir(path::absolute(directory)?)?;
        sh.read_dir(&recordings)?.iter().try_for_each(|file| sh.copy_file(file, &directory))?;
    }
    outcome?;
    if options.record {
        add_to_corpus(sh, &recordings)?;
    }
    Ok(())
}

fn add_to_corpus(sh: &Shell, recordings: &Path) -> Result<()> {
    for file in sh.read_dir(recordings)? {
        let text = sh.read_file(&file)?;
        for own in [setup::workspace(), setup::target()].map(|own| format!("{}/", own.display())) {
            ensure!(!text.contains(&own), "{} names {own}", file.display());
        }
    }
    corpus::keep_new(sh, recordings, &sh.create_dir(format!("{}/stacks", corpus::CORPUS))?)?;
    corpus::ask_for_rows();
    Ok(())
}
