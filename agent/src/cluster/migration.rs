//! The CSI driver and handle of a PV. kubelet translates in-tree PVs of the clouds in memory, and
//! nothing in the API says to what.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use mountscope_core::input::orchestrator::kubelet::MIGRATION_DRIVERS;
use mountscope_core::paths::file_name;

const ZONE_LABELS: [&str; 2] =
    ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"];

/// `None` for a PV that kubelet mounts by itself.
pub fn driver_and_handle(pv: &PersistentVolume) -> Option<(String, String)> {
    let [aws, gce, azure_disk, azure_file, cinder, vsphere, portworx] = MIGRATION_DRIVERS;
    let spec = pv.spec.as_ref()?;
    // Its migration could be turned off until Kubernetes 1.33.
    let is_marked = pv.annotations().contains_key("pv.kubernetes.io/migrated-to");
    let readings = [
        spec.csi.as_ref().map(|own| (&*own.driver, own.volume_handle.clone())),
        spec.aws_elastic_block_store
            .as_ref()
            .map(|own| (aws, file_name(&own.volume_id).to_owned())),
        spec.gce_persistent_disk.as_ref().map(|own| (gce, gce_handle(pv, &own.pd_name))),
        spec.azure_disk.as_ref().map(|own| (azure_disk, own.disk_uri.clone())),
        azure_file_handle(pv).map(|handle| (azure_file, handle)),
        spec.cinder.as_ref().map(|own| (cinder, own.volume_id.clone())),
        spec.vsphere_volume.as_ref().map(|own| (vsphere, own.volume_path.clone())),
        spec.portworx_volume
            .as_ref()
            .filter(|_| is_marked)
            .map(|own| (portworx, own.volume_id.clone())),
    ];
    readings.into_iter().flatten().next().map(|(driver, handle)| (driver.to_owned(), handle))
}

fn gce_handle(pv: &PersistentVolume, disk: &str) -> String {
    let zones = ZONE_LABELS
        .iter()
        .find_map(|name| pv.labels().get(*name))
        .map_or("UNSPECIFIED", String::as_str);
    // A regional disk lists its zones, as in europe-west1-b__europe-west1-c.
    let place = match zones.split_once("__").and_then(|(first, _)| first.rsplit_once('-')) {
        Some((region, _)) => format!("regions/{region}"),
        None => format!("zones/{zones}"),
    };
    format!("projects/UNSPECIFIED/{place}/disks/{disk}")
}

fn azure_file_handle(pv: &PersistentVolume) -> Option<String> {
    let spec = pv.spec.as_ref()?;
    let share = spec.azure_file.as_ref()?;
    let group =
        pv.annotations().get("kubernetes.io/azure-file-resource-group").map_or("", String::as_str);
    let account = share
        .secret_name
        .strip_prefix("azure-storage-account-")
        .and_then(|rest| rest.strip_suffix("-secret"));
    let namespace =
        share.secret_namespace.as_ref().or_else(|| spec.claim_ref.as_ref()?.namespace.as_ref())?;
    Some(
        [
            group,
            account.unwrap_or(&share.secret_name),
            &share.share_name,
            &pv.name_any(),
            namespace,
        ]
        .join("#"),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_migrated_kind_gets_the_handle_that_kubelet_sends() {
        let share = json!({"secretName": "azure-storage-account-acc-secret", "shareName": "s", "secretNamespace": "n"});
        for (zone, source, expected) in [
            (
                "",
                json!({"awsElasticBlockStore": {"volumeID": "aws://eu-west-1a/vol-1"}}),
                "ebs.csi.aws.com vol-1",
            ),
            ("", json!({"awsElasticBlockStore": {"volumeID": "vol-1"}}), "ebs.csi.aws.com vol-1"),
            (
                "us-east1-b",
                json!({"gcePersistentDisk": {"pdName": "d"}}),
                "pd.csi.storage.gke.io projects/UNSPECIFIED/zones/us-east1-b/disks/d",
            ),
            (
                "us-east1-b__us-east1-c",
                json!({"gcePersistentDisk": {"pdName": "d"}}),
                "pd.csi.storage.gke.io projects/UNSPECIFIED/regions/us-east1/disks/d",
            ),
            (
                "",
                json!({"azureDisk": {"diskName": "d", "diskURI": "/subscriptions/d"}}),
                "disk.csi.azure.com /subscriptions/d",
            ),
            ("", json!({"azureFile": share}), "file.csi.azure.com #acc#s#pv#n"),
            ("", json!({"cinder": {"volumeID": "c"}}), "cinder.csi.openstack.org c"),
            (
                "",
                json!({"vsphereVolume": {"volumePath": "[ds] a.vmdk"}}),
                "csi.vsphere.vmware.com [ds] a.vmdk",
            ),
            ("", json!({"nfs": {"server": "s", "path": "/"}}), ""),
        ] {
            let pv = json!({"metadata": {"name": "pv", "labels": {ZONE_LABELS[1]: zone}}, "spec": source});
            let found = driver_and_handle(&serde_json::from_value(pv).unwrap());
            assert_eq!(
                found.map(|(driver, handle)| format!("{driver} {handle}")).unwrap_or_default(),
                expected
            );
        }
    }
}
