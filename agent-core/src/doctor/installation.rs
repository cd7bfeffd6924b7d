//! What `doctor` fetches.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::input::cluster::{Class, ClusterView, Container, Details, Job, LogLine, Traits};
use crate::input::survey::{NodeReport, PluginView};
use crate::remote::slice::Slice;
use crate::words::Text;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Installation {
    /// The classes and the drivers' pods. Its subjects are the attachments to nodes that are gone.
    pub slice: Slice,
    /// The one that was asked about.
    pub only_driver: Option<String>,
    /// Each CSIDriver, and whether it attaches.
    pub drivers: BTreeMap<String, bool>,
    /// The drivers that a VolumeSnapshotClass names.
    pub with_snapshots: BTreeSet<String>,
    /// Provisioners that are known to be no CSI driver.
    pub others: BTreeSet<String>,
    /// `None` unless nodes, CSINodes and the plugins' pods could all be read.
    pub nodes: Option<BTreeMap<String, Node>>,
    /// The labels by which the scheduler places each driver's volumes.
    pub topology: BTreeMap<String, BTreeSet<String>>,
    pub plugins: Vec<Plugins>,
    pub jobs: Vec<JobState>,
    /// By driver.
    pub volumes: BTreeMap<String, Volumes>,
    /// Those of the agents that report now, by node.
    pub reports: BTreeMap<String, NodeReport>,
    pub unread: Vec<Unread>,
    /// Why logs were not read, in sentences.
    pub skipped: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    /// It is a Linux node that is Ready.
    pub is_up: bool,
    /// It has just become so, and its plugins may still be on their way.
    pub is_new: bool,
    /// It is cordoned, or has a taint that keeps pods away.
    pub is_reserved: bool,
    pub labels: BTreeMap<String, String>,
    pub registered: BTreeSet<String>,
}

/// The pods of a node plugin that have one manifest.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plugins {
    pub traits: Traits,
    /// `None` where it does not show kubelet's root.
    pub manifest: Option<PluginView>,
    /// By node, with the container that does not run. They are not listed while all is well.
    pub pods: BTreeMap<String, (String, Option<Container>)>,
    /// By pod, what a container that has crashed logged last.
    pub last_words: BTreeMap<String, Text>,
    /// The nodes on which the pod has only just been created.
    pub starting: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub struct JobState {
    pub driver: String,
    pub job: Job,
    pub details: Details,
    pub log: Vec<LogLine>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Volumes {
    pub twins: Vec<Vec<String>>,
    /// By the selector that no node matches.
    pub stranded: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Unread {
    pub what: String,
    pub right: String,
    /// Without it, no error means little.
    pub is_essential: bool,
}

impl Installation {
    fn classes(&self) -> impl Iterator<Item = (&String, &Class)> {
        self.slice.rows.iter().filter_map(|row| {
            if let ClusterView::Class { name, class: Some(class) } = row {
                Some((name, class))
            } else {
                None
            }
        })
    }

    pub fn provisioner_of(&self, class: &str) -> Option<String> {
        self.classes().find(|(name, _)| *name == class).map(|(_, it)| it.provisioner.clone())
    }

    pub(super) fn classes_of<'a>(
        &'a self,
        driver: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Class)> {
        self.classes().filter(move |(_, class)| class.provisioner == driver)
    }

    pub(super) fn is_registered(&self, driver: &str) -> bool {
        self.nodes.iter().flatten().any(|(_, node)| node.registered.contains(driver))
    }

    pub fn driver_names(&self) -> BTreeSet<&str> {
        let is_csi = |name: &&String| {
            !name.is_empty() && !name.contains('/') && !self.others.contains(*name)
        };
        let of_classes = self.classes().map(|(_, class)| &class.provisioner).filter(is_csi);
        let registered = self.nodes.iter().flatten().flat_map(|(_, node)| &node.registered);
        let attachers = self.slice.rows.iter().filter_map(|row| {
            if let ClusterView::Attachment { attachment: Some(it), .. } = row {
                Some(&it.driver)
            } else {
                None
            }
        });
        let all = self
            .drivers
            .keys()
            .chain(of_classes)
            .chain(registered)
            .chain(attachers)
            .chain(self.volumes.keys());
        all.filter(|name| self.only_driver.as_ref().is_none_or(|only| only == *name))
            .map(String::as_str)
            .collect()
    }

    /// Whether the driver's CSIDriver or its classes say that it does this.
    pub(super) fn promises(&self, driver: &str, job: Job) -> bool {
        match job {
            Job::Provisioner => self.classes_of(driver).next().is_some(),
            Job::Attacher => self.drivers.get(driver) == Some(&true),
            Job::Resizer => self.classes_of(driver).any(|(_, class)| class.allows_expansion),
            Job::Snapshotter => self.with_snapshots.contains(driver),
        }
    }

    /// Those whose sidecars are to be examined.
    pub fn promised_jobs(&self) -> Vec<(String, Job)> {
        let all = self
            .driver_names()
            .into_iter()
            .flat_map(|driver| Job::VARIANTS.iter().map(move |job| (driver, *job)));
        all.filter(|(driver, job)| self.promises(driver, *job))
            .map(|(driver, job)| (driver.to_owned(), job))
            .collect()
    }
}
