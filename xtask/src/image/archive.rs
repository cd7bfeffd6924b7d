//! An OCI image layout in a tar file. The same binaries give the same bytes.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use super::binary::Binary;

const MEDIA: &str = "application/vnd.oci.image";

/// The archive's files, by path.
#[derive(Default)]
struct Layout(BTreeMap<String, Vec<u8>>);

impl Layout {
    fn file(&mut self, path: &str, content: &Value) {
        self.0.insert(path.to_owned(), content.to_string().into());
    }

    /// Gives the blob's descriptor.
    fn blob(&mut self, media: &str, bytes: Vec<u8>) -> Value {
        let hash: String = Sha256::digest(&bytes).iter().map(|it| format!("{it:02x}")).collect();
        let descriptor = json!({
            "mediaType": format!("{MEDIA}.{media}"),
            "digest": format!("sha256:{hash}"),
            "size": bytes.len(),
        });
        self.0.insert(path_of(&descriptor), bytes);
        descriptor
    }

    fn document(&mut self, kind: &str, mut content: Value) -> Value {
        let media = format!("{kind}.v1+json");
        content["schemaVersion"] = 2.into();
        content["mediaType"] = format!("{MEDIA}.{media}").into();
        self.blob(&media, content.to_string().into())
    }
}

fn path_of(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
}

pub fn of(name: &str, binaries: &[Binary]) -> Result<Vec<u8>> {
    let (mut layout, mut manifests) = (Layout::default(), Vec::<Value>::new());
    for Binary { architecture, bytes } in binaries {
        let architecture = architecture.name();
        let platform = json!({"os": "linux", "architecture": architecture});
        let is_new = manifests.iter().all(|manifest| manifest["platform"] != platform);
        ensure!(is_new, "two binaries are for {architecture}");
        let layer = layout.blob("layer.v1.tar", layer(bytes)?);
        // deploy/Dockerfile says the same.
        let config = json!({
            "os": "linux",
            "architecture": architecture,
            "config": {"Env": ["PATH=/usr/local/bin"], "Entrypoint": ["mountscope"], "Cmd": ["run"]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = layout.blob("config.v1+json", config.to_string().into());
        // Docker's classic store reads only this file, and holds one architecture for a name.
        if manifests.is_empty() {
            let (config, layer) = (path_of(&config), path_of(&layer));
            let image = json!({"Config": config, "RepoTags": [name], "Layers": [layer]});
            layout.file("manifest.json", &json!([image]));
        }
        let mut manifest =
            layout.document("manifest", json!({"config": config, "layers": [layer]}));
        manifest["platform"] = platform;
        manifests.push(manifest);
    }
    let mut index = layout.document("index", json!({"manifests": manifests}));
    index["annotations"] =
        json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name});
    layout.file("index.json", &json!({"schemaVersion": 2, "manifests": [index]}));
    layout.file("oci-layout", &json!({"imageLayoutVersion": "1.0.0"}));
    let files = layout.0.iter().map(|(path, bytes)| (&**path, &**bytes));
    tar(&["blobs", "blobs/sha256"], 0o644, files)
}

fn layer(binary: &[u8]) -> Result<Vec<u8>> {
    tar(&["usr", "usr/local", "usr/local/bin"], 0o755, [("usr/local/bin/mountscope", binary)])
}

fn tar<'a>(
    folders: &[&'a str],
    file_mode: u32,
    files: impl IntoIterator<Item = (&'a str, &'a [u8])>,
) -> Result<Vec<u8>> {
    let folders = folders.iter().map(|path| (*path, &[][..], EntryType::Directory, 0o755));
    let files = files.into_iter().map(|(path, bytes)| (path, bytes, EntryType::Regular, file_mode));
    let mut archive = Builder::new(Vec::new());
    for (path, bytes, kind, mode) in folders.chain(files) {
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, path, bytes)?;
    }
    Ok(archive.into_inner()?)
}
