//! Replaces the names of other volumes and workloads, which mount tables and summaries can contain.

use std::collections::{BTreeMap, BTreeSet};

use mountscope_core::api;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// The same name always gets the same alias, so that a recording still replays.
pub struct Aliases {
    own: BTreeSet<String>,
    /// Longest first, as one may contain another.
    foreign: Vec<String>,
    given: BTreeMap<String, String>,
}

fn names(volume: &api::Volume) -> impl Iterator<Item = String> {
    let within = |name: &String| {
        if name.is_empty() { String::new() } else { format!("{}/{name}", volume.namespace) }
    };
    // kubelet names a staging directory for the hash of the id.
    let staging =
        if volume.id.is_empty() { String::new() } else { hex::encode(Sha256::digest(&volume.id)) };
    let plain = [&volume.id, &volume.pv, &volume.pod_uid, &volume.allocation, &volume.nomad_volume]
        .map(String::clone);
    plain
        .into_iter()
        .chain([within(&volume.pod), within(&volume.pvc), staging])
        .filter(|name| !name.is_empty())
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "-_".contains(c)
}

/// What a path names that belongs to one workload or volume, whether or not the agent knows of it.
fn named_in_paths(text: &str) -> Vec<String> {
    let parts: Vec<&str> =
        text.split(|c: char| c == '/' || !(is_in_name(c) || "~.".contains(c))).collect();
    let found = parts.windows(3).flat_map(|three| match three {
        ["pods", uid, "volumes" | "volume-subpaths" | "volumeDevices"] => Some(uid),
        ["volumes" | "volumeDevices", plugin, name] if plugin.starts_with("kubernetes.io~") => {
            Some(name)
        }
        [_, name, "globalmount"] => Some(name),
        _ => None,
    });
    found
        .map(|name| name.trim_end_matches('.').to_owned())
        .filter(|name| !name.is_empty())
        .collect()
}

impl Aliases {
    pub fn new<'a>(own: impl Iterator<Item = &'a api::Event>, neighbours: &[api::Volume]) -> Self {
        let of_event = |event: &api::Event| {
            let in_path = event.call.iter().flat_map(|call| named_in_paths(&call.path));
            event.volume.iter().flat_map(names).chain(in_path).collect::<Vec<_>>()
        };
        let mut aliases = Self {
            own: own.flat_map(of_event).collect(),
            foreign: Vec::new(),
            given: BTreeMap::new(),
        };
        aliases.add(neighbours.iter().flat_map(names));
        aliases
    }

    fn add(&mut self, names: impl IntoIterator<Item = String>) {
        // A volume named `nfs` or `1` must not take that word out of everything else.
        let is_telling = |name: &String| name.len() > 2 && !crate::redact::is_known_name(name);
        let new: BTreeSet<_> = names
            .into_iter()
            .filter(|name| {
                is_telling(name) && !self.own.contains(name) && !self.foreign.contains(name)
            })
            .collect();
        if !new.is_empty() {
            self.foreign.extend(new);
            self.foreign.sort_by_key(|name| std::cmp::Reverse(name.len()));
        }
    }

    fn in_text(&mut self, text: &mut String) {
        self.add(named_in_paths(text));
        for name in
            self.foreign.iter().filter(|name| text.contains(*name)).cloned().collect::<Vec<_>>()
        {
            let is_in_own = |at: usize| {
                self.own.iter().any(|own| {
                    text.match_indices(own)
                        .any(|(start, _)| start <= at && at + name.len() <= start + own.len())
                })
            };
            let is_whole = |at: &usize| {
                !text[..*at].ends_with(char::is_alphanumeric)
                    && !text[at + name.len()..].starts_with(char::is_alphanumeric)
                    && !is_in_own(*at)
            };
            let places: Vec<usize> =
                text.match_indices(&name).map(|(at, _)| at).filter(is_whole).collect();
            for at in places.into_iter().rev() {
                let next = format!("other-{}", self.given.len() + 1);
                text.replace_range(
                    at..at + name.len(),
                    self.given.entry(name.clone()).or_insert(next),
                );
            }
        }
    }

    pub fn apply(&mut self, json: &mut Value) {
        /// These have the agent's own words, which a volume's name may equal.
        const FIXED: [&str; 6] = ["is", "kind", "cause", "operation", "type", "method"];
        match json {
            Value::String(text) => self.in_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply(item)),
            Value::Object(fields) => {
                for (_, value) in fields
                    .iter_mut()
                    .filter(|(key, value)| !(value.is_string() && FIXED.contains(&&***key)))
                {
                    self.apply(value);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn other_volumes_lose_their_names_and_the_wanted_one_keeps_its_own() {
        let volume = |id: &str, pod: &str| api::Volume {
            id: id.into(),
            namespace: "shop".into(),
            pod: pod.into(),
            ..Default::default()
        };
        let event = api::Event { volume: Some(volume("disk-a-2", "web")), ..Default::default() };
        let mut aliases =
            Aliases::new([&event].into_iter(), &[volume("disk-a", "db"), volume("ext4", "web")]);
        let mut text = json!([
            "disk-a-2 of shop/web is ext4, as is disk-a of shop/db.",
            "/k/pods/0123/volumes/kubernetes.io~nfs/payroll disk-a"
        ]);
        aliases.apply(&mut text);
        assert_eq!(
            text,
            json!([
                "disk-a-2 of shop/web is ext4, as is other-2 of other-1.",
                "/k/pods/other-4/volumes/kubernetes.io~nfs/other-3 other-2"
            ])
        );
    }
}
