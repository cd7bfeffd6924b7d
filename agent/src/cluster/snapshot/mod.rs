//! A reporter's snapshot: one ConfigMap in mountscope's own namespace with all that it has open.
//!
//! Together the snapshots are the cluster's index of incidents. `docs/events.md` has the format.

pub mod writer;

use std::collections::BTreeSet;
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
use mountscope_core::input::survey::NodeReport;
use serde::de::DeserializeOwned;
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
const VOLUMES_KEY: &str = "volumes.jsonl.gz";
const REPORT_KEY: &str = "report.json.gz";
/// A ConfigMap takes 1 MiB. The rest is for what the compressor has not yet put out.
const MAX_PACKED_BYTES: usize = 768 << 10;
const MAX_VOLUMES_BYTES: usize = 64 << 10;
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
    /// They keep a claim or an attachment waiting, though not yet for too long.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub awaited_drivers: BTreeSet<String>,
    /// Those that can hide an incident.
    pub blind_spots: Vec<String>,
    /// The reporter wrote this as it exited.
    pub has_stopped: bool,
    pub volumes_left_out: usize,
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
    /// The same of its volumes' rows, and of the report on its node.
    volumes: Vec<u8>,
    report: Vec<u8>,
}

/// Takes the groups from the first on, as far as they fit. Also gives how many did not.
fn pack<'a, T: Serialize + 'a>(
    groups: impl Iterator<Item = &'a [T]>,
    limit: usize,
) -> Result<(Vec<u8>, usize)> {
    let (mut packer, mut left_out) = (None, 0);
    for group in groups {
        let packer =
            packer.get_or_insert_with(|| GzEncoder::new(Vec::new(), Compression::default()));
        match packer.get_ref().len() < limit {
            true => {
                group.iter().try_for_each(|line| packer.write_all(json::line(line).as_bytes()))?
            }
            false => left_out += 1,
        }
    }
    Ok((packer.map(GzEncoder::finish).transpose()?.unwrap_or_default(), left_out))
}

/// One at a time, because a large snapshot unpacks to many megabytes.
fn unpack<T: DeserializeOwned>(packed: &[u8], mut take: impl FnMut(T)) -> Result<()> {
    if !packed.is_empty() {
        for line in BufReader::new(GzDecoder::new(packed).take(MAX_UNPACKED_BYTES)).lines() {
            take(serde_json::from_str(&line?)?);
        }
    }
    Ok(())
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
    /// The lines of one incident must be adjacent.
    fn new(
        head: Head,
        lines: &[api::Event],
        volumes: &[api::VolumeStatus],
        report: &NodeReport,
    ) -> Result<Self> {
        let (packed, left_out) =
            pack(lines.chunk_by(|a, b| a.incident == b.incident), MAX_PACKED_BYTES)?;
        let (volumes, volumes_left_out) = pack(volumes.chunks(1), MAX_VOLUMES_BYTES)?;
        let (report, _) = pack([std::slice::from_ref(report)].into_iter(), usize::MAX)?;
        Ok(Self {
            head: Head { format: FORMAT, left_out, volumes_left_out, ..head },
            packed,
            volumes,
            report,
        })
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
            binary_data: Some(
                [
                    (LINES_KEY, &self.packed),
                    (VOLUMES_KEY, &self.volumes),
                    (REPORT_KEY, &self.report),
                ]
                .map(|(key, bytes)| (key.to_owned(), ByteString(bytes.clone())))
                .into(),
            ),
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
        let mut data = object.binary_data.unwrap_or_default();
        let [packed, volumes, report] =
            [LINES_KEY, VOLUMES_KEY, REPORT_KEY].map(|key| data.remove(key).unwrap_or_default().0);
        Ok(Self { head, packed, volumes, report })
    }

    pub fn read_lines(&self, take: impl FnMut(api::Event)) -> Result<()> {
        unpack(&self.packed, take)
    }

    pub fn read_volumes(&self, take: impl FnMut(api::VolumeStatus)) -> Result<()> {
        unpack(&self.volumes, take)
    }

    pub fn read_report(&self) -> Result<NodeReport> {
        let mut found = NodeReport::default();
        unpack(&self.report, |report| found = report).map(|()| found)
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
        let rows =
            Vec::from_iter(lines.iter().map(|line| api::VolumeStatus {
                node: line.summary.clone(),
                ..Default::default()
            }));
        let object = Snapshot::new(Head::default(), lines, &rows, &NodeReport::default())
            .unwrap()
            .to_object();
        assert!(
            object.binary_data.iter().flatten().map(|(_, bytes)| bytes.0.len()).sum::<usize>()
                < 1000 << 10
        );
        assert_eq!(object.labels().contains_key(HAS_INCIDENTS), !lines.is_empty());
        let (snapshot, mut read) = (Snapshot::from_object(object).unwrap(), Vec::new());
        snapshot.read_lines(|line| read.push(line)).unwrap();
        let mut count = snapshot.head.volumes_left_out;
        snapshot.read_volumes(|_| count += 1).unwrap();
        assert_eq!(count, rows.len());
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
