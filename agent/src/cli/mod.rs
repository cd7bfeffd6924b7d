//! The commands, which `docs/commands.md` describes.

mod agents;
mod bundle;
#[cfg(node)]
mod check;
mod client;
mod doctor;
mod drain;
mod explain;
mod flags;
mod incidents;
#[cfg(node)]
mod node_flags;
mod progress;
mod replay;
mod status;
mod trial;
#[cfg_attr(not(node), allow(dead_code, reason = "most are for the flags of `run`"))]
mod values;
mod volumes;
mod watch;

use std::io::{self, BufReader, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::CommandFactory;
use encoding_rs_io::DecodeReaderBytes;

use self::flags::{Ask, Cli, Command, Installation};
use crate::api;
use crate::cluster::client::NoKubeconfig;
use crate::remote::Remote;
use crate::report::json::save;
use crate::report::terminal::{Style, printable};

/// For looking up host names.
const BLOCKING_THREADS: usize = 8;
/// The exit code for that.
const CANNOT_TELL: u8 = 3;

/// Where a list comes from.
enum Source {
    Cluster(Remote),
    /// This node's agent, as under Nomad, with a caveat that says so.
    Node(Box<api::Status>, String),
}

impl Source {
    async fn find(installation: &Installation, ask: &Ask) -> Result<Self> {
        let no_kubernetes = match installation.connect().await {
            Ok(remote) => return Ok(Self::Cluster(remote)),
            Err(error) if installation.access.is_given() || !error.is::<NoKubeconfig>() => {
                return Err(error);
            }
            Err(error) => error,
        };
        let mut agent = client::connect(&ask.api.api_socket).await.map_err(|_| no_kubernetes)?;
        let status = client::answer(agent.get_status(api::GetStatusRequest {})).await?;
        let caveat =
            format!("There is no kubeconfig, so this covers only the node {}.", status.node);
        Ok(Self::Node(status.into(), caveat))
    }
}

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
        Command::Incidents(flags) => return incidents::run(flags).await,
        Command::Volumes(flags) => volumes::run(flags).await?,
        Command::Doctor(flags) => return doctor::run(flags).await,
        Command::Try(flags) => return trial::run(flags).await,
        Command::Probe { action, token } => crate::remote::trial::probe::run(action, &token)?,
        Command::Agents(flags) => return agents::run(flags).await,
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
