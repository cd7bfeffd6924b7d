//! Debian packages that are unpacked under `target/tools`, and never installed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use crate::setup::{self, Unavailable, announce};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Where apt looks for packages.
#[derive(Clone, Copy)]
pub enum Archive {
    /// The machine's own sources.
    System,
    /// Another release or architecture, from the same mirror. The machine's apt never hears of it.
    Private { suite: &'static str, architecture: &'static str },
}

impl Archive {
    /// Fetches the lists, and gives the options that make apt use them.
    fn open(self, sh: &Shell) -> Result<Vec<String>> {
        if setup::find("apt-get").is_none() {
            bail!(Unavailable("the guests are made of Debian's packages: use Debian 12".into()));
        }
        setup::update_package_lists(sh)?;
        let Self::Private { suite, architecture } = self else { return Ok(Vec::new()) };
        let state = setup::tools().join(format!("apt-{suite}-{architecture}"));
        let (format, debian) = ("$(REPO_URI)", "Label: Debian");
        let mirrors = cmd!(sh, "apt-get indextargets --format {format} {debian}").quiet().read()?;
        let mirror = mirrors.lines().next().context("apt has no source of Debian's")?;
        let source = format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n");
        sh.write_file(state.join("sources.list"), source)?;
        sh.write_file(state.join("status"), "")?;
        sh.create_dir(state.join("lists/partial"))?;
        let state = state.display();
        let options = [
            format!("Dir::State={state}"),
            format!("Dir::State::status={state}/status"),
            format!("Dir::Cache={state}"),
            format!("Dir::Etc::SourceList={state}/sources.list"),
            "Dir::Etc::SourceParts=-".into(),
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            "APT::Sandbox::User=root".into(),
        ]
        .map(|option| format!("-o{option}"))
        .to_vec();
        let listed = &options;
        cmd!(sh, "apt-get -qq {listed...} update --error-on=any")
            .quiet()
            .run()
            .map_err(|_| Unavailable(format!("the mirror has no {suite} for {architecture}")))?;
        Ok(options)
    }

    /// The packages, with those of their dependencies that this archive takes for not installed.
    pub fn unpack(self, sh: &Shell, folder: &str, wanted: &[&str]) -> Result<PathBuf> {
        self.unpack_chosen(sh, folder, wanted, |options| {
            let plan =
                cmd!(sh, "apt-get {options...} install -s --no-install-recommends {wanted...}");
            let plan = plan.quiet().read()?;
            let needed = plan.lines().filter_map(|l| l.strip_prefix("Inst ")?.split(' ').next());
            Ok(needed.chain(wanted.iter().copied()).map(str::to_owned).collect())
        })
    }

    /// The kernel that a meta-package stands for today.
    pub fn unpack_kernel(self, sh: &Shell, folder: &str, meta: &str) -> Result<PathBuf> {
        self.unpack_chosen(sh, folder, &[meta], |options| {
            let relations = cmd!(sh, "apt-cache {options...} depends {meta}").quiet().read()?;
            let image = relations.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
            Ok(vec![image.with_context(|| format!("{meta} names no kernel"))?.to_owned()])
        })
    }

    fn unpack_chosen(
        self,
        sh: &Shell,
        folder: &str,
        wanted: &[&str],
        choose: impl FnOnce(&[String]) -> Result<Vec<String>>,
    ) -> Result<PathBuf> {
        let (root, wanted) = (setup::tools().join(folder), wanted.join(" "));
        let stamp = root.join(".unpacked");
        if sh.read_file(&stamp).is_ok_and(|unpacked| unpacked == wanted) {
            return Ok(root);
        }
        announce(&format!("Unpacking {wanted}"));
        let options = self.open(sh)?;
        let mut packages = choose(&options)?;
        packages.sort();
        packages.dedup();
        let downloads = sh.create_temp_dir()?;
        let _inside = sh.push_dir(downloads.path());
        cmd!(sh, "apt-get -qq -oAPT::Sandbox::User=root {options...} download {packages...}")
            .quiet()
            .run()?;
        sh.remove_path(&root)?;
        sh.create_dir(&root)?;
        for archive in sh.read_dir(".")? {
            cmd!(sh, "dpkg-deb -x {archive} {root}").quiet().run()?;
        }
        merge_usr(sh, &root)?;
        sh.write_file(stamp, wanted)?;
        Ok(root)
    }
}

/// Older packages have files in `/lib` and `/sbin`, which on the machine are links into `/usr`.
fn merge_usr(sh: &Shell, root: &Path) -> Result<()> {
    let usr = sh.create_dir(root.join("usr"))?;
    for folder in ["bin", "sbin", "lib"].map(|name| root.join(name)) {
        if folder.exists() {
            cmd!(sh, "cp -alf {folder} {usr}").quiet().run()?;
            sh.remove_path(folder)?;
        }
    }
    Ok(())
}
