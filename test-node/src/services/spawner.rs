//! Runs commands for a container as systemd does for `systemd-run --wait --pipe`: on the node, and
//! not as descendants of whoever asked.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::node::SHARED;

pub fn socket() -> PathBuf {
    Path::new(SHARED).join("spawner.sock")
}

pub fn serve() -> Result<()> {
    for stream in UnixListener::bind(socket())?.incoming() {
        let stream = stream?;
        let argv: Vec<String> = serde_json::from_reader(&stream)?;
        let (program, args) = argv.split_first().context("no command")?;
        let output = Command::new(program).args(args).output()?;
        let code = output.status.code().unwrap_or(1);
        serde_json::to_writer(&stream, &(code, output.stdout, output.stderr))?;
    }
    Ok(())
}

/// Has the service run `argv`, repeats what it printed and gives its exit code.
pub fn request(argv: &[String]) -> Result<u8> {
    let stream = UnixStream::connect(socket())?;
    serde_json::to_writer(&stream, argv)?;
    stream.shutdown(Shutdown::Write)?;
    let (code, stdout, stderr): (u8, Vec<u8>, Vec<u8>) = serde_json::from_reader(&stream)?;
    io::stdout().write_all(&stdout)?;
    io::stderr().write_all(&stderr)?;
    Ok(code)
}
