//! The kernel programs. Their objects are committed, so that a plain `cargo build` needs only
//! stable Rust; a hash of their source says whether they are stale.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, ObjectSymbol};
use sha2::{Digest, Sha256};
use xshell::{Cmd, Shell, cmd};

use crate::setup::{self, announce};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const LINKER: &str = "bpf-linker@0.13.0";
const OBJECTS: &str = "agent-ebpf/objects";
const STAMP: &str = "agent-ebpf/objects/built-from.txt";
const STALE: &str = "run `cargo xtask build-ebpf` and commit agent-ebpf/objects";

fn compiler_field(sh: &Shell, name: &str) -> Result<String> {
    let version = cmd!(sh, "rustc -vV").quiet().read()?;
    let value = version.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    value.map(str::to_owned).with_context(|| format!("rustc -vV gives no {name}"))
}

/// The linker must use the LLVM that the compiler does.
fn install_linker(sh: &Shell) -> Result<()> {
    if setup::find("bpf-linker").is_some() {
        return Ok(());
    }
    let llvm = compiler_field(sh, "LLVM version")?;
    let major = llvm.split('.').next().unwrap_or_default();
    setup::packages(sh, &[&format!("llvm-{major}-dev")])?;
    announce(&format!("Building {LINKER}"));
    let (prefix, tools) = (format!("/usr/lib/llvm-{major}"), setup::tools());
    let path = format!("{prefix}/bin:{}", setup::search_path().display());
    // Its work is done in LLVM, so it gains nothing from being optimised itself.
    let install = cmd!(
        sh,
        "cargo install -q --debug {LINKER} --locked --no-default-features --features llvm-{major} --root {tools}"
    );
    Ok(install
        .env("PATH", path)
        .env("LLVM_PREFIX", prefix)
        .env_remove("CARGO_TARGET_DIR")
        .quiet()
        .run()?)
}

/// The standard library's source, if it is not where cargo looks by itself.
pub fn library_source(sh: &Shell) -> Result<Option<PathBuf>> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let own = Path::new(&cmd!(sh, "rustc --print sysroot").quiet().read()?).join(LIBRARY);
    let release = compiler_field(sh, "release")?;
    let folder = format!("rust-src-{release}");
    let fetched = setup::tools().join(&folder).join(LIBRARY);
    if !own.exists()
        && !fetched.exists()
        && cmd!(sh, "rustup component add rust-src").quiet().ignore_stderr().run().is_err()
    {
        setup::conda(sh, &folder, &["--no-deps", &format!("rust-src={release}")])?;
    }
    Ok((!own.exists()).then_some(fetched))
}

/// A cargo command that may compile the standard library, which is not stable yet.
pub fn cargo_with_library(sh: &Shell) -> Result<Cmd<'_>> {
    let source = library_source(sh)?.map(|source| ("__CARGO_TESTS_ONLY_SRC_ROOT", source));
    Ok(cmd!(sh, "cargo")
        .envs(source)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("PATH", setup::search_path())
        .quiet())
}

fn cargo<'a>(sh: &'a Shell, verb: &str, architecture: &str) -> Result<Cmd<'a>> {
    install_linker(sh)?;
    Ok(cargo_with_library(sh)?
        .args([
            verb,
            "--locked",
            "-q",
            "-p",
            "mountscope-ebpf",
            "--features",
            "programs",
            "--profile",
            "ebpf",
        ])
        .args(["--target", "bpfel-unknown-none", "-Z", "build-std=core", "--target-dir"])
        .arg(setup::target().join("ebpf").join(architecture))
        .env_remove("RUSTFLAGS")
        .env(
            "CARGO_TARGET_BPFEL_UNKNOWN_NONE_RUSTFLAGS",
            format!("--cfg bpf_target_arch=\"{architecture}\""),
        ))
}

fn compile(sh: &Shell, architecture: &str) -> Result<Vec<u8>> {
    announce(&format!("Compiling the kernel programs for {architecture}"));
    cargo(sh, "build", architecture)?.run()?;
    Ok(sh.read_binary_file(
        setup::target().join("ebpf").join(architecture).join("bpfel-unknown-none/ebpf/programs"),
    )?)
}

fn source_files(sh: &Shell, path: PathBuf) -> Result<Vec<PathBuf>> {
    if !sh.current_dir().join(&path).is_dir() {
        return Ok(vec![path]);
    }
    let within = sh
        .read_dir(&path)?
        .into_iter()
        .map(|file| source_files(sh, path.join(file.file_name().unwrap_or_default())));
    Ok(within.collect::<Result<Vec<_>>>()?.concat())
}

fn source_hash(sh: &Shell) -> Result<String> {
    let mut hash = Sha256::new();
    for file in ["Cargo.toml", "build.rs", "src"]
        .map(|name| source_files(sh, Path::new("agent-ebpf").join(name)))
    {
        for file in file? {
            hash.update(
                [file.to_string_lossy().as_bytes(), b"\0", &sh.read_binary_file(&file)?, b"\0"]
                    .concat(),
            );
        }
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn stamp(sh: &Shell) -> Result<[String; 2]> {
    Ok([
        format!("source sha256 {}", source_hash(sh)?),
        format!("rustc {}", compiler_field(sh, "release")?),
    ])
}

pub fn rebuild(sh: &Shell) -> Result<()> {
    for architecture in ARCHITECTURES {
        sh.write_file(format!("{OBJECTS}/{architecture}.o"), compile(sh, architecture)?)?;
    }
    Ok(sh.write_file(STAMP, stamp(sh)?.join("\n") + "\n")?)
}

/// The sections and the symbols. Mangled names are left out: their hashes depend on the folder
/// that the standard library's source is in.
fn essence(object: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
    let (file, mut parts) = (object::File::parse(object)?, Vec::new());
    for section in file.sections() {
        if ![".strtab", ".symtab"].contains(&section.name()?) {
            parts.push((section.name()?.to_owned(), section.data()?.to_vec()));
        }
    }
    for symbol in file.symbols() {
        let name = Some(symbol.name()?).filter(|name| !name.starts_with("_R"));
        parts.push((name.unwrap_or_default().to_owned(), symbol.address().to_le_bytes().into()));
    }
    Ok(parts)
}

pub fn check(sh: &Shell) -> Result<()> {
    let ([source, compiler], committed) = (stamp(sh)?, sh.read_file(STAMP)?);
    ensure!(
        committed.contains(&source),
        "the kernel programs have changed since their objects were built: {STALE}"
    );
    for architecture in ARCHITECTURES {
        let object = format!("{OBJECTS}/{architecture}.o");
        let is_same =
            essence(&compile(sh, architecture)?)? == essence(&sh.read_binary_file(&object)?)?;
        // Another compiler makes other bytes of the same source.
        ensure!(
            is_same || !committed.contains(&compiler),
            "{object} is not what its source compiles to: {STALE}"
        );
    }
    Ok(cargo(sh, "clippy", ARCHITECTURES[0])?.args(["--", "-D", "warnings"]).run()?)
}
