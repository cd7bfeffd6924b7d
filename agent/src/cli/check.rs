//! `mountscope check`.

use std::net::TcpListener;
use std::process::ExitCode;

use crate::report::{Format, json};
use anyhow::Result;
use mountscope_core::doctor::{Line, Severity};
use mountscope_core::words::listed;

use super::node_flags::Check;
use super::print;
use crate::clock::now;
use crate::kernel::{self, Hooks, Kernel};
use crate::node::discovery::Discovery;
use crate::node::kernel_log::KernelLog;
use crate::report::terminal::{BAD, DOUBTFUL, GOOD, Style};

enum Finding {
    Fine(String),
    /// The agent runs, but sees less or needs a flag.
    Limited(String),
    Lacking(String),
}

impl Finding {
    fn needed(outcome: Result<String, kernel::Error>) -> Self {
        outcome.map_or_else(|error| Self::Lacking(error.to_string()), Self::Fine)
    }
}

fn findings(flags: Check) -> Vec<(&'static str, Finding)> {
    let mut findings = vec![
        (
            "privileges",
            Finding::needed(
                kernel::check_privileges().map(|()| "may load eBPF programs".to_owned()),
            ),
        ),
        (
            "BTF",
            Finding::needed(kernel::check_btf().map(|()| {
                format!("{} has the kernel types that the agent needs", kernel::BTF_PATH)
            })),
        ),
    ];
    if findings.iter().all(|(_, finding)| matches!(finding, Finding::Fine(_))) {
        findings.push((
            "hooks",
            Finding::needed(Kernel::attach(Hooks::Auto).map(|kernel| {
                format!("the {} set attaches, and traced a test syscall", kernel.hooks)
            })),
        ));
    }
    let log = match KernelLog::open() {
        Ok(_) => Finding::Fine("/dev/kmsg is readable".to_owned()),
        Err(error) => Finding::Limited(format!(
            "cannot read /dev/kmsg ({error}), so some causes will only be mount_failed: run as root or in a privileged container"
        )),
    };
    let (scan, _) = Discovery::new(flags.places.places(Vec::new())).scan(now());
    let mut watched: Vec<&str> = scan.sites.values().map(|site| &*site.path).collect();
    watched.sort_unstable();
    let plugins = match scan.blind_spot() {
        Some(what) => Finding::Limited(what),
        None => Finding::Fine(format!("would watch {}", listed(watched))),
    };
    let address = flags.listen.listen;
    let port = match TcpListener::bind(address) {
        Ok(_) => Finding::Fine(format!("{address} is free")),
        Err(error) => Finding::Limited(format!(
            "cannot listen on {address} ({error}): unless that is the agent itself, give it another --listen"
        )),
    };
    findings.extend([("kernel log", log), ("plugins", plugins), ("port", port)]);
    findings
}

pub fn run(flags: Check) -> Result<ExitCode> {
    let (is_json, style, findings) =
        (flags.output.output == Format::Json, Style::of_stdout(), findings(flags));
    for (subject, finding) in &findings {
        let (mark, look, severity, text) = match finding {
            Finding::Fine(text) => ("ok  ", GOOD, Severity::Ok, text),
            Finding::Limited(text) => ("warn", DOUBTFUL, Severity::Warning, text),
            Finding::Lacking(text) => ("FAIL", BAD, Severity::Error, text),
        };
        if is_json {
            print(&json::line(&Line::new(subject, severity, text)))?;
            continue;
        }
        print(&style.paragraph(
            &format!("{}  {subject:11} ", style.paint(mark, look)),
            text,
            anstyle::Style::new(),
        ))?;
    }
    let can_run = !findings.iter().any(|(_, finding)| matches!(finding, Finding::Lacking(_)));
    if !is_json {
        print(&format!("\nThis node {} run the agent.\n", if can_run { "can" } else { "cannot" }))?;
    }
    Ok(if can_run { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
