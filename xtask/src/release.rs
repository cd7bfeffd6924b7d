//! `cargo xtask release`: the steps of the release workflow. docs/maintainers/releasing.md describes them.

mod binaries;
mod chart;
mod checksums;
mod crates;
mod krew;
mod notices;
mod package;
mod platform;
mod publish;
mod rehearsal;
mod sbom;
mod sign;

use std::path::{self, PathBuf};

use anyhow::{Result, ensure};
use xshell::Shell;

pub use self::rehearsal::test;
use self::sign::Signer;
use crate::setup;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const HELM: (&str, &str) = ("helm", "kubernetes-helm=4");

#[derive(clap::Subcommand)]
pub enum Step {
    /// Build this operating system's binaries, for amd64 and arm64, into target/dist/binaries
    Binaries,
    /// Write the archives, image, chart, krew manifest, SBOMs and checksums into target/dist/files
    Package {
        #[command(flatten)]
        release: package::Release,
        /// Holds files named mountscope-OS-ARCH [default: target/dist/binaries]
        #[arg(long, value_name = "DIR")]
        binaries: Option<PathBuf>,
    },
    /// Sign the checksums in target/dist/files
    Sign(Signer),
    /// Push the image and the chart from target/dist/files to a registry, and sign them there
    Publish {
        #[command(flatten)]
        registry: publish::Registry,
        #[command(flatten)]
        signer: Signer,
    },
}

pub fn run(sh: &Shell, step: Step) -> Result<()> {
    let dist = setup::target().join("dist");
    let (built, files) = (dist.join("binaries"), dist.join("files"));
    match step {
        Step::Binaries => binaries::build(sh, &built),
        Step::Package { release, binaries } => {
            package::write(sh, &release, &path::absolute(binaries.unwrap_or(built))?, &files)
        }
        Step::Sign(signer) => signer.sign_checksums(sh, &files),
        Step::Publish { registry, signer } => publish::push(sh, &registry, &signer, &files),
    }
}

/// In lower case, which registries require and the names of git repositories need not be.
fn parse_repository(text: &str) -> Result<String> {
    let (host, path) = text.split_once('/').unwrap_or_default();
    let is_made_of = |part: &str, others: &str| {
        !part.is_empty() && part.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
    };
    // A container runtime takes any other first part for a name in its default registry.
    let is_host = is_made_of(host, ".-:") && (host.contains(['.', ':']) || host == "localhost");
    ensure!(
        is_host && path.split('/').all(|part| is_made_of(part, "._-")),
        "expected HOST/PATH, with no scheme, tag or digest"
    );
    Ok(text.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_a_host_and_a_path_in_lower_case() {
        assert_eq!(parse_repository("localhost:5000/Team/x").unwrap(), "localhost:5000/team/x");
        for text in ["", "/team/x", "team/x", "localhost/", "localhost/x:1", "oci://localhost/x"] {
            assert!(parse_repository(text).is_err(), "{text}");
        }
    }
}
