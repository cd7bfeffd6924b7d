//! From CSI's protobuf messages to the harmless part of a request. Secrets go no further than the
//! redactor.

use mountscope_core::csi::{Method, Request, Statistics, valid_driver_name};
use mountscope_core::ids::PluginId;
use mountscope_core::time::Moment;
use mountscope_core::words;
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use crate::csi_proto::{self as proto, Entry, VolumeCapability};
use crate::redact::{Redactor, identifier};

const MAX_ID_BYTES: usize = 1024;
const MAX_PATH_BYTES: usize = 4096;
pub const GET_INFO: &str = "/pluginregistration.Registration/GetInfo";
const MAX_NAME_BYTES: usize = 253;
const MAX_CLUES: usize = 32;
const CLUE_BYTES: std::ops::RangeInclusive<usize> = 4..=256;
const POD_INFO: &str = "csi.storage.k8s.io/";
/// Where the methods that are not decoded have their secrets.
const USUAL_SECRETS_FIELDS: [u32; 5] = [1, 2, 3, 4, 5];
/// SINGLE_NODE_READER_ONLY and MULTI_NODE_READER_ONLY.
const READER_MODES: [i32; 2] = [2, 3];

/// The method of `/csi.v1.Node/NodeStageVolume`, for any version and service.
pub fn csi_method(path: &str) -> Option<&str> {
    let (_service, method) = path.strip_prefix("/csi.")?.split_once('/')?;
    let is_name = (1..=64).contains(&method.len())
        && method.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    Some(if is_name { method } else { "other" })
}

/// What a plugin says of itself.
pub struct Driver {
    pub name: String,
    pub version: String,
}

impl Driver {
    /// `None` for a name that the specification does not allow.
    pub(crate) fn of(info: &proto::GetPluginInfoResponse) -> Option<Self> {
        const MAX_VERSION_BYTES: usize = 128;
        let version = identifier(&info.vendor_version, MAX_VERSION_BYTES);
        Some(Self { name: valid_driver_name(&info.name)?, version })
    }
}

/// From a GetPluginInfo reply.
pub fn driver(reply: &[u8]) -> Option<Driver> {
    Driver::of(&proto::GetPluginInfoResponse::decode(reply).ok()?)
}

/// The driver that a registration socket's GetInfo reply names. Other plugins register too.
pub fn registering_driver(reply: &[u8]) -> Option<String> {
    let info = proto::PluginInfo::decode(reply).ok()?;
    valid_driver_name(&info.name).filter(|_| info.r#type == b"CSIPlugin")
}

/// kubelet's error in a NotifyRegistrationStatus request, if it refused the plugin.
pub fn registration_refusal(request: &[u8]) -> Option<Option<Vec<u8>>> {
    let status = proto::RegistrationStatus::decode(request).ok()?;
    Some((!status.plugin_registered).then_some(status.error))
}

/// What a reply says of a mounted volume, if it is to such a question.
pub fn statistics(method: &Method, reply: &[u8], redactor: &Redactor) -> Option<Statistics> {
    match method {
        Method::NodeGetVolumeStats => usage(reply, redactor),
        Method::NodeGetVolumeHealth => health(reply, redactor),
        _ => None,
    }
}

/// A volume that is only degraded, as with one path of two, still works.
fn health(reply: &[u8], redactor: &Redactor) -> Option<Statistics> {
    const GRAVE: [i32; 2] = [1, 2];
    let health = proto::NodeGetVolumeHealthResponse::decode(reply).ok()?.volume_health?;
    let grave = health.health_statuses.into_iter().find(|own| GRAVE.contains(&own.status));
    let words = grave.map(|own| [own.reason, own.message].join(&b' '));
    let abnormal = words.map(|own| redactor.message(&own, MAX_ID_BYTES));
    Some(Statistics { abnormal, ..Statistics::default() })
}

fn usage(reply: &[u8], redactor: &Redactor) -> Option<Statistics> {
    const BYTES: i32 = 1;
    const INODES: i32 = 2;
    let reply = proto::NodeGetVolumeStatsResponse::decode(reply).ok()?;
    let of_unit = |unit| reply.usage.iter().find(|usage| usage.unit == unit).copied();
    let [usage, inodes] = [BYTES, INODES].map(|unit| of_unit(unit).unwrap_or_default());
    let condition = reply.volume_condition.filter(|condition| condition.abnormal);
    Some(Statistics {
        total_bytes: usage.total.try_into().unwrap_or(0),
        used_bytes: usage.used.try_into().unwrap_or(0),
        available_bytes: usage.available.try_into().unwrap_or(0),
        // CephFS gives -1 for the free ones, and so seems to use more than it has.
        inodes_exhausted: inodes.total > 0 && inodes.available == 0 && inodes.used == inodes.total,
        abnormal: condition.map(|own| redactor.message(&own.message, MAX_ID_BYTES)),
    })
}

/// The fields that requests share, whatever their numbers.
#[derive(Default)]
struct Fields {
    volume_id: Vec<u8>,
    path: Vec<u8>,
    staging: Vec<u8>,
    node: Vec<u8>,
    capability: Option<VolumeCapability>,
    read_only: bool,
    capacity: i64,
    context: Vec<Entry>,
}

fn fields(method: &Method, bytes: &[u8]) -> Result<Fields, DecodeError> {
    Ok(match method {
        Method::NodeStageVolume => {
            let request = proto::NodeStageVolumeRequest::decode(bytes)?;
            Fields {
                volume_id: request.volume_id,
                path: request.staging_target_path,
                capability: request.volume_capability,
                context: [request.publish_context, request.volume_context].concat(),
                ..Fields::default()
            }
        }
        Method::NodePublishVolume => {
            let request = proto::NodePublishVolumeRequest::decode(bytes)?;
            Fields {
                volume_id: request.volume_id,
                path: request.target_path,
                staging: request.staging_target_path,
                capability: request.volume_capability,
                read_only: request.readonly,
                context: [request.publish_context, request.volume_context].concat(),
                ..Fields::default()
            }
        }
        Method::NodeUnpublishVolume
        | Method::NodeUnstageVolume
        | Method::NodeGetVolumeStats
        | Method::NodeGetVolumeHealth => {
            let request = proto::VolumePathRequest::decode(bytes)?;
            Fields { volume_id: request.volume_id, path: request.path, ..Fields::default() }
        }
        Method::NodeExpandVolume => {
            let request = proto::NodeExpandVolumeRequest::decode(bytes)?;
            Fields {
                volume_id: request.volume_id,
                path: request.volume_path,
                capacity: request.capacity_range.unwrap_or_default().required_bytes,
                staging: request.staging_target_path,
                capability: request.volume_capability,
                ..Fields::default()
            }
        }
        Method::CreateVolume => {
            let request = proto::CreateVolumeRequest::decode(bytes)?;
            Fields { volume_id: request.name, context: request.parameters, ..Fields::default() }
        }
        Method::ControllerPublishVolume => {
            let request = proto::ControllerPublishVolumeRequest::decode(bytes)?;
            Fields {
                volume_id: request.volume_id,
                node: request.node_id,
                capability: request.volume_capability,
                context: request.volume_context,
                ..Fields::default()
            }
        }
        Method::ControllerUnpublishVolume => {
            let request = proto::ControllerUnpublishVolumeRequest::decode(bytes)?;
            Fields { volume_id: request.volume_id, node: request.node_id, ..Fields::default() }
        }
        _ => Fields::default(),
    })
}

/// Reads a request and teaches `redactor` its secrets. `None` if some of them may be unknown.
pub fn request(
    method: &Method,
    bytes: &[u8],
    redactor: &mut Redactor,
    plugin: PluginId,
    now: Moment,
) -> Option<Request> {
    let fields = fields(method, bytes).ok()?;
    let path = |bytes| identifier(bytes, MAX_PATH_BYTES).trim_end_matches('/').to_owned();
    let capability = fields.capability.unwrap_or_default();
    let mount = capability.mount.unwrap_or_default();
    let mut request = Request {
        volume_id: identifier(&fields.volume_id, MAX_ID_BYTES),
        path: path(&fields.path),
        staging: path(&fields.staging),
        node: identifier(&fields.node, MAX_ID_BYTES),
        block: capability.block.is_some(),
        capacity: fields.capacity.try_into().unwrap_or(0),
        read_only: fields.read_only
            || capability.access_mode.is_some_and(|access| READER_MODES.contains(&access.mode)),
        ..Request::default()
    };

    // kubelet makes such an id up, also for a driver that is told nothing of the pod.
    let made_up = request.volume_id.strip_prefix("csi-").filter(|hash| hash.len() == 64);
    request.inline = made_up.is_some() && request.staging.is_empty();

    let mut learner = redactor.learner(plugin, now);
    for shown in [&request.volume_id, &request.path, &request.staging] {
        learner.public(shown);
    }
    for value in map_values(bytes, method.secrets_field().as_slice())? {
        learner.secret(&value);
    }
    for flag in &mount.mount_flags {
        let flag = String::from_utf8_lossy(flag);
        request.read_only |= words::options(&flag).any(|option| option == "ro");
        learner.mount_flag(&flag);
    }
    let mut clues = Vec::new();
    for Entry { key, value } in &fields.context {
        let key = String::from_utf8_lossy(key);
        request.inline |= key.strip_prefix(POD_INFO) == Some("ephemeral") && value == b"true";
        if !learner.context(&key, &String::from_utf8_lossy(value)) {
            continue;
        }
        match key.strip_prefix(POD_INFO) {
            Some("pod.name") => request.pod = identifier(value, MAX_NAME_BYTES),
            Some("pvc/name") => request.claim = identifier(value, MAX_NAME_BYTES),
            Some("pod.namespace" | "pvc/namespace") => {
                request.namespace = identifier(value, MAX_NAME_BYTES)
            }
            None if key.eq_ignore_ascii_case("lun") => {
                request.lun = str::from_utf8(value).ok().and_then(|own| own.parse().ok())
            }
            None if CLUE_BYTES.contains(&value.len()) => clues.push(value),
            _ => {}
        }
    }
    let is_described = method.secrets_field().is_some() || method.operation().is_some();
    if !is_described && *method != Method::NodeGetVolumeStats {
        for value in map_values(bytes, &USUAL_SECRETS_FIELDS).unwrap_or_default() {
            learner.unknown_field(&value);
        }
    }
    if learner.overflowed() {
        return None;
    }

    request.fs_type = redactor.name(&mount.fs_type, 64);
    request.clues = clues.into_iter().map(|clue| redactor.field(clue)).collect();
    // Maps are sent in any order.
    request.clues.sort();
    request.clues.truncate(MAX_CLUES);
    let names = request.clues.iter().map(|clue| &**clue).chain([&*request.volume_id]);
    redactor.note_public(names, now);
    Some(request)
}

/// The values of the maps that are these fields of a message. `None` if it is malformed.
fn map_values(mut message: &[u8], numbers: &[u32]) -> Option<Vec<Vec<u8>>> {
    let (mut values, mut field) = (Vec::new(), Vec::new());
    while !message.is_empty() {
        let ((number, kind), context) =
            (encoding::decode_key(&mut message).ok()?, DecodeContext::default());
        if kind == WireType::LengthDelimited && numbers.contains(&number) {
            encoding::bytes::merge(kind, &mut field, &mut message, context).ok()?;
            values.extend(Entry::decode(&*field).map(|entry| entry.value));
        } else {
            encoding::skip_field(kind, number, &mut message, context).ok()?;
        }
    }
    Some(values)
}
