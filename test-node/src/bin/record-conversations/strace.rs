//! The writes to one connection, from strace's log.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub struct Write {
    pub by_client: bool,
    pub bytes: Vec<u8>,
}

pub fn command(log: &Path) -> Command {
    let mut strace = Command::new("strace");
    strace.args(["-f", "-qq", "-y", "-xx", "-s", "1000000", "-e", "signal=none"]);
    strace.args(["-e", "trace=write,writev,sendto,sendmsg", "-o"]).arg(log);
    strace
}

fn unescape(text: &str) -> Result<Vec<u8>> {
    Ok(hex::decode(text.replace("\\x", ""))?)
}

/// In the order in which they were entered, in which none comes before one that caused it.
pub fn writes(log: &str) -> Result<Vec<Write>> {
    let mut entered = Vec::new();
    let mut under_way = HashMap::new();
    for line in log.lines() {
        let (thread, call) = line.split_once(' ').context("a line has no thread")?;
        if !call.contains(" resumed>") {
            let Some((_, rest)) = call.split_once("<\\x") else { continue };
            let file = unescape(rest.split('>').next().unwrap_or_default())?;
            if !file.starts_with(b"socket:") {
                continue;
            }
            under_way.insert(thread, entered.len());
            entered
                .push((file, unescape(&rest.split('"').skip(1).step_by(2).collect::<String>())?));
        }
        if let Some((_, result)) = call.rsplit_once(" = ")
            && let Some(at) = under_way.remove(thread)
        {
            // A write that failed took nothing.
            entered[at].1.truncate(result.parse().unwrap_or(0));
        }
    }
    entered.retain(|(_, bytes)| !bytes.is_empty());
    let ends: HashSet<_> = entered.iter().map(|(socket, _)| socket).collect();
    ensure!(ends.len() == 2, "{} sockets were written to, not one connection's two", ends.len());
    let preface = entered.iter().find(|(_, bytes)| bytes.starts_with(b"PRI "));
    let client = preface.context("no write starts with HTTP/2's preface")?.0.clone();
    let write = |(socket, bytes)| Write { by_client: socket == client, bytes };
    Ok(entered.into_iter().map(write).collect())
}
