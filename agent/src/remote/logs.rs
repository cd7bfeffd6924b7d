//! Reads the reporters' logs, which have the evidence and the history.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::{AsyncBufRead, AsyncBufReadExt, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::LogParams;
use mountscope_core::api;
use mountscope_core::incidents::search::Search;
use mountscope_core::remote::Question;

use super::Remote;
use crate::cluster::client::if_allowed;
use crate::cluster::node::is_ready;
use crate::event_log::{self, Found, Joiner};
use crate::report::json;

/// The most agents that one question is put to.
const MAX_AGENTS: usize = 50;
const AT_ONCE: usize = 16;
/// kubelet rotates a log at 10 MiB unless it is told otherwise.
const MAX_LOG_BYTES: i64 = 256 << 20;
const BATCH_BYTES: usize = 256 << 10;
const WITHHELD: &str = "The evidence is withheld: the plugin's error, the commands that it ran and the kernel's lines. \
    It is in the log of mountscope's own pods, which you may not read (pods and pods/log in their namespace).";

/// What has been read.
#[derive(Default)]
pub struct Logs {
    pub search: Search,
    /// The latest of each incident.
    pub recordings: BTreeMap<String, String>,
    /// The nodes whose agents are ready and have been read.
    pub heard: BTreeSet<String>,
    pub caveats: BTreeSet<String>,
    /// The nodes whose kubelets would not answer.
    pub lost: BTreeSet<String>,
    /// The user's names in each incident of a lost node.
    pub stranded: BTreeMap<String, api::Volume>,
}

impl Logs {
    pub fn lines(&self) -> Vec<api::Event> {
        let with_names = |line: api::Event| api::Event {
            volume: self.stranded.get(&line.incident).cloned().or(line.volume),
            ..line
        };
        self.search.events().into_iter().map(with_names).collect()
    }

    fn take(&mut self, found: Found, for_bundle: bool) {
        match found {
            Found::Event(event) => self.search.add(&event),
            Found::Recording(recording) if for_bundle => {
                self.recordings.insert(recording.incident.clone(), json::line(&recording));
            }
            Found::Recording(_) => {}
        }
    }
}

/// Finds what a log from the API has, and returns how many of its events are damaged.
async fn scan_log(log: impl AsyncBufRead, mut take: impl FnMut(Found)) -> std::io::Result<usize> {
    let (mut log, mut joiner) = (std::pin::pin!(log), Joiner::default());
    let (mut batch, mut damaged, mut is_last) = (Vec::new(), 0, false);
    while !is_last {
        let mut line = Vec::new();
        is_last = log.read_until(b'\n', &mut line).await? == 0;
        // The other lines are messages, which can quote a tenant's text.
        let mut keep = |line: &[u8]| {
            if line.starts_with(b"{") {
                batch.extend_from_slice(line);
            }
        };
        if is_last {
            joiner.finish(&mut keep);
        } else {
            joiner.push(&line, &mut keep);
        }
        if is_last || batch.len() > BATCH_BYTES {
            let tally = event_log::scan(&*std::mem::take(&mut batch), &mut take);
            damaged += tally.map_or(0, |tally| tally.damaged);
        }
    }
    Ok(damaged)
}

impl Remote {
    /// Returns how many of its events are damaged.
    async fn read_log(&self, pod: &Pod, take: impl FnMut(Found)) -> Result<usize> {
        // A mesh's sidecar may have been put before it.
        let names = pod.spec.iter().flat_map(|spec| &spec.containers).map(|it| it.name.clone());
        let container =
            names.min_by_key(|name| !["agent", "cluster", "mountscope"].contains(&&**name));
        let params =
            LogParams { container, limit_bytes: Some(MAX_LOG_BYTES), ..LogParams::default() };
        let pods = self.kubernetes.api::<Pod>(pod.metadata.namespace.as_deref());
        let read = async {
            let log = pods.log_stream(&pod.name_any(), &params).await?;
            scan_log(log, take).await.map_err(kube::Error::ReadEvents)
        };
        self.kubernetes.read(read).await
    }

    /// Returns why the log is missing or may be out of date.
    async fn hear(
        &self,
        node: &str,
        logs: &RefCell<Logs>,
        for_bundle: bool,
    ) -> Result<Option<String>> {
        if logs.borrow().lost.contains(node) {
            return Ok(Some(format!(
                "The node {node} does not answer, so its agent's log was not read."
            )));
        }
        let pod = match self.reporter_of(node).await? {
            None => return Ok(Some(WITHHELD.to_owned())),
            Some(None) if node.is_empty() => return Ok(None),
            Some(None) => {
                return Ok(Some(format!(
                    "No mountscope agent pod was found on {node} in the namespace {}, so this is from the Kubernetes API alone. An agent would add the plugin's calls, the programs that it ran, and checks of the mount. If one runs there outside Kubernetes, run this command on that node.",
                    self.home().await?
                )));
            }
            Some(Some(pod)) => pod,
        };
        let who = match node {
            "" => "mountscope's cluster pod".to_owned(),
            _ => format!("the mountscope agent on {node}"),
        };
        let read = self.read_log(&pod, |found| logs.borrow_mut().take(found, for_bundle)).await;
        Ok(match if_allowed(read) {
            Ok(None) => Some(WITHHELD.to_owned()),
            Err(error) => Some(format!("The log of {who} could not be read: {error:#}.")),
            Ok(Some(_)) if !is_ready(&pod) => {
                Some(format!("This may be out of date, because {who} is not ready."))
            }
            Ok(Some(damaged)) => {
                logs.borrow_mut().heard.insert(node.to_owned());
                (damaged > 0).then(|| {
                    format!("The log of {who} has {damaged} damaged line(s), which were skipped.")
                })
            }
        })
    }

    /// Adds the logs of these reporters, the likeliest first, or of those that the question names.
    pub(super) async fn read_logs(
        &self,
        question: &Question,
        mut reporters: Vec<String>,
        mut logs: Logs,
    ) -> Result<Logs> {
        if let Some(node) = &question.node {
            reporters = vec![node.clone()];
        } else if !question.since.is_empty() {
            // Nothing in the API says where a pod ran yesterday.
            if self.coverage().await?.is_some_and(|coverage| coverage.wanted > MAX_AGENTS) {
                logs.caveats.insert(format!(
                    "The cluster has more than {MAX_AGENTS} nodes, so they were not all searched. Give --node to search one."
                ));
            } else {
                reporters.extend(self.agents().await?.into_keys().chain([String::new()]));
            }
        }
        let mut seen = BTreeSet::new();
        reporters.retain(|node| seen.insert(node.clone()));
        if reporters.len() > MAX_AGENTS + 1 {
            logs.caveats.insert(format!(
                "Only {MAX_AGENTS} of {} nodes were asked. Give --node to ask another.",
                reporters.len()
            ));
            reporters.truncate(MAX_AGENTS);
        }
        let logs = RefCell::new(logs);
        let reads =
            stream::iter(&reporters).map(|node| self.hear(node, &logs, question.for_bundle));
        let caveats: Vec<_> = reads.buffer_unordered(AT_ONCE).try_collect().await?;
        let mut logs = logs.into_inner();
        logs.caveats.extend(caveats.into_iter().flatten());
        Ok(logs)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn event(summary: &str) -> String {
        format!(r#"{{"schema":1,"kind":"failed","summary":"{summary}"}}"#)
    }

    fn summaries_and_damage(log: &str) -> (Vec<String>, usize) {
        let mut summaries = Vec::new();
        let take = |found| {
            if let Found::Event(event) = found {
                summaries.push(event.summary);
            }
        };
        let damaged = scan_log(log.as_bytes(), take).now_or_never().unwrap().unwrap();
        (summaries, damaged)
    }

    #[test]
    fn a_line_that_the_other_stream_interrupts_is_whole_again_wherever_it_was_split() {
        let (outer, inner) = (event("outer"), event("inner"));
        let note = format!(r#"{{"mountscope_journal":1,"is":"checked","event":{inner}}}"#);
        let message =
            format!("2027-01-31T09:00:00.000000Z  WARN a tenant wrote {}", event("forged"));
        for at in r#"{"schema""#.len()..outer.len() {
            let (start, rest) = outer.split_at(at);
            for (between, expected) in [
                (format!("{note}\n"), &["inner", "outer"][..]),
                (format!("{message}\n{note}\n"), &["inner", "outer"]),
                (format!("{message}\n"), &["outer"]),
            ] {
                let (summaries, damaged) =
                    summaries_and_damage(&format!("{start}{between}{rest}\n"));
                assert!(summaries == expected && damaged == 0, "{start}|{between}: {summaries:?}");
            }
        }
    }

    #[test]
    fn a_line_whose_rest_never_comes_is_counted_and_hides_no_other() {
        let log = format!("{}{}\n{}\n", &event("cut")[..20], event("next"), event("last"));
        assert_eq!(summaries_and_damage(&log), (vec!["next".into(), "last".into()], 1));
    }
}
