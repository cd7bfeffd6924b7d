//! The commands' connection to a running agent.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tonic::transport::Channel;

use crate::api::agent_client::AgentClient;
use crate::unix_grpc;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 256 << 20;

pub type Agent = AgentClient<Channel>;

pub async fn connect(socket: &Path) -> Result<Agent> {
    let channel = unix_grpc::connect(socket).await.map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("only root may ask the agent at {}: use sudo", socket.display())
        }
        _ => anyhow!(
            "no agent answers at {} ({error}): start `mountscope run`, or give its --api-socket",
            socket.display()
        ),
    })?;
    Ok(AgentClient::new(channel).max_decoding_message_size(MAX_ANSWER_BYTES))
}

pub async fn answer<T>(
    call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
) -> Result<T> {
    match tokio::time::timeout(TIMEOUT, call).await {
        Ok(Ok(answer)) => Ok(answer.into_inner()),
        Ok(Err(status)) => {
            Err(anyhow!("the agent did not answer ({:?}): {}", status.code(), status.message()))
        }
        Err(_) => Err(anyhow!("the agent did not answer within {TIMEOUT:?}")),
    }
}
