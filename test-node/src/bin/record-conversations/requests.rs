//! CSI's requests, field by field as the specification numbers them. Every secret has `PLANTED` in it.

use prost::encoding::{bytes, uint64};

use crate::script::Call;

pub const PASSWORD: &str = "PLANTED-pw-7f3a";
const NODE: &str = "node-1";

#[derive(Clone, Default)]
pub struct Message(Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    pub fn of(field: u32, value: impl AsRef<[u8]>) -> Self {
        Self::default().with(field, value)
    }

    pub fn with(mut self, field: u32, value: impl AsRef<[u8]>) -> Self {
        bytes::encode(field, &value.as_ref().to_vec(), &mut self.0);
        self
    }

    pub fn number(mut self, field: u32, value: u64) -> Self {
        uint64::encode(field, &value, &mut self.0);
        self
    }

    fn entry(self, field: u32, key: &str, value: &str) -> Self {
        self.with(field, Self::of(1, key).with(2, value))
    }

    fn secrets(self, field: u32) -> Self {
        self.entry(field, "key", PASSWORD)
    }
}

pub fn first_number(value: u64) -> Message {
    Message::default().number(1, value)
}

fn capability() -> Message {
    Message::of(2, Message::of(1, "ext4").with(2, "password=PLANTED-flag")).with(3, first_number(1))
}

pub fn probe() -> Call {
    Call::new("Identity/Probe", Message::default()).replying(Message::of(1, first_number(1)))
}

pub fn capabilities(method: &str) -> Call {
    Call::new(method, Message::default()).replying(Message::of(1, Message::of(1, first_number(1))))
}

pub struct Volume {
    id: String,
    staging: String,
    target: String,
}

impl Volume {
    pub fn of_kubelet(n: u8) -> Self {
        Self {
            id: format!("vol-{n}"),
            staging: format!("/var/lib/kubelet/plugins/kubernetes.io/csi/d.io/{n}c/globalmount"),
            target: format!("/var/lib/kubelet/pods/u{n}/volumes/kubernetes.io~csi/pv{n}/mount"),
        }
    }

    pub fn of_nomad(n: u8) -> Self {
        let usage = "rw-file-system-single-node-writer";
        Self {
            id: format!("vol-{n}"),
            staging: format!("/local/csi/staging/default/db{n}/{usage}"),
            target: format!("/local/csi/per-alloc/a{n}/db{n}/{usage}"),
        }
    }

    fn request(&self) -> Message {
        Message::of(1, &self.id)
    }

    fn stage_request(&self) -> Message {
        self.request().entry(2, "LUN", "1").with(3, &self.staging).with(4, capability()).secrets(5)
    }

    pub fn stage(&self) -> Call {
        Call::new("Node/NodeStageVolume", self.stage_request())
    }

    /// Larger than grpc-go's buffer for writes.
    pub fn large_stage(&self) -> Call {
        let bundle = format!("{}PLANTED-bundle", "x".repeat(40_000));
        Call::new("Node/NodeStageVolume", self.stage_request().entry(5, "bundle", &bundle))
    }

    pub fn publish(&self) -> Call {
        let paths = self.request().with(3, &self.staging).with(4, &self.target);
        Call::new("Node/NodePublishVolume", paths.with(5, capability()).secrets(7))
    }

    /// As kubelet asks: byte for byte the request that unpublishes.
    pub fn stats(&self) -> Call {
        Self::stats_for(self.request().with(2, &self.target))
    }

    pub fn stats_with_staging_path(&self) -> Call {
        Self::stats_for(self.request().with(2, &self.target).with(3, &self.staging))
    }

    fn stats_for(request: Message) -> Call {
        let usage = first_number(600).number(2, 1000).number(4, 1);
        Call::new("Node/NodeGetVolumeStats", request).replying(Message::of(1, usage))
    }

    pub fn expand(&self) -> Call {
        let request = self.request().with(2, &self.target).with(3, first_number(2 << 30));
        Call::new("Node/NodeExpandVolume", request.with(4, &self.staging).secrets(6))
    }

    pub fn unpublish(&self) -> Call {
        Call::new("Node/NodeUnpublishVolume", self.request().with(2, &self.target))
    }

    pub fn unstage(&self) -> Call {
        Call::new("Node/NodeUnstageVolume", self.request().with(2, &self.staging))
    }

    pub fn create(&self) -> Call {
        let request = self.request().with(2, first_number(1 << 30)).with(3, capability());
        Call::new("Controller/CreateVolume", request.secrets(5))
            .replying(Message::of(1, Message::of(2, &self.id)))
    }

    pub fn validate(&self) -> Call {
        let request = self.request().entry(2, "tier", "ssd").with(3, capability()).secrets(5);
        Call::new("Controller/ValidateVolumeCapabilities", request)
    }

    pub fn attach(&self) -> Call {
        let request = self.request().with(2, NODE).with(3, capability()).secrets(5);
        Call::new("Controller/ControllerPublishVolume", request)
            .replying(Message::default().entry(1, "LUN", "1"))
    }

    pub fn detach(&self) -> Call {
        Call::new("Controller/ControllerUnpublishVolume", self.request().with(2, NODE).secrets(3))
    }

    pub fn snapshot(&self, name: &str) -> Call {
        Call::new("Controller/CreateSnapshot", self.request().with(2, name).secrets(3))
            .replying(Message::of(1, Message::of(2, name).with(3, &self.id)))
    }

    /// Some encoders leave out an empty value, and this key also parses as a message.
    pub fn snapshot_with_empty_secret(&self) -> Call {
        let request = self.request().with(2, "weekly").with(3, Message::of(1, "pw")).secrets(3);
        Call { request: hex::encode(request), ..self.snapshot("weekly") }
    }
}
