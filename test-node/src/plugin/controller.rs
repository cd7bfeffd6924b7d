//! The controller's calls. They touch no storage, and fail or hang when a test says so.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tonic::{Request, Response, Status};

use super::device::{LUN_KEY, PATH_KEY};
use super::service::{Reply, offer};
use crate::csi::controller_server::Controller;
use crate::csi::{
    AttachReply, AttachRequest, CreateReply, CreateRequest, DetachRequest, Empty,
    OtherCapabilities, ValidateRequest, create_reply,
};
use crate::node::SHARED;

const CREATE_DELETE_VOLUME: i32 = 1;
const PUBLISH_UNPUBLISH_VOLUME: i32 = 2;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Provision,
    Attach,
    Detach,
}

#[derive(Serialize, Deserialize)]
pub enum Fault {
    Fail(String),
    /// Until the fault is mended.
    Hang,
}

impl Operation {
    pub fn method(self) -> &'static str {
        match self {
            Self::Provision => "CreateVolume",
            Self::Attach => "ControllerPublishVolume",
            Self::Detach => "ControllerUnpublishVolume",
        }
    }

    /// Spoils this operation for one volume, which is named by its id, or for a new one by its name.
    pub fn spoil(self, volume: &str, fault: &Fault) -> io::Result<()> {
        fs::write(self.fault_file(volume), serde_json::to_vec(fault)?)
    }

    pub fn mend(self, volume: &str) -> io::Result<()> {
        fs::remove_file(self.fault_file(volume))
    }

    fn fault_file(self, volume: &str) -> PathBuf {
        Path::new(SHARED).join(format!("{}-{volume}", self.method()))
    }

    async fn suffer(self, volume: &str) -> Result<(), Status> {
        while let Ok(fault) = fs::read(self.fault_file(volume)) {
            if let Ok(Fault::Fail(text)) = serde_json::from_slice(&fault) {
                return Err(Status::internal(text));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

pub(super) struct Backend;

#[tonic::async_trait]
impl Controller for Backend {
    async fn controller_get_capabilities(&self, _: Request<Empty>) -> Reply<OtherCapabilities> {
        offer(&[CREATE_DELETE_VOLUME, PUBLISH_UNPUBLISH_VOLUME])
    }

    async fn create_volume(&self, request: Request<CreateRequest>) -> Reply<CreateReply> {
        let name = request.into_inner().name;
        Operation::Provision.suffer(&name).await?;
        let volume =
            create_reply::Volume { capacity_bytes: 1 << 30, volume_id: format!("made-{name}") };
        Ok(Response::new(CreateReply { volume: Some(volume) }))
    }

    async fn validate_volume_capabilities(&self, _: Request<ValidateRequest>) -> Reply<Empty> {
        Ok(Response::new(Empty {}))
    }

    /// The test has attached the disk already, and says where in the volume's context.
    async fn controller_publish_volume(
        &self,
        request: Request<AttachRequest>,
    ) -> Reply<AttachReply> {
        let AttachRequest { volume_id, volume_context: mut publish_context, .. } =
            request.into_inner();
        Operation::Attach.suffer(&volume_id).await?;
        publish_context.retain(|key, _| key == LUN_KEY || key == PATH_KEY);
        Ok(Response::new(AttachReply { publish_context }))
    }

    async fn controller_unpublish_volume(&self, request: Request<DetachRequest>) -> Reply<Empty> {
        Operation::Detach.suffer(&request.into_inner().volume_id).await?;
        Ok(Response::new(Empty {}))
    }
}
