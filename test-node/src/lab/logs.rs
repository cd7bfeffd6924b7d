//! Getting the logs out, since they vanish with the lab.

use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use super::Lab;
use crate::node::LOGS;
use crate::process::run;

const VARIABLE: &str = "MOUNTSCOPE_TEST_LOGS";
const LINES: usize = 12;
const LINE_LENGTH: usize = 400;

impl Lab {
    /// Only their ends: an orchestrator's logs would bury the failure.
    pub fn print_logs(&self) {
        for entry in fs::read_dir(LOGS).into_iter().flatten().flatten() {
            let bytes = fs::read(entry.path()).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            eprintln!("--- {}", entry.file_name().display());
            for line in text.lines().skip(text.lines().count().saturating_sub(LINES)) {
                eprintln!("{line:.LINE_LENGTH$}");
            }
        }
        eprintln!("--- set {VARIABLE} to a folder to keep the whole logs");
    }

    /// Copies every log, the pods' too, if the user has named a folder for them.
    pub fn save_logs(&self, name: &str) -> Result<()> {
        let Ok(folder) = env::var(VARIABLE) else { return Ok(()) };
        let folder = format!("{folder}/{name}");
        fs::create_dir_all(&folder)?;
        run(Command::new("cp").args(["-r", &format!("{LOGS}/."), "/var/log/.", &folder])).map(drop)
    }
}
