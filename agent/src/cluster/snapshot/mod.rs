//! A reporter's snapshot: one ConfigMap in mountscope's own namespace with all that it has open.
//!
//! Together the snapshots are the cluster's index of incidents. `docs/kubernetes.md` has the format.

pub mod writer;

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use mountscope_core::api;
use serde::{Deserialize, Serialize};

use super::posted::short_hash;
use crate::report::json;

pub const SELECTOR: &str = "app.kubernetes.io/name=mountscope,app.kubernetes.io/component=snapshot";
/// The label of a snapshot that has incidents, so that `explain` need not read the others.
pub const HAS_INCIDENTS: &str = "mountscope/has-incidents";
/// A snapshot is written at least this often, to show that its reporter is alive.
const HEARTBEAT: Duration = Duration::from_mins(1);
const STALE_AFTER: Duration = Duration::from_secs(150);
const FORMAT: u32 = 1;
const HEAD_KEY: &str = "snapshot.json";
const LINES_KEY: &str = "incidents.jsonl.gz";
/// A ConfigMap takes 1 MiB. The rest is for what the compressor has not yet put out.
const MAX_PACKED_BYTES: usize = 896 << 10;
const MAX_UNPACKED_BYTES: u64 = 128 << 20;
const MAX_NODE_NAME_BYTES: usize = 200;

/// What a snapshot says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Head {
    pub format: u32,
    /// Empty for `mountscope cluster`.
    pub node: String,
    pub written: Timestamp,
    /// Incidents that did not fit.
    pub left_out: usize,
    /// Claims and attachments that have waited too long, and have no diagnosis yet.
    pub undecided: usize,
    /// Those that can hide an incident.
    pub blind_spots: Vec<String>,
    /// The reporter wrote this as it exited.
    pub has_stopped: bool,
}

impl Head {
    pub fn age(&self) -> Duration {
        Timestamp::now().duration_since(self.written).try_into().unwrap_or_default()
    }

    pub fn is_fresh(&self) -> bool {
        !self.has_stopped && self.age() < STALE_AFTER
    }
}

pub struct Snapshot {
    pub head: Head,
    /// The incidents' lines, gzipped. Empty if there are none.
    packed: Vec<u8>,
}

/// The name of the snapshot of a node's agent, or with "" of `mountscope cluster`.
fn name(node: &str) -> String {
    match node.len() {
        0 => "mountscope-snapshot-cluster".to_owned(),
        1..=MAX_NODE_NAME_BYTES => format!("mountscope-snapshot-node-{node}"),
        _ => format!("mountscope-snapshot-node-{}", short_hash(node)),
    }
}

impl Snapshot {
    /// Takes the incidents from the first on, as far as they fit. The lines of one must be adjacent.
    fn new(mut head: Head, lines: &[api::Event]) -> Result<Self> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        for incident in lines.chunk_by(|a, b| a.incident == b.incident) {
            if packer.get_ref().len() >= MAX_PACKED_BYTES {
                head.left_out += 1;
                continue;
            }
            for line in incident {
                packer.write_all(json::line(line).as_bytes())?;
            }
        }
        let packed = if lines.is_empty() { Vec::new() } else { packer.finish()? };
        Ok(Self { head: Head { format: FORMAT, ..head }, packed })
    }

    fn to_object(&self) -> ConfigMap {
        let pairs = SELECTOR.split(',').filter_map(|pair| pair.split_once('='));
        let labels = pairs.chain((!self.packed.is_empty()).then_some((HAS_INCIDENTS, "true")));
        ConfigMap {
            metadata: ObjectMeta {
                name: Some(name(&self.head.node)),
                labels: Some(labels.map(|(key, value)| (key.into(), value.into())).collect()),
                ..ObjectMeta::default()
            },
            data: Some([(HEAD_KEY.to_owned(), json::line(&self.head))].into()),
            binary_data: Some([(LINES_KEY.to_owned(), ByteString(self.packed.clone()))].into()),
            immutable: None,
        }
    }

    pub fn from_object(object: ConfigMap) -> Result<Self> {
        let text = object.data.as_ref().and_then(|data| data.get(HEAD_KEY));
        let mut head: Head = serde_json::from_str(text.context("it has no snapshot.json")?)?;
        ensure!(head.format == FORMAT, "it has format {}: upgrade this command", head.format);
        // The API server's clock is the same for all reporters, and a node's may be off.
        let writes = object.managed_fields().iter();
        let ours = writes.filter(|write| write.manager.as_deref() == Some(writer::MANAGER));
        if let Some(time) = ours.filter_map(|write| write.time.as_ref()).max() {
            head.written = time.0;
        }
        let packed = object.binary_data.and_then(|mut data| data.remove(LINES_KEY));
        Ok(Self { head, packed: packed.unwrap_or_default().0 })
    }

    /// One at a time, because a large snapshot unpacks to many megabytes.
    pub fn read_lines(&self, mut take: impl FnMut(api::Event)) -> Result<()> {
        if self.packed.is_empty() {
            return Ok(());
        }
        let unpacked = GzDecoder::new(&*self.packed).take(MAX_UNPACKED_BYTES);
        for line in BufReader::new(unpacked).lines() {
            take(serde_json::from_str(&line?)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With ids that do not compress, as real ones.
    fn incidents(count: usize) -> Vec<api::Event> {
        let line = |number: usize| api::Event {
            incident: short_hash(&number.to_string()),
            summary: (0..12).map(|part| short_hash(&format!("{number} {part}"))).collect(),
            ..Default::default()
        };
        (0..count).map(line).collect()
    }

    fn through_the_api(lines: &[api::Event]) -> (Head, Vec<api::Event>) {
        let object = Snapshot::new(Head::default(), lines).unwrap().to_object();
        assert!(object.binary_data.as_ref().unwrap()[LINES_KEY].0.len() < 1 << 20);
        assert_eq!(object.labels().contains_key(HAS_INCIDENTS), !lines.is_empty());
        let (snapshot, mut read) = (Snapshot::from_object(object).unwrap(), Vec::new());
        snapshot.read_lines(|line| read.push(line)).unwrap();
        (snapshot.head, read)
    }

    #[test]
    fn what_fits_is_read_back_and_the_rest_is_counted() {
        for (count, fits) in [(0, true), (100, true), (9000, false)] {
            let lines = incidents(count);
            let (head, read) = through_the_api(&lines);
            assert_eq!(head.left_out == 0, fits);
            assert_eq!(read, lines[..count - head.left_out]);
        }
    }

    #[test]
    fn a_snapshot_is_fresh_only_while_its_reporter_keeps_writing() {
        let written_ago = |age| Head { written: Timestamp::now() - age, ..Head::default() };
        assert!(written_ago(HEARTBEAT * 2).is_fresh());
        assert!(!written_ago(HEARTBEAT * 3).is_fresh());
        assert!(!Head { has_stopped: true, ..written_ago(Duration::ZERO) }.is_fresh());
    }
}
