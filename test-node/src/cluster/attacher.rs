//! The external-attacher's part, played by hand.

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Api, Claim, Cluster, Object};

/// The VolumeAttachment that Kubernetes makes, or will make, for a claim and a node.
pub struct Attachment<'a> {
    api: &'a Api,
    claim: Claim,
    pub object: Object,
}

impl Cluster {
    pub fn attachment(&self, claim: &Claim, node: &str) -> Attachment<'_> {
        let digest = Sha256::digest(format!("{}{}{node}", claim.volume.id, claim.driver));
        let name = format!("csi-{}", hex::encode(digest));
        let object = Object::new("storage.k8s.io/v1", "VolumeAttachment", "", &name);
        Attachment { api: &self.api, claim: claim.clone(), object }
    }
}

impl Attachment<'_> {
    pub fn await_request(&self) -> Result<()> {
        self.api.await_state(&self.object, "requested", |_| true).map(drop)
    }

    pub fn grant(&self) -> Result<()> {
        let context = &self.claim.volume.publish_context;
        self.answer(&json!({"attached": true, "attachmentMetadata": context, "attachError": null}))
    }

    pub fn fail_to_attach(&self, message: &str) -> Result<()> {
        self.answer(&json!({"attachError": {"message": message}}))
    }

    pub fn await_deletion(&self) -> Result<()> {
        let is_deleted = |object: &Value| object["metadata"]["deletionTimestamp"].is_string();
        self.api.await_state(&self.object, "marked for deletion", is_deleted).map(drop)
    }

    pub fn fail_to_detach(&self, message: &str) -> Result<()> {
        self.await_deletion()?;
        self.api.patch_status(&self.object, &json!({"detachError": {"message": message}}))
    }

    pub fn release(&self) -> Result<()> {
        self.await_deletion()?;
        self.api.patch(&self.object, &json!({"metadata": {"finalizers": null}}))
    }

    fn answer(&self, status: &Value) -> Result<()> {
        self.await_request()?;
        let finalizer = format!("external-attacher/{}", self.claim.driver.replace('.', "-"));
        self.api.patch(&self.object, &json!({"metadata": {"finalizers": [finalizer]}}))?;
        self.api.patch_status(&self.object, status)
    }
}
