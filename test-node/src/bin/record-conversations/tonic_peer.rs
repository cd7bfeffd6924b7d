//! Either side of the script, on tonic.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Result;
use prost::bytes::{Buf, BufMut};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::{BoxFuture, Service, http};
use tonic::metadata::MetadataKey;
use tonic::server::UnaryService;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status};

use crate::script::Call;

/// Passes messages on as bytes.
struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining()).into()))
    }
}

/// Prints a line `CODE HEX` for each call, in the script's order.
#[tokio::main(flavor = "current_thread")]
pub async fn call(batches: Vec<Vec<Call>>, socket: &Path) -> Result<()> {
    let channel = Endpoint::from_shared(format!("unix://{}", socket.display()))?.connect().await?;
    for batch in batches {
        let under_way: Vec<_> =
            batch.into_iter().map(|call| tokio::spawn(exchange(channel.clone(), call))).collect();
        for answer in under_way {
            println!("{}", answer.await??);
        }
    }
    Ok(())
}

async fn exchange(channel: Channel, call: Call) -> Result<String> {
    let mut client = tonic::client::Grpc::new(channel);
    client.ready().await?;
    let mut request = Request::new(hex::decode(call.request)?);
    request.set_timeout(Duration::from_mins(2));
    Ok(match client.unary(request, call.method.parse()?, Raw).await {
        Ok(reply) => format!("0 {}", hex::encode(reply.into_inner())),
        Err(status) => format!("{} {}", status.code() as i32, hex::encode(status.message())),
    })
}

/// Answers each request as the first unanswered call like it says.
#[tokio::main(flavor = "current_thread")]
pub async fn answer(batches: Vec<Vec<Call>>, socket: &Path) -> Result<()> {
    let unanswered = Unanswered(Arc::new(Mutex::new(batches.concat())));
    let incoming = UnixListenerStream::new(UnixListener::bind(socket)?);
    Ok(Server::builder().serve_with_incoming(unanswered, incoming).await?)
}

#[derive(Clone)]
struct Unanswered(Arc<Mutex<Vec<Call>>>);

impl Service<http::Request<Body>> for Unanswered {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let handler = Handler { unanswered: self.clone(), method: request.uri().path().into() };
        Box::pin(async { Ok(tonic::server::Grpc::new(Raw).unary(handler, request).await) })
    }
}

struct Handler {
    unanswered: Unanswered,
    method: String,
}

impl UnaryService<Vec<u8>> for Handler {
    type Response = Vec<u8>;
    type Future = Ready<Result<Response<Vec<u8>>, Status>>;

    fn call(&mut self, request: Request<Vec<u8>>) -> Self::Future {
        let request = hex::encode(request.into_inner());
        let mut calls = self.unanswered.0.lock().expect("no handler has panicked");
        let at =
            calls.iter().position(|call| call.method == self.method && call.request == request);
        let call = calls.remove(at.expect("the request is in the script"));
        let mut answer = match call.code {
            0 => Ok(Response::new(hex::decode(call.reply).expect("the reply is in hex"))),
            code => Err(Status::new(code.into(), call.error)),
        };
        // tonic sends those of a success with the reply's headers.
        let metadata = answer.as_mut().map_or_else(Status::metadata_mut, Response::metadata_mut);
        for (name, value) in call.trailers {
            let name: MetadataKey<_> = name.parse().expect("the trailer's name is valid");
            metadata.insert(name, value.parse().expect("the trailer's value is valid"));
        }
        ready(answer)
    }
}
