//! Reads the logs of a driver's controller, and of a plugin or a workload that has crashed, with the user's own rights.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::AsyncBufReadExt;
use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use k8s_openapi::api::storage::v1::CSIDriver;
use k8s_openapi::jiff::Timestamp;
use kube::api::LogParams;
use mountscope_core::api;
use mountscope_core::causes::Denial;
use mountscope_core::cluster::Examined;
use mountscope_core::cluster::logs::{Sieve, in_words};
use mountscope_core::doctor::{Installation, Plugins};
use mountscope_core::input::cluster::{Container, LogLine, LogSource};
use mountscope_core::remote::objects::Objects;
use mountscope_core::remote::slice::Slice;
use mountscope_core::remote::{View, missed_plugin};
use mountscope_core::time::Moment;
use mountscope_core::words::{Text, clip};

use super::Remote;
use crate::cluster::client::if_allowed;
use crate::redact::{Redactor, without_last_word};

const CONTROLLERS_LINES: i64 = 5000;
/// A program says why it ends in its last few.
const WORKLOADS_LINES: i64 = 40;
const LAST_WORDS: usize = 5;
const MAX_LOG_BYTES: i64 = 16 << 20;
const MAX_LINE_BYTES: usize = 16 << 10;
const SHOWN_BYTES: usize = 600;
/// Of the subjects, and of the pods, whose logs are read.
const MAX_ASKED: usize = 4;
/// The API server waits much longer for a node that is lost.
const PATIENCE: Duration = Duration::from_secs(15);

/// `public` are names that stay readable.
fn masked(line: &str, public: &[String]) -> Text {
    let mut redactor = Redactor::default();
    redactor.note_public(public.iter().map(String::as_str), Moment::default());
    Text::redacted(clip(&redactor.mask(&redactor.prose(line.as_bytes(), usize::MAX)), SHOWN_BYTES))
}

/// The log of a container that is not running, if it ever has.
fn crash_of(pod: &str, container: &Container) -> Option<LogSource> {
    container.trouble.as_ref()?.last_end.as_ref()?;
    Some(LogSource { pod: pod.to_owned(), container: container.name.clone(), is_previous: false })
}

impl Remote {
    /// Gives each line with its time, and returns why the log could not be read.
    async fn tail(
        &self,
        source: &LogSource,
        lines: i64,
        mut take: impl FnMut(u64, &str),
    ) -> Option<String> {
        let LogSource { pod, container, is_previous } = source;
        let (namespace, name) = pod.split_once('/')?;
        let params = LogParams {
            container: Some(container.clone()),
            previous: *is_previous,
            tail_lines: Some(lines),
            limit_bytes: Some(MAX_LOG_BYTES),
            timestamps: true,
            ..LogParams::default()
        };
        let read = async {
            let log = self.kubernetes.api::<Pod>(Some(namespace)).log_stream(name, &params).await?;
            let (mut log, mut line) = (std::pin::pin!(log), Vec::new());
            while log.read_until(b'\n', &mut line).await.map_err(kube::Error::ReadEvents)? > 0 {
                let text = String::from_utf8_lossy(
                    line.get(..MAX_LINE_BYTES).map_or(&line, without_last_word),
                );
                let (time, text) = text.split_once(' ').unwrap_or_default();
                take(
                    time.parse::<Timestamp>().map_or(0, |time| time.as_second().unsigned_abs()),
                    text.trim_end(),
                );
                line.clear();
            }
            Ok(())
        };
        let outcome = tokio::time::timeout(PATIENCE, self.kubernetes.read(read))
            .await
            .context("its node does not answer");
        match if_allowed(outcome.flatten()) {
            Ok(Some(())) => None,
            Ok(None) => Some(format!(
                "You may not read the logs of {pod} (pods/log in its namespace), which may say more."
            )),
            Err(error) => {
                Some(format!("The log of {container} in {pod} could not be read: {error:#}."))
            }
        }
    }

    /// The lines that matter of one log, and why it could not be read. `now` is in seconds since 1970.
    pub(super) async fn sift(
        &self,
        examined: &Examined,
        source: &LogSource,
        now: u64,
    ) -> (Vec<LogLine>, Option<String>) {
        let mut sieve = Sieve::new(examined, source.clone(), now);
        let failure =
            self.tail(source, CONTROLLERS_LINES, |time, line| sieve.push(time, line)).await;
        (sieve.finish(|line| masked(line, &examined.names_in_logs())), failure)
    }

    /// Returns what could not be read.
    pub(super) async fn read_controllers_logs(&self, slice: &mut Slice) -> BTreeSet<String> {
        let (view, mut caveats) = (slice.view(), BTreeSet::new());
        let examined = slice
            .subjects
            .iter()
            .enumerate()
            .filter_map(|(at, answer)| Some((at, slice.examine(&view, answer)?)));
        let with_logs: Vec<_> =
            examined.filter(|(_, it)| !it.logs_wanted().is_empty()).take(MAX_ASKED).collect();
        for (at, examined) in with_logs {
            for source in examined.logs_wanted() {
                let (lines, failure) = self.sift(&examined, &source, slice.time).await;
                slice.subjects[at].log.extend(lines);
                caveats.extend(failure);
            }
            slice.subjects[at].log.sort_by_key(|line| line.time);
        }
        caveats
    }

    /// The last few lines that are not empty, and why the log could not be read.
    async fn last_words(&self, source: &LogSource) -> (Vec<LogLine>, Option<String>) {
        let mut lines = Vec::new();
        let take =
            |time, line: &str| lines.extend((!line.is_empty()).then(|| (time, in_words(line))));
        let failure = self.tail(source, WORKLOADS_LINES, take).await;
        let last = lines.drain(lines.len().saturating_sub(LAST_WORDS)..).map(|(time, line)| {
            LogLine { source: source.clone(), time, text: masked(&line, &[]), is_about_it: false }
        });
        (last.collect(), failure)
    }

    /// Adds what the first few node plugins that have crashed logged last.
    pub(super) async fn read_plugins_logs(&self, installation: &mut Installation) {
        for Plugins { pods, last_words, .. } in &mut installation.plugins {
            let crashed = pods.values().filter_map(|(pod, broken)| crash_of(pod, broken.as_ref()?));
            for source in crashed.take(MAX_ASKED) {
                let (mut lines, failure) = self.last_words(&source).await;
                last_words.extend(lines.pop().map(|line| (source.pod, line.text)));
                installation.skipped.extend(failure.filter(|_| installation.skipped.is_empty()));
            }
        }
    }

    /// Adds the same for the plugin that the first of these events misses.
    pub(super) async fn read_missed_plugins_log(
        &self,
        events: &[api::Event],
        view: &mut View,
    ) -> Result<()> {
        let Some((node, driver)) = events.iter().find_map(missed_plugin) else { return Ok(()) };
        let crashed = self.plugins_on(node).await?.into_iter().find_map(|pod| {
            let plugin = pod.plugin.filter(|plugin| plugin.traits.names_driver(driver))?;
            crash_of(&format!("{}/{}", pod.namespace, pod.name), plugin.broken.as_ref()?)
        });
        if let Some(source) = crashed {
            let (lines, failure) = self.last_words(&source).await;
            view.last_words = lines;
            view.caveats.extend(failure);
        }
        Ok(())
    }

    /// Adds the containers that have crashed on a volume, and returns what could not be read.
    pub(super) async fn read_crashes(
        &self,
        objects: &Objects,
        slice: &mut Slice,
    ) -> Result<Vec<String>> {
        let mut caveats = Vec::new();
        let containers = objects.pods.iter().flat_map(|pod| {
            pod.crashes.chunk_by(|a, b| a.container == b.container).map(move |mounts| (pod, mounts))
        });
        for (pod, mounts) in containers
            .filter(|(_, mounts)| mounts.iter().any(|it| !it.claim.is_empty()))
            .take(MAX_ASKED)
        {
            let (name, container) = (
                format!("{}/{}", pod.summary.namespace, pod.summary.name),
                mounts[0].container.clone(),
            );
            let (source, mut found) =
                (LogSource { pod: name, container, is_previous: mounts[0].has_restarted }, None);
            let take = |_, line: &str| {
                // Another volume can be mounted below the claim's.
                let mount = mounts
                    .iter()
                    .filter(|mount| mount.is_shown_by(line))
                    .max_by_key(|mount| mount.mount_path.len());
                found = mount
                    .map(|mount| Denial { line: masked(&in_words(line), &[]), ..mount.clone() })
                    .or(found.take());
            };
            caveats.extend(self.tail(&source, WORKLOADS_LINES, take).await);
            let Some((mut denial, claim)) = found.and_then(|it| {
                objects.claims.iter().find(|claim| claim.name == it.claim).map(|claim| (it, claim))
            }) else {
                continue;
            };
            let pv = if_allowed(self.kubernetes.get::<PersistentVolume>(&claim.pv).await)?
                .flatten()
                .and_then(|pv| pv.spec);
            if let Some((csi, modes)) = pv.and_then(|spec| spec.csi.zip(spec.access_modes)) {
                let driver =
                    if_allowed(self.kubernetes.get::<CSIDriver>(&csi.driver).await)?.flatten();
                denial.policy = driver.and_then(|driver| driver.spec.fs_group_policy);
                denial.is_plain_disk = csi.fs_type.is_some_and(|name| !name.is_empty())
                    && modes.iter().any(|mode| mode.starts_with("ReadWriteOnce"));
            }
            slice.denials.push(denial);
        }
        Ok(caveats)
    }
}
