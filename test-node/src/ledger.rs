//! Known data on a volume. It names its owner, so that another volume's cannot pass for it.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::run;

const FILE: &str = "ledger";

fn text(owner: &str) -> String {
    (0..2000).map(|line| format!("{owner} paid {line}\n")).collect::<Vec<_>>().concat()
}

/// Returns once it is on the disk.
pub fn write(folder: &Path, owner: &str) -> Result<()> {
    let mut file = File::create(folder.join(FILE))?;
    file.write_all(text(owner).as_bytes())?;
    Ok(file.sync_all()?)
}

/// Gives a device or an image an ext4 filesystem with the ledger in it.
pub fn format(device: &str, owner: &str) -> Result<()> {
    let folder = tempfile::tempdir_in("/run")?;
    write(folder.path(), owner)?;
    run(Command::new("mkfs.ext4").args(["-q", "-d"]).arg(folder.path()).arg(device)).map(drop)
}

pub fn ensure_whole(folder: &Path, owner: &str) -> Result<()> {
    let found = fs::read_to_string(folder.join(FILE))
        .with_context(|| format!("the data of {owner} is not in {}", folder.display()))?;
    ensure!(found == text(owner), "the data of {owner} has changed");
    Ok(())
}
