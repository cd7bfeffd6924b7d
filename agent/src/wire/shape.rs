//! Works out a call's method from the shape of its messages, when its path is an index from before
//! the agent. Where two methods have one shape, the answer is that it is not known.

use std::collections::HashMap;

use mountscope_core::input::orchestrator::{kubelet, nomad};
use prost::encoding::{WireType, decode_key, decode_varint};

const STAGE: &str = "NodeStageVolume";
const PUBLISH: &str = "NodePublishVolume";
const UNPUBLISH: &str = "NodeUnpublishVolume";
const UNSTAGE: &str = "NodeUnstageVolume";
const STATS: &str = "NodeGetVolumeStats";
const EXPAND: &str = "NodeExpandVolume";
const STORAGE_HEALTH: &str = "NodeGetStorageHealth";
const CREATE: &str = "CreateVolume";
const ATTACH: &str = "ControllerPublishVolume";
const DETACH: &str = "ControllerUnpublishVolume";

const MAX_FIELDS: usize = 4096;
const MAX_REMEMBERED: usize = 512;

#[derive(Clone, Copy, PartialEq)]
enum Value<'a> {
    Number,
    Bytes(&'a [u8]),
}

/// A message's fields by number, without a schema.
struct Fields<'a>(Vec<(u32, Value<'a>)>);

impl<'a> Fields<'a> {
    fn of(mut bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() && fields.len() < MAX_FIELDS {
            let (number, kind) = decode_key(&mut bytes).ok()?;
            let value = decode_varint(&mut bytes).ok()?;
            fields.push(match kind {
                WireType::Varint => (number, Value::Number),
                WireType::LengthDelimited => {
                    (number, Value::Bytes(bytes.split_off(..usize::try_from(value).ok()?)?))
                }
                _ => return None,
            });
        }
        Some(Self(fields))
    }

    fn get(&self, number: u32) -> Option<Value<'a>> {
        self.0.iter().find(|(own, _)| *own == number).map(|(_, value)| *value)
    }

    fn message(&self, number: u32) -> Option<Self> {
        if let Value::Bytes(bytes) = self.get(number)? { Self::of(bytes) } else { None }
    }

    /// A map's entry starts with a control character, so it is never taken for text.
    fn text(&self, number: u32) -> Option<&'a str> {
        let Value::Bytes(bytes) = self.get(number)? else { return None };
        str::from_utf8(bytes)
            .ok()
            .filter(|text| !text.is_empty() && !text.contains(char::is_control))
    }

    fn path(&self, number: u32) -> Option<&'a str> {
        self.text(number).filter(|text| text.starts_with('/'))
    }

    /// The access mode is required, and sets it apart from a map's entry that has no value.
    fn is_capability(&self, number: u32) -> bool {
        self.message(number).is_some_and(|own| {
            own.0.iter().all(|(number, _)| *number <= 3 && own.message(*number).is_some())
                && own.get(1).is_some() != own.get(2).is_some()
                && own.get(3).is_some()
        })
    }

    fn is_capacity(&self, number: u32) -> bool {
        self.message(number).is_some_and(|own| {
            !own.0.is_empty()
                && own.0.iter().all(|(number, value)| *number <= 2 && *value == Value::Number)
        })
    }

    fn is_map(&self, number: u32) -> bool {
        self.message(number)
            .is_some_and(|entry| entry.text(1).is_some() && entry.last_number() <= 2)
    }

    fn is_usage(&self, number: u32) -> bool {
        self.message(number).is_some_and(|own| {
            !own.0.is_empty() && own.0.iter().all(|(_, value)| *value == Value::Number)
        })
    }

    fn last_number(&self) -> u32 {
        self.0.iter().map(|(number, _)| *number).max().unwrap_or(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guess {
    Sure(&'static str),
    /// It names a volume and a path, as this unmount does, and as a question for statistics does.
    UnmountOrStats(Option<&'static str>),
    /// The same, but its path is not that of statistics. It may still ask for the volume's health.
    NoStats(&'static str),
    /// It names a volume and a node, or else it makes a snapshot or deletes a group of them.
    DetachOrSnapshot,
    Unknown,
}

/// What one connection has shown so far.
#[derive(Default)]
pub struct Learnt {
    by_old_entries: HashMap<Vec<u64>, &'static str>,
    /// The method that undoes what was done at a path, or for a node.
    undone_by: HashMap<String, &'static str>,
    /// The path for statistics is in the part of the table that was seen, so no old entry is it.
    has_stats_path: bool,
    /// Callers that attach volumes do not delete groups of snapshots.
    attaches: bool,
}

fn remember<K: Eq + std::hash::Hash>(
    table: &mut HashMap<K, &'static str>,
    key: K,
    method: &'static str,
) {
    if table.len() >= MAX_REMEMBERED {
        table.clear();
    }
    table.insert(key, method);
}

impl Learnt {
    /// The indexes mean something else after a gap.
    pub fn forget_entries(&mut self) {
        self.by_old_entries.clear();
        self.has_stats_path = false;
    }

    /// Takes note of a method that the headers named.
    pub fn sent(&mut self, method: &str) {
        self.has_stats_path |= method == STATS;
        self.attaches |= method == ATTACH;
    }

    fn learn(&mut self, old_entries: &[u64], method: &'static str) {
        if !old_entries.is_empty() {
            remember(&mut self.by_old_entries, old_entries.to_vec(), method);
        }
    }

    pub fn guess(&mut self, old_entries: &[u64], request: &[u8]) -> Guess {
        let guess = Fields::of(request).map_or(Guess::Unknown, |fields| self.by_shape(&fields));
        match (guess, self.by_old_entries.get(old_entries)) {
            (Guess::Sure(method), _) => self.learn(old_entries, method),
            (_, Some(method)) => return Guess::Sure(method),
            (Guess::UnmountOrStats(Some(unmount)), None)
                if self.has_stats_path && !old_entries.is_empty() =>
            {
                return Guess::NoStats(unmount);
            }
            _ => {}
        }
        guess
    }

    /// Lists of one length differ only in the path, as a connection keeps its authority.
    fn has_stats_elsewhere(&self, old_entries: &[u64]) -> bool {
        self.by_old_entries.iter().any(|(other, method)| {
            *method == STATS && other.len() == old_entries.len() && other != old_entries
        })
    }

    /// What a successful reply adds to a guess.
    pub fn settle(
        &mut self,
        guess: Guess,
        old_entries: &[u64],
        reply: &[u8],
    ) -> Option<&'static str> {
        let method = match guess {
            Guess::NoStats(unmount) if reply.is_empty() => unmount,
            // An empty reply alone tells nothing, as all statistics are optional.
            Guess::UnmountOrStats(Some(unmount))
                if reply.is_empty() && self.has_stats_elsewhere(old_entries) =>
            {
                unmount
            }
            Guess::UnmountOrStats(_) if Fields::of(reply)?.is_usage(1) => STATS,
            Guess::DetachOrSnapshot if reply.is_empty() && self.attaches => DETACH,
            _ => return None,
        };
        self.learn(old_entries, method);
        Some(method)
    }

    fn by_shape(&mut self, fields: &Fields) -> Guess {
        let mut note = |place: Option<&str>, undo| {
            place
                .filter(|place| place.len() <= 512)
                .into_iter()
                .for_each(|place| remember(&mut self.undone_by, place.to_owned(), undo))
        };
        Guess::Sure(match (fields.text(1), fields.text(2)) {
            // No other request starts with a map, and this one holds secrets.
            (None, _) if fields.is_map(1) => STORAGE_HEALTH,
            (None, _) => return Guess::Unknown,
            (_, None) if fields.path(4).is_some() && fields.is_capability(5) => {
                note(fields.path(3), UNSTAGE);
                note(fields.path(4), UNPUBLISH);
                PUBLISH
            }
            (_, None) if fields.path(3).is_some() && fields.is_capability(4) => {
                note(fields.path(3), UNSTAGE);
                STAGE
            }
            // Without a capacity it could be ValidateVolumeCapabilities.
            (_, None) if fields.is_capacity(2) && fields.is_capability(3) => CREATE,
            (_, None) => return Guess::Unknown,
            (_, node) if fields.is_capability(3) => {
                note(node, DETACH);
                self.attaches = true;
                ATTACH
            }
            (_, Some(_)) if fields.path(2).is_some() && fields.is_capacity(3) => EXPAND,
            (_, Some(place)) if fields.path(2).is_some() && fields.last_number() == 2 => {
                return self.at_path(place);
            }
            // NodeGetVolumeHealth has these fields too, so only the reply tells.
            (_, Some(_)) if fields.path(2).is_some() && fields.path(3).is_some() => {
                return Guess::UnmountOrStats(None);
            }
            (_, Some(node))
                if self.undone_by.get(node) == Some(&DETACH) && fields.last_number() <= 3 =>
            {
                DETACH
            }
            (_, Some(_)) if fields.path(2).is_none() && fields.last_number() <= 3 => {
                return Guess::DetachOrSnapshot;
            }
            _ => return Guess::Unknown,
        })
    }

    fn at_path(&self, path: &str) -> Guess {
        let of_kubelet = kubelet::parse(path)
            .map(|own| if own.workload.is_empty() { UNSTAGE } else { UNPUBLISH });
        match (nomad::parse(path), of_kubelet.or(self.undone_by.get(path).copied())) {
            // Nomad never asks for statistics.
            (Some(own), _) => {
                Guess::Sure(if own.workload.is_empty() { UNSTAGE } else { UNPUBLISH })
            }
            // kubelet asks for them only where a pod has the volume.
            (None, Some(UNSTAGE)) if of_kubelet.is_some() => Guess::Sure(UNSTAGE),
            (None, unmount) => Guess::UnmountOrStats(unmount.filter(|method| *method != DETACH)),
        }
    }
}
