//! Fetches the view for one question: from a name to its objects, their incidents, and the agents' logs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use mountscope_core::api;
use mountscope_core::incidents::search::Search;
use mountscope_core::remote::fleet::Fleet;
use mountscope_core::remote::name::{Resource, is_object_name};
use mountscope_core::remote::objects::{Objects, Other};
use mountscope_core::remote::slice::Slice;
use mountscope_core::remote::{
    MAX_PODS, Question, View, Warning, context, explain, warnings_wanted,
};

use super::Remote;
use super::index::{Index, Line, Wanted};
use super::logs::Logs;
use super::posts::{Posts, is_of_lost_node};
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
        let may_strand = |event: &api::Event| !objects.rows.is_empty() && is_of_lost_node(event);
        let index =
            self.search_index(|event| question.wants(&objects, event) || may_strand(event)).await?;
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
        logs.stranded = posts.stranded();
        let lines = match index {
            Some(mut index) => {
                let mut lines = std::mem::take(&mut index.lines);
                lines.retain(|line| {
                    index.is_fresh(&line.reporter) || !objects.disprove(&line.event)
                });
                lines.retain(|Line { event, .. }| {
                    question.wants(objects, event) || logs.stranded.contains_key(&event.incident)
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

    pub(super) async fn last_warning(&self, namespace: &str, uid: &str) -> Result<Option<Warning>> {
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
        let found = self.explain_as_spelt(question, save_view).await?;
        let Some(name) = question.name.as_namespace_and_name().filter(|_| found.events.is_empty())
        else {
            return Ok(found);
        };
        let other = if_allowed(
            self.explain_as_spelt(&Question { name, ..question.clone() }, save_view).await,
        )?;
        Ok(other.filter(|other| !other.events.is_empty()).unwrap_or(found))
    }

    /// The incidents of a node, a driver, a class or a namespace can be thousands, so no log is read for them.
    async fn lines_of_scope(
        &self,
        question: &Question,
        view: &mut View,
        index: Option<Index>,
    ) -> Result<()> {
        let lines = match index {
            Some(index) => {
                view.caveats.extend(index.caveats());
                index.lines
            }
            None => {
                let namespace = view
                    .objects
                    .other
                    .as_ref()
                    .map(|other| other.names().namespace)
                    .filter(|name| !name.is_empty());
                let listing = self.posted_incidents(namespace.as_deref()).await?;
                view.caveats.extend(listing.caveats);
                listing.lines
            }
        };
        view.lines = lines
            .into_iter()
            .map(|line| line.event)
            .filter(|event| question.wants(&view.objects, event))
            .collect();
        Ok(())
    }

    /// Of the events' drivers, or for a scope of all that it can have.
    async fn fleet(&self, events: &[api::Event], scope: Option<&Other>) -> Result<Fleet> {
        let drivers = BTreeSet::from_iter(
            events.iter().flat_map(|event| &event.volume).map(|names| &*names.driver),
        );
        let driver =
            |name: &str| drivers.contains(name) || scope.is_some_and(|other| other.driver == name);
        let node = scope.filter(|other| other.resource == Resource::Node).map(|other| &*other.name);
        let mut verdicts = BTreeMap::new();
        let mut count = |row: api::VolumeStatus, is_fresh: bool| {
            if is_fresh
                && scope
                    .zip(row.volume.as_ref())
                    .is_some_and(|(other, names)| other.has(names, &row.node))
            {
                *verdicts.entry(row.verdict).or_default() += 1;
            }
        };
        let volume = scope.map(|_| &mut count as _);
        let index = self
            .whole_index(Wanted { driver: Some(&driver), node, volume, ..Wanted::default() })
            .await?;
        Ok(Fleet { verdicts, ..index.unwrap_or_default().fleet })
    }

    async fn explain_as_spelt(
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
        let lines = index.iter().flat_map(|index| &index.lines).map(|line| &line.event);
        let lost = lines.filter(|event| is_of_lost_node(event)).map(|event| event.node.clone());
        let (slice, unread) = self.slice(&objects, lost.collect()).await?;
        let scope = objects.other.clone().filter(|other| other.resource != Resource::Snapshot);
        let (mut view, mut recordings) = (
            View { objects, slice, caveats: unread.into_iter().collect(), ..View::default() },
            BTreeMap::new(),
        );
        if scope.is_some() && !question.for_bundle {
            self.lines_of_scope(question, &mut view, index).await?;
        } else {
            let logs = self.gather(question, &view.objects, index, &view.slice).await?;
            (view.lines, view.heard, recordings) = (logs.lines(), logs.heard, logs.recordings);
            view.caveats.extend(logs.caveats);
        }
        for pod in
            view.objects.pods.iter().filter(|pod| !view.heard.contains(&pod.node)).take(MAX_UNHEARD)
        {
            let waited = self.waited(pod, &view.objects, &view.slice).await?;
            view.slice.waits.extend(waited);
        }
        view.time = event_time(Timestamp::now());
        let events = explain(&view, question).events;
        if !question.for_bundle && (scope.is_some() || context::is_wanted(&events)) {
            view.fleet = self.fleet(&events, scope.as_ref()).await?;
        }
        if scope.is_none() {
            self.read_missed_plugins_log(&events, &mut view).await?;
        }
        for (namespace, uid) in warnings_wanted(&view, question) {
            if let Some(warning) = self.last_warning(&namespace, &uid).await? {
                view.warnings.insert(uid, warning);
            }
        }
        save_view.iter().try_for_each(|path| json::save(path, &(question, &view)))?;

        let mut found = explain(&view, question);
        if found.events.is_empty() && found.candidates.is_empty() {
            found.candidates = self.candidates(name, namespace).await?;
            let is_namespaced = name.can_be(Resource::Pod) || name.can_be(Resource::Claim);
            if is_namespaced && name.namespace.is_none() && !question.all_namespaces {
                found.caveats.push(format!(
                    "Pods and claims were looked for in the namespace {namespace}. For another, give -n or -A."
                ));
            }
        }
        found.recordings =
            found.events.iter().filter_map(|event| recordings.remove(&event.incident)).collect();
        Ok(found)
    }
}
