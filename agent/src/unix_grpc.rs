//! A gRPC client's connection to a unix socket.

use std::io;
use std::path::Path;

use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::transport::{Channel, Endpoint};

/// The channel does not reconnect, and an error here is the socket's own.
pub async fn connect(socket: &Path) -> io::Result<Channel> {
    let mut stream = Some(UnixStream::connect(socket).await?);
    let connector = tower::service_fn(move |_| {
        std::future::ready(
            stream.take().map(TokioIo::new).ok_or(io::Error::from(io::ErrorKind::NotConnected)),
        )
    });
    Endpoint::from_static("http://localhost")
        .connect_with_connector(connector)
        .await
        .map_err(io::Error::other)
}
