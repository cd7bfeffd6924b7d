//! Removes what a trial has made, from whatever state it is in.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim as Claim, Pod};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{POLL, Trial, is_bound};
use crate::cluster::client::if_allowed;

const ROLES: [&str; 3] = ["write", "read", "expand"];
/// A provisioner that has been asked may make its volume even after the claim has gone.
const PROVISIONING: Duration = Duration::from_secs(20);

impl Trial<'_> {
    async fn delete<K>(&self, name: &str) -> Result<()>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>
            + Clone
            + serde::de::DeserializeOwned
            + std::fmt::Debug,
    {
        let kubernetes = &self.remote.kubernetes;
        if if_allowed(kubernetes.get_in::<K>(&self.plan.namespace, name).await)?.flatten().is_some()
        {
            kubernetes.read(self.api::<K>().delete(name, &DeleteParams::default())).await?;
        }
        Ok(())
    }

    /// Returns the name of its PV. `has_failed`: the provisioner is known not to be at work.
    async fn release_claim(&self, has_failed: bool) -> Result<Option<String>> {
        let is_asked_for = |claim: &Claim| {
            claim.annotations().contains_key("volume.kubernetes.io/storage-provisioner")
        };
        let (began, kubernetes) = (Instant::now(), &self.remote.kubernetes);
        let claim = loop {
            let Some(claim) = if_allowed(self.claim().await)?.flatten() else { return Ok(None) };
            let patience = if is_asked_for(&claim) { PROVISIONING } else { POLL * 4 };
            if is_bound(&claim) || has_failed || began.elapsed() > patience {
                break claim;
            }
            tokio::time::sleep(POLL).await;
        };
        let pv = claim
            .spec
            .as_ref()
            .and_then(|spec| spec.volume_name.clone())
            .unwrap_or_else(|| format!("pvc-{}", claim.uid().unwrap_or_default()));
        let found = if_allowed(kubernetes.get::<PersistentVolume>(&pv).await)?.flatten();
        // One that is older than the claim was not made for it.
        if self.plan.retains
            && found.is_some_and(|pv| pv.creation_timestamp() >= claim.creation_timestamp())
        {
            let change = Patch::Merge(json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
            if_allowed(
                kubernetes
                    .read(Api::<PersistentVolume>::all(kubernetes.client.clone()).patch(
                        &pv,
                        &PatchParams::default(),
                        &change,
                    ))
                    .await,
            )?;
        }
        self.delete::<Claim>(&self.name).await?;
        Ok(Some(pv))
    }

    /// As kubectl names them. A PV that the user may not see counts only if its class retains it.
    pub async fn remains(&self, pv: Option<&str>) -> Result<Vec<String>> {
        let (kubernetes, namespace, mut names) =
            (&self.remote.kubernetes, &self.plan.namespace, Vec::new());
        for name in ROLES.map(|role| format!("{}-{role}", self.name)) {
            names.extend(
                if_allowed(kubernetes.get_in::<Pod>(namespace, &name).await)?
                    .flatten()
                    .map(|_| format!("pod/{name}")),
            );
        }
        names.extend(
            if_allowed(self.claim().await)?.flatten().map(|_| format!("pvc/{}", self.name)),
        );
        if let Some(pv) = pv {
            let found = if_allowed(kubernetes.get::<PersistentVolume>(pv).await)?;
            names.extend(
                found
                    .map_or(self.plan.retains, |found| found.is_some())
                    .then(|| format!("pv/{pv}")),
            );
        }
        Ok(names)
    }

    /// `pv` gets the name of the volume as soon as that is known.
    pub async fn clean_up(&mut self, has_failed: bool, pv: &mut Option<String>) -> Result<()> {
        self.phase = ("delete", Instant::now());
        for role in ROLES {
            self.delete::<Pod>(&format!("{}-{role}", self.name)).await?;
        }
        *pv = self.release_claim(has_failed).await?;
        let Some(name) = pv.as_deref() else { return Ok(()) };
        let is_gone = async || Ok(self.remains(Some(name)).await?.is_empty().then_some(()));
        self.wait(&format!("pv/{name}"), is_gone).await?;
        self.pass("The pods, the claim and the volume are deleted.", "delete");
        Ok(())
    }
}
