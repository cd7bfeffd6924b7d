//! Holding a plugin or a helper at a known point, for as long as a test likes.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use super::{Node, SHARED};
use crate::wait;

/// A named pipe that blocks its first reader.
pub struct Gate {
    path: PathBuf,
    writer: Option<File>,
}

impl Node {
    pub fn gate(&self, name: &str) -> Result<Gate> {
        let path = Path::new(SHARED).join(name);
        mkfifo(&path, Mode::S_IRWXU)?;
        Ok(Gate { path, writer: None })
    }
}

impl Gate {
    pub fn path(&self) -> PathBuf {
        self.path.clone()
    }

    /// A line of shell that waits here, without starting a process.
    pub fn shell_wait(&self) -> String {
        format!("[ -p {0} ] && read -r _ < {0}", self.path.display())
    }

    pub fn await_arrival(&mut self) -> Result<()> {
        let mut options = File::options();
        // Such an open fails until the pipe has a reader.
        options.write(true).custom_flags(O_NONBLOCK);
        let connect = || Ok(options.open(&self.path).ok());
        self.writer = Some(wait::for_some("an arrival at the gate", connect)?);
        Ok(())
    }

    /// Lets the first to arrive through, and everyone after it.
    pub fn open(mut self) -> Result<()> {
        if self.writer.is_none() {
            self.await_arrival()?;
        }
        Ok(fs::remove_file(&self.path)?)
    }
}
