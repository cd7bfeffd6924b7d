//! Fetches the view for one question: from a name to its objects, their incidents, and the agents' logs.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use mountscope_core::api;
use mountscope_core::incidents::search::Search;
use mountscope_core::remote::name::is_object_name;
use mountscope_core::remote::objects::Objects;
use mountscope_core::remote::slice::Slice;
use mountscope_core::remote::{MAX_PODS, Question, View, Warning, explain, warnings_wanted};

use super::Remote;
use super::index::{Index, Line};
use super::logs::Logs;
use super::posts::Posts;
use crate::cluster::client::if_allowed;
use crate::cluster::events;
use crate::event_log::event_time;
use crate::report::json;

/// Of the pods whose wait is looked into without their agents.
const MAX_UNHEARD: usize = 8;

impl Remote {
    /// The objects that have the name, and their lines in the index if the user may read that.
    async fn look_up(
        &self,
        question: &Question,
        mut objects: Objects,
    ) -> Result<(Objects, Option<Index>)> {
        let name = &question.name;
        if objects.is_empty() && name.can_be_incident() {
            let index = self.search_index(|event| question.wants(&objects, event)).await?;
            if index.as_ref().is_some_and(|index| !index.lines.is_empty()) {
                return Ok((objects, index));
            }
        }
        if objects.is_empty() {
            objects = self.anywhere(name, self.namespace(name.namespace.as_deref())).await?;
        }
        let index = self.search_index(|event| question.wants(&objects, event)).await?;
        Ok((objects, index))
    }

    /// The Events on the objects, or with none those that have the name.
    async fn posts_about(
        &self,
        question: &Question,
        objects: &Objects,
        with_claims: bool,
    ) -> Result<Posts> {
        let (name, mut posts) = (&question.name, Posts::default());
        let wanted = |event: &api::Event| question.wants(objects, event);
        if objects.is_empty() {
            let is_workload =
                is_object_name(&name.bare) && name.namespace.is_some() && !name.can_be_incident();
            let fields = if is_workload {
                format!("involvedObject.name={}", name.bare)
            } else {
                String::new()
            };
            let given = name.namespace.as_deref();
            if !self.read_posts(&mut posts, (given, &fields), wanted).await? && given.is_none() {
                self.read_posts(&mut posts, (Some(self.namespace(None)), &fields), wanted).await?;
            }
        }
        let pods = objects
            .pods
            .iter()
            .take(MAX_PODS)
            .map(|pod| (&pod.summary.namespace, &pod.summary.uid));
        let claims = objects.claims.iter().filter(|_| with_claims);
        for (namespace, uid) in pods.chain(claims.map(|claim| (&claim.namespace, &claim.uid))) {
            let fields = format!("involvedObject.uid={uid}");
            self.read_posts(&mut posts, (Some(namespace), &fields), wanted).await?;
        }
        Ok(posts)
    }

    /// All that the index, or else the Events, and the logs of the reporters concerned say.
    async fn gather(
        &self,
        question: &Question,
        objects: &Objects,
        index: Option<Index>,
        slice: &Slice,
    ) -> Result<Logs> {
        let names = [objects.names(), question.name.spellings()].concat();
        let mut logs =
            Logs { search: Search::new(names), lost: slice.lost_nodes(), ..Logs::default() };
        let is_found_by_name =
            objects.is_empty() && index.as_ref().is_some_and(|index| !index.lines.is_empty());
        let posts = match is_found_by_name {
            true => Posts::default(),
            false => {
                self.posts_about(question, objects, objects.is_volume || index.is_none()).await?
            }
        };
        // Where the index can be read, an Event only says whose log may have an incident that has ended.
        let hints: Vec<String> = posts.reporters().cloned().collect();
        let lines = match index {
            Some(mut index) => {
                let mut lines = std::mem::take(&mut index.lines);
                lines.retain(|line| {
                    index.is_fresh(&line.reporter) || !objects.disprove(&line.event)
                });
                index.lines = lines;
                logs.caveats.extend(index.caveats());
                index.lines
            }
            None => self.current(posts, (!objects.is_empty()).then(|| objects.started())).await?,
        };
        let of_pods = objects.pods.iter().map(|pod| pod.node.clone());
        let mut reporters: Vec<String> = of_pods.filter(|node| !node.is_empty()).collect();
        for Line { event, reporter } in lines {
            logs.search.add(&event);
            reporters.push(reporter);
        }
        self.read_logs(question, [reporters, hints].concat(), logs).await
    }

    async fn last_warning(&self, namespace: &str, uid: &str) -> Result<Option<Warning>> {
        let all = if_allowed(events::of(&self.kubernetes, namespace, "uid", uid).await)?;
        let last = all.iter().flatten().find(|event| {
            let source = event.source.as_ref().and_then(|source| source.component.as_deref());
            event.type_.as_deref() == Some("Warning") && source != Some("mountscope")
        });
        Ok(last.map(|event| Warning {
            age: events::age_of(event),
            reason: event.reason.clone().unwrap_or_default(),
            message: events::redacted(events::message(event)),
        }))
    }

    pub async fn explain(
        &self,
        question: &Question,
        save_view: Option<&Path>,
    ) -> Result<api::Explanation> {
        let name = &question.name;
        let namespace = self.namespace(name.namespace.as_deref());
        let scope =
            Some(namespace).filter(|_| !question.all_namespaces || name.namespace.is_some());
        // Someone who may read nothing in the context's namespace can still ask for an incident.
        let direct = self.in_namespace(name, scope).await;
        let objects = match name.namespace {
            Some(_) => direct?,
            None => if_allowed(direct)?.unwrap_or_default(),
        };
        if objects.namespaces().len() > 1 {
            let candidates =
                objects.namespaces().iter().map(|it| format!("{it}/{}", name.bare)).collect();
            return Ok(api::Explanation { candidates, ambiguous: true, ..Default::default() });
        }
        let (objects, index) = self.look_up(question, objects).await?;
        let (mut slice, unread) = self.slice(&objects).await?;
        let Logs { search, mut recordings, heard, mut caveats, .. } =
            self.gather(question, &objects, index, &slice).await?;
        caveats.extend(unread);
        for pod in objects.pods.iter().filter(|pod| !heard.contains(&pod.node)).take(MAX_UNHEARD) {
            slice.waits.extend(self.waited(pod, &objects, &slice).await?);
        }
        let (time, lines) = (event_time(Timestamp::now()), search.events());
        let mut view = View { time, objects, lines, heard, slice, caveats, ..View::default() };
        for (namespace, uid) in warnings_wanted(&view, question) {
            if let Some(warning) = self.last_warning(&namespace, &uid).await? {
                view.warnings.insert(uid, warning);
            }
        }
        if let Some(path) = save_view {
            let file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
            file.and_then(|mut file| file.write_all(json::line(&(question, &view)).as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }

        let mut found = explain(&view, question);
        if found.events.is_empty() && found.candidates.is_empty() {
            found.candidates = self.candidates(namespace).await?;
        }
        found.recordings =
            found.events.iter().filter_map(|event| recordings.remove(&event.incident)).collect();
        Ok(found)
    }
}
