//! A sidecar that owns a plugin's socket, so that the caller's peer is not the process that mounts.

use std::path::Path;

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{UnixListener, UnixStream};

#[tokio::main(flavor = "current_thread")]
pub async fn serve(socket: &Path, upstream: &Path) -> Result<()> {
    let listener = UnixListener::bind(socket)?;
    loop {
        let (mut caller, _) = listener.accept().await?;
        let mut plugin = UnixStream::connect(upstream).await?;
        tokio::spawn(async move { copy_bidirectional(&mut caller, &mut plugin).await });
    }
}
