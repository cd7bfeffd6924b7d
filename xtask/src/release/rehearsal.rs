//! A release with a throwaway key to a registry on loopback, verified as docs/maintainers/releasing.md says.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use xshell::{Cmd, Shell, cmd};

use super::checksums::{LIST, SIGNATURE};
use super::package::{ARCHIVE, Release};
use super::platform::{Os, Platform, mach_o_start};
use super::publish::{ORAS, Registry};
use super::sign::{COSIGN, Signer};
use super::{HELM, VERSION, checksums, krew, package, publish, sbom};
use crate::image::Binary;
use crate::setup::{self, announce};

const REGISTRY_START_TIMEOUT: Duration = Duration::from_secs(20);

/// `agent` is a static Linux binary.
pub fn test(sh: &Shell, agent: &Path) -> Result<()> {
    announce("A release, to a local registry");
    setup::programs(sh, &[COSIGN, HELM, ORAS])?;
    let scratch = sh.create_temp_dir()?;
    let (scratch, cosign) = (scratch.path(), setup::program(sh, COSIGN)?);
    let (binaries, files) = (scratch.join("binaries"), scratch.join("files"));
    let _no_password = sh.push_env("COSIGN_PASSWORD", "");
    let _no_credentials = sh.push_env("DOCKER_CONFIG", scratch);
    cmd!(sh, "{cosign} generate-key-pair --output-key-prefix {scratch}/cosign").quiet().run()?;
    cmd!(sh, "{cosign} trusted-root create --out {scratch}/root.json").quiet().run()?;
    let signer = Signer::with_key(scratch.join("cosign.key"));

    let architecture = Binary::read(sh, agent)?.architecture;
    let [linux, darwin] = [Os::Linux, Os::Darwin].map(|os| Platform { os, architecture });
    sh.write_file(binaries.join(linux.binary_name()), sh.read_binary_file(agent)?)?;
    sh.write_file(binaries.join(darwin.binary_name()), mach_o_start(architecture))?;

    let server = LocalRegistry::start(sh, scratch)?;
    let repository = format!("{}/team/mountscope", server.address()?);
    let release = |tag: &str| Release {
        tag: tag.into(),
        repository: repository.clone(),
        homepage: "https://example.org/team/mountscope".into(),
    };
    let push_to = |repository: String| {
        publish::push(sh, &Registry { repository, plain_http: true }, &signer, &files)
    };
    expect_error(package::write(sh, &release("v0.0.0"), &binaries, &files), "the tag is")?;
    package::write(sh, &release(&format!("v{VERSION}")), &binaries, &files)?;
    signer.sign_checksums(sh, &files)?;
    expect_error(push_to(format!("{repository}-other")), "was packaged for")?;
    push_to(repository.clone())?;

    let _inside = sh.push_dir(&files);
    let verify_list =
        || anyhow::Ok(verifier(sh, scratch, "verify-blob")?.args(["--bundle", SIGNATURE, LIST]));
    verify_list()?.run()?;
    cmd!(sh, "sha256sum --check --quiet {LIST}").quiet().run()?;
    check_krew(sh, linux, agent, scratch)?;
    ensure!(has_crate(sh, linux, "aya")?, "the Linux SBOM lacks aya");
    ensure!(!has_crate(sh, darwin, "aya")?, "the macOS SBOM has a crate that is only for Linux");
    ensure!(!has_crate(sh, linux, "insta")?, "the SBOM has a crate that is only for tests");
    check_registry(sh, &repository, scratch)?;

    sh.write_file(LIST, "")?;
    ensure!(verify_list()?.ignore_stderr().run().is_err(), "a changed {LIST} was verified");
    expect_error(push_to(repository.clone()), "differ from")
}

fn expect_error(outcome: Result<()>, expected: &str) -> Result<()> {
    match outcome {
        Err(error) if error.to_string().contains(expected) => Ok(()),
        other => bail!("expected an error with {expected:?}, but got {other:?}"),
    }
}

/// The empty trusted root keeps cosign from fetching Sigstore's.
fn verifier<'a>(sh: &'a Shell, keys: &Path, verb: &str) -> Result<Cmd<'a>> {
    let cosign = setup::program(sh, COSIGN)?;
    Ok(cmd!(sh, "{cosign} {verb} --key {keys}/cosign.pub --trusted-root {keys}/root.json")
        .arg("--private-infrastructure")
        .quiet()
        .ignore_stdout())
}

/// Follows the manifest to the binary, as krew does.
fn check_krew(sh: &Shell, platform: Platform, agent: &Path, scratch: &Path) -> Result<()> {
    let manifest: Value = serde_saphyr::from_str(&sh.read_file(krew::MANIFEST)?)?;
    let mut downloads = manifest["spec"]["platforms"].as_array().into_iter().flatten();
    let download = downloads
        .find(|it| it["selector"]["matchLabels"]["os"] == platform.os.name())
        .context("the krew manifest lacks a platform")?;
    let field = |name: &str| download[name].as_str().unwrap_or_default();
    let (archive, bin) = (platform.file_name(ARCHIVE), field("bin"));
    ensure!(field("uri").ends_with(&format!("/v{VERSION}/{archive}")), "wrong uri in {download}");
    ensure!(field("sha256") == checksums::of(sh, archive.as_ref())?, "wrong hash in {download}");
    cmd!(sh, "tar -xzf {archive} -C {scratch} {bin} LICENSE-MIT LICENSE-THIRD-PARTY")
        .quiet()
        .run()?;
    cmd!(sh, "test -x {scratch}/{bin}").quiet().run()?;
    Ok(cmd!(sh, "cmp {agent} {scratch}/{bin}").quiet().run()?)
}

fn has_crate(sh: &Shell, platform: Platform, name: &str) -> Result<bool> {
    let sbom: Value = serde_json::from_str(&sh.read_file(platform.file_name(sbom::EXTENSION))?)?;
    Ok(sbom["components"].as_array().into_iter().flatten().any(|it| it["name"] == name))
}

fn check_registry(sh: &Shell, repository: &str, keys: &Path) -> Result<()> {
    let (image, chart) =
        (format!("{repository}:{VERSION}"), format!("{repository}/charts/mountscope"));
    for reference in [&image, &format!("{chart}:{VERSION}")] {
        verifier(sh, keys, "verify")?.args(["--allow-http-registry", reference]).run()?;
    }
    let helm = setup::program(sh, HELM)?;
    let objects = cmd!(sh, "{helm} template oci://{chart} --version {VERSION} --plain-http")
        .env("HELM_CACHE_HOME", keys)
        .read()?;
    ensure!(objects.contains(&image), "the published chart does not use {image}");
    Ok(())
}

/// Debian's docker-registry, stopped when this is dropped.
struct LocalRegistry {
    process: Child,
    log: PathBuf,
}

impl LocalRegistry {
    fn start(sh: &Shell, scratch: &Path) -> Result<Self> {
        let root = setup::unpack(sh, "registry", &["docker-registry"])?;
        let (config, log) = (scratch.join("registry.yaml"), scratch.join("registry.log"));
        let settings = json!({
            "version": "0.1",
            "storage": {"inmemory": {}},
            "http": {"addr": "127.0.0.1:0"},
        });
        sh.write_file(&config, settings.to_string())?;
        let (mut server, file) =
            (Command::new(root.join("usr/bin/docker-registry")), File::create(&log)?);
        let process = server.arg("serve").arg(config).stdout(file.try_clone()?).stderr(file);
        Ok(Self { process: process.spawn()?, log })
    }

    /// Waits until the server has logged the port that it was given.
    fn address(&self) -> Result<String> {
        let began = Instant::now();
        loop {
            let log = fs::read_to_string(&self.log)?;
            let rest = log.split_once("listening on ").map(|(_, rest)| rest);
            if let Some((address, _)) = rest.and_then(|rest| rest.split_once('"')) {
                return Ok(address.to_owned());
            }
            ensure!(began.elapsed() < REGISTRY_START_TIMEOUT, "the registry did not start: {log}");
            sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for LocalRegistry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
