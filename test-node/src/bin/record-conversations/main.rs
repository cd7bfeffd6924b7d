//! Records the conversations in `agent/tests/conversations/` from real gRPC peers, with strace.

mod notation;
mod requests;
mod script;
mod strace;
mod tonic_peer;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use test_node::process::{Process, run};

use self::Stack::{GrpcCore, GrpcGo, Tonic};

/// Client and server. Orchestrators are written in Go, so that client meets every server.
const PAIRS: [(Stack, Stack); 6] = [
    (GrpcGo, GrpcGo),
    (GrpcGo, GrpcCore),
    (GrpcGo, Tonic),
    (GrpcCore, GrpcGo),
    (GrpcCore, Tonic),
    (Tonic, GrpcCore),
];

#[derive(Parser)]
enum Task {
    /// Writes one file for each pair of stacks. Needs strace and python3-grpcio.
    Record {
        /// The built program of `test-node/fixtures/go`.
        go_fixture: PathBuf,
        folder: PathBuf,
    },
    /// Runs both peers, so that one strace sees their writes in order.
    #[command(hide = true)]
    Converse { client: Stack, server: Stack, go_fixture: PathBuf, scratch: PathBuf },
    #[command(hide = true)]
    Call { script: PathBuf, socket: PathBuf },
    #[command(hide = true)]
    Answer { script: PathBuf, socket: PathBuf },
}

#[derive(Clone, Copy, ValueEnum)]
enum Stack {
    GrpcGo,
    GrpcCore,
    Tonic,
}

impl Stack {
    fn name(self) -> &'static str {
        match self {
            GrpcGo => "grpc-go",
            GrpcCore => "grpc-core",
            Tonic => "tonic",
        }
    }

    fn command(self, go_fixture: &Path) -> Result<Command> {
        Ok(match self {
            GrpcGo => Command::new(go_fixture),
            Tonic => Command::new(env::current_exe()?),
            GrpcCore => {
                let mut python = Command::new("/usr/bin/python3");
                python.args(["-c", include_str!("../../../fixtures/python/scripted_peer.py")]);
                python
            }
        })
    }
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Record { go_fixture, folder } => {
            PAIRS.into_iter().try_for_each(|(client, server)| {
                let file = folder.join(format!("{}-to-{}.txt", client.name(), server.name()));
                Ok(fs::write(file, record(client, server, &go_fixture)?)?)
            })
        }
        Task::Converse { client, server, go_fixture, scratch } => {
            let (script, socket) = (scratch.join("script.json"), scratch.join("csi.sock"));
            fs::write(&script, serde_json::to_vec(&script::batches())?)?;
            let mut server = Process::spawn(
                server.command(&go_fixture)?.arg("answer").args([&script, &socket]),
            )?;
            server.await_ready("the server's socket", || socket.exists())?;
            print!("{}", run(client.command(&go_fixture)?.arg("call").args([&script, &socket]))?);
            Ok(())
        }
        Task::Call { script, socket } => tonic_peer::call(script::read(&script)?, &socket),
        Task::Answer { script, socket } => tonic_peer::answer(script::read(&script)?, &socket),
    }
}

fn record(client: Stack, server: Stack, go_fixture: &Path) -> Result<String> {
    let scratch = tempfile::tempdir()?;
    let log = scratch.path().join("strace.log");
    let answers = run(strace::command(&log)
        .arg(env::current_exe()?)
        .args(["converse", client.name(), server.name()])
        .args([go_fixture, scratch.path()]))?;
    let calls = script::batches().concat();
    ensure!(answers.lines().count() == calls.len(), "the caller printed:\n{answers}");

    let mut text = String::from(notation::LEGEND);
    for (call, answer) in calls.iter().zip(answers.lines()) {
        let (code, bytes) = answer.split_once(' ').context("the caller printed no code")?;
        ensure!(code == call.code.to_string(), "{} was answered with {answer}", call.method);
        let method = call.method.rsplit('/').next().unwrap_or_default();
        writeln!(text, "= {method} {code}{}", notation::of(&hex::decode(bytes)?))?;
    }
    for write in strace::writes(&fs::read_to_string(log)?)? {
        writeln!(
            text,
            "{}{}",
            if write.by_client { '>' } else { '<' },
            notation::of(&write.bytes)
        )?;
    }
    Ok(text)
}
