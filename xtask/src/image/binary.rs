//! The agent as one file that needs no other.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, elf};
use xshell::{Shell, cmd};

use crate::ebpf;
use crate::setup::{self, announce};

const STATIC_FLAGS: &str = "-C target-feature=+crt-static";
/// It leaves room for a build without link-time optimisation, and none for one with symbols.
const MAX_MEBIBYTES: f64 = 25.0;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    /// As images and Debian spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// As compilers spell it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }

    /// A cargo command that makes static programs for this architecture.
    pub fn cargo<'a>(self, sh: &'a Shell, verb: &str) -> Result<xshell::Cmd<'a>> {
        let (name, machine, target) = (self.name(), self.machine(), self.target());
        let mut cargo = cargo_for(sh, verb, &target)?;
        if machine != std::env::consts::ARCH {
            let compiler = format!("gcc-{}-linux-gnu", machine.replace('_', "-"));
            setup::packages(sh, &[&compiler, &format!("libc6-dev-{name}-cross")])?;
            let linker = format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_"));
            cargo = cargo.env(linker, format!("{machine}-linux-gnu-gcc"));
        }
        // Naming the target keeps the flags from build scripts and macros, which cannot be static.
        Ok(cargo.args(["--locked", "--target", &target]).env("RUSTFLAGS", STATIC_FLAGS))
    }

    pub fn build(self, sh: &Shell) -> Result<PathBuf> {
        let cargo = self.cargo(sh, "build")?;
        announce(&format!("Building a static agent for {}", self.name()));
        cargo.args(["--release", "-p", "mountscope"]).run()?;
        Ok(setup::target().join(self.target()).join("release/mountscope"))
    }
}

/// Where rustup cannot add the target's standard library, that is compiled too.
fn cargo_for<'a>(sh: &'a Shell, verb: &str, target: &str) -> Result<xshell::Cmd<'a>> {
    let library = cmd!(sh, "rustc --print target-libdir --target {target}").quiet().read()?;
    let add = cmd!(sh, "rustup target add {target}").quiet().ignore_stderr();
    Ok(if sh.path_exists(library) || add.run().is_ok() {
        cmd!(sh, "cargo {verb}").quiet()
    } else {
        ebpf::cargo_with_library(sh)?.args([verb, "-Z", "build-std"])
    })
}

pub struct Binary {
    pub architecture: Architecture,
    pub bytes: Vec<u8>,
}

impl Binary {
    /// Refuses what would not run on an empty base.
    pub fn read(sh: &Shell, file: &Path) -> Result<Self> {
        let bytes = sh.read_binary_file(file)?;
        let architecture =
            inspect(&bytes).with_context(|| format!("cannot pack {}", file.display()))?;
        Ok(Self { architecture, bytes })
    }
}

pub fn mebibytes(bytes: &[u8]) -> f64 {
    bytes.len() as f64 / f64::from(1 << 20)
}

fn inspect(bytes: &[u8]) -> Result<Architecture> {
    let file = ElfFile64::<LittleEndian>::parse(bytes).context("it is no 64-bit Linux program")?;
    ensure!(
        file.elf_program_headers().iter().all(|it| it.p_type(LittleEndian) != elf::PT_INTERP),
        "it needs shared libraries: build it with RUSTFLAGS='{STATIC_FLAGS}' and --target host-tuple"
    );
    let size = mebibytes(bytes);
    ensure!(size <= MAX_MEBIBYTES, "it has {size:.1} MiB, and an image may have {MAX_MEBIBYTES}");
    match file.architecture() {
        object::Architecture::X86_64 => Ok(Architecture::Amd64),
        object::Architecture::Aarch64 => Ok(Architecture::Arm64),
        other => bail!("it is for {other:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_run_on_an_empty_base_is_refused() {
        let complaint = |bytes: &[u8]| inspect(bytes).err().unwrap().to_string();
        assert!(complaint(b"#!/bin/sh\n").contains("no 64-bit Linux program"));
        assert!(complaint(&std::fs::read("/bin/sh").unwrap()).contains("shared libraries"));
    }
}
