//! The arm64 guest, which can use none of this machine's programs.

use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use super::packages::Archive;
use super::{GUEST_PACKAGES, Userland, machine};
use crate::image::Architecture;
use crate::products;

const PROGRAMS: Archive = Archive::Private { suite: "bookworm", architecture: "arm64" };
const BASE_PACKAGES: &[&str] = &["base-files", "coreutils", "dash", "libc-bin", "netbase"];

pub fn userland(sh: &Shell) -> Result<Userland> {
    machine::ARM64.unpack_qemu(sh)?;
    let wanted = [BASE_PACKAGES, products::NODE_PACKAGES, GUEST_PACKAGES].concat();
    let system = PROGRAMS.unpack(sh, "arm64-system", &wanted)?;
    // The packages' scripts would have written these.
    sh.write_file(system.join("etc/passwd"), "root:x:0:0::/:/bin/sh\n")?;
    sh.write_file(system.join("etc/group"), "root:x:0:\n")?;
    sh.write_file(system.join("etc/hosts"), "127.0.0.1 localhost\n")?;
    let extra = PROGRAMS.unpack(sh, "arm64-programs", &["busybox-static"])?;
    sh.create_dir(extra.join("etc"))?;
    Ok(Userland { architecture: &machine::ARM64, system, extra })
}

/// The agent and the guest tests.
pub fn build(sh: &Shell) -> Result<(PathBuf, PathBuf)> {
    let agent = Architecture::Arm64.build(sh)?;
    let tests = Architecture::Arm64.cargo(sh, "test")?.args(["-p", "test-node", "--test", "guest"]);
    let messages = tests.args(products::ONLY_BUILD).read()?;
    Ok((agent, products::test_among(&messages, "guest")?))
}
