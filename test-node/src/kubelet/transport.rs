//! Getting one call to a plugin and its reply back.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;
use tokio::sync::Notify;
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use crate::node::{Implementation, Node};
use crate::process::Process;

pub(super) struct Call<'a> {
    pub socket: &'a Path,
    pub method: &'a str,
    pub deadline: Duration,
}

impl Call<'_> {
    /// Uses a connection of its own, which closes with the runtime.
    #[tokio::main(flavor = "current_thread")]
    pub(super) async fn with_tonic<Q, R>(&self, request: Q, cancel: &Notify) -> Result<R, Status>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        let unavailable = |error| Status::unavailable(format!("{error:?}"));
        let exchange = async {
            let endpoint = Endpoint::from_shared(format!("unix://{}", self.socket.display()));
            let mut client = Grpc::new(endpoint.map_err(unavailable)?.connect_lazy());
            client.ready().await.map_err(unavailable)?;
            let mut request = Request::new(request);
            request.set_timeout(self.deadline);
            let method = self.method.parse().map_err(|_| Status::internal("bad method name"))?;
            client.unary(request, method, ProstCodec::default()).await
        };
        tokio::select! {
            reply = exchange => match reply {
                Ok(reply) => Ok(reply.into_inner()),
                // grpc-go's word for a broken connection, which kubelet takes as uncertain.
                Err(status) if status.code() == Code::Unknown => {
                    Err(Status::unavailable(status.message()))
                }
                Err(status) => Err(status),
            },
            () = cancel.notified() => Err(Status::cancelled("context canceled")),
        }
    }
}

/// How long a [`Relay`] keeps a connection.
#[derive(Clone, Copy, Debug)]
pub enum Connections {
    /// As kubelet does.
    OnePerCall,
    /// As Nomad and the sidecars do, so that headers come from HPACK's dynamic table.
    Kept,
}

/// A fixture that makes the calls, one at a time, with another gRPC stack.
///
/// It reads lines of `SOCKET METHOD MILLISECONDS HEX` and answers each with `CODE HEX`, where the
/// bytes are the reply or else the error's text.
pub struct Relay(Mutex<Process>);

impl Relay {
    pub fn start(node: &Node, stack: Implementation, connections: Connections) -> Result<Self> {
        let (program, args) = stack.program(node)?;
        let mut command = Command::new(program);
        command.args(args).arg("caller").arg(match connections {
            Connections::OnePerCall => "reconnect",
            Connections::Kept => "keep",
        });
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(node.open_log("caller")?);
        Ok(Self(Mutex::new(Process::spawn(&mut command)?)))
    }

    pub(super) fn call<R>(&self, call: &Call, request: &impl Message) -> Result<R, Status>
    where
        R: Message + Default,
    {
        let (code, bytes) = (self.exchange(call, &request.encode_to_vec()))
            .map_err(|error| Status::unknown(format!("{error:#}")))?;
        match code {
            Code::Ok => R::decode(&*bytes).map_err(|error| Status::unknown(error.to_string())),
            _ => Err(Status::new(code, String::from_utf8_lossy(&bytes))),
        }
    }

    fn exchange(&self, call: &Call, request: &[u8]) -> Result<(Code, Vec<u8>)> {
        let child = &mut self.0.lock().unwrap_or_else(PoisonError::into_inner).child;
        let (socket, deadline) = (call.socket.display(), call.deadline.as_millis());
        let line = format!("{socket} {} {deadline} {}\n", call.method, hex::encode(request));
        child.stdin.as_mut().context("no stdin")?.write_all(line.as_bytes())?;
        let mut answer = String::new();
        BufReader::new(child.stdout.as_mut().context("no stdout")?).read_line(&mut answer)?;
        let (code, bytes) = answer.split_once(' ').context("the caller fixture ended")?;
        Ok((Code::from_i32(code.parse()?), hex::decode(bytes.trim())?))
    }
}
