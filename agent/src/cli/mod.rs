//! The commands, which `docs/commands.md` describes.

mod bundle;
#[cfg(node)]
mod check;
mod client;
mod drain;
mod explain;
mod flags;
mod incidents;
#[cfg(node)]
mod node_flags;
mod replay;
mod status;
#[cfg_attr(not(node), allow(dead_code, reason = "most are for the flags of `run`"))]
mod values;
mod watch;

use std::io::{self, BufReader, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::CommandFactory;
use encoding_rs_io::DecodeReaderBytes;

use self::flags::{Cli, Command};
use crate::report::text::{Style, printable};

/// For looking up host names.
const BLOCKING_THREADS: usize = 8;

pub fn main() -> ExitCode {
    let command = Cli::read().command;
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_keep_alive(Duration::from_secs(5))
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(dispatch(command));
            runtime.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|error| {
        // As in `mountscope watch | head`.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        complain(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

async fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        #[cfg(node)]
        Command::Run(flags) => crate::run::run(flags.config()?).await?,
        #[cfg(node)]
        Command::Cluster(flags) => {
            let node_flags::Cluster { access, listen, threshold, own_pod, record, events } = flags;
            crate::run::cluster::run(
                &access,
                listen.listen,
                threshold.stall_after,
                own_pod,
                record,
                events.format(),
            )
            .await?;
        }
        Command::DrainCheck(flags) => return drain::run(flags).await,
        Command::Status(flags) => status::run(flags).await?,
        Command::Explain(flags) => return explain::run(flags).await,
        Command::Watch(flags) => watch::run(flags).await?,
        Command::Replay(flags) => replay::run(&flags)?,
        #[cfg(node)]
        Command::Check(flags) => return check::run(flags),
        Command::Incidents(flags) => incidents::list(flags).await?,
        Command::Agents(flags) => return incidents::agents(flags).await,
        Command::Bundle(flags) => return bundle::run(flags).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mountscope", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn complain(message: &str) {
    let _ = writeln!(io::stderr(), "mountscope: {}", printable(message));
}

/// Unlike `print!`, it does not panic when the reader has gone.
fn print(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())
}

/// On stderr, so that they stay out of what a program reads.
fn print_caveats(caveats: &[String]) {
    for caveat in caveats {
        let _ = write!(
            io::stderr(),
            "{}",
            Style::default().paragraph("Note: ", caveat, anstyle::Style::new())
        );
    }
}

/// A file, or stdin for `-`, as UTF-8. It may be gzipped, or in UTF-16 as PowerShell writes it.
fn open_input(path: &std::path::Path) -> Result<impl io::BufRead + use<>> {
    let bytes: Box<dyn io::Read> = match path.as_os_str() == "-" {
        true => Box::new(io::stdin()),
        false => Box::new(
            std::fs::File::open(path)
                .map_err(|error| anyhow::anyhow!("cannot read {}: {error}", path.display()))?,
        ),
    };
    Ok(BufReader::new(DecodeReaderBytes::new(deko::read::AnyDecoder::new(bytes))))
}
