//! `explain` away from the node: from a name to its objects, their incidents, and the agents' logs.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use mountscope_core::api;
use mountscope_core::cause::Kind;
use mountscope_core::incidents::history::{answers_to, is_shared, select};
use mountscope_core::incidents::search::{self, Search};

use super::agents::node_of;
use super::index::{Index, Line};
use super::logs::Logs;
use super::name::{Name, is_object_name};
use super::objects::Objects;
use super::posts::{Posts, blocks_start};
use super::{Remote, verdict};
use crate::cluster::client::if_allowed;
use crate::event_log::event_time;

const MAX_PODS: usize = 50;

pub struct Question {
    pub name: Name,
    pub all_namespaces: bool,
    pub node: Option<String>,
    /// In the events' own format, or empty.
    pub since: String,
    pub for_bundle: bool,
}

impl Question {
    /// Whether the line is about these objects or, if there are none, has the name that was asked.
    fn wants(&self, objects: &Objects, event: &api::Event) -> bool {
        let is_on_node = |node: &String| event.node.is_empty() || event.node == *node;
        let is_about_it = match objects.is_empty() {
            true => answers_to(event, &self.name.spellings()) && self.name.allows(event),
            false => concerns(objects, event),
        };
        is_about_it && self.node.as_ref().is_none_or(is_on_node)
    }

    /// The events that the first spelling which has any asks for.
    pub fn select(&self, events: &[api::Event]) -> api::Explanation {
        let allowed = || events.iter().filter(|event| self.name.allows(event)).cloned().collect();
        let answers = self.name.spellings().into_iter().map(|name| {
            let mut answer = select(&name, allowed());
            self.name.drop_namesakes(&mut answer.events);
            answer
        });
        answers.min_by_key(|own| own.events.is_empty() && !own.ambiguous).unwrap_or_default()
    }
}

/// Whether it is about these very objects, and not about earlier ones that had their names.
fn concerns(objects: &Objects, event: &api::Event) -> bool {
    let Some(volume) = event.volume.as_ref().filter(|own| objects.has_volume(own)) else {
        return false;
    };
    let created = |object: &ObjectMeta| {
        object.creation_timestamp.as_ref().map(|own| event_time(own.0)).unwrap_or_default()
    };
    let claim = objects.claims.iter().find(|own| own.name_any() == volume.pvc);
    let is_of_this_claim = claim.is_none_or(|own| event.time >= created(&own.metadata));
    let is_on_its_node = |pod: &&Pod| event.node.is_empty() || node_of(pod) == event.node;
    let is_this_pods = objects.has_uid(&volume.pod_uid);
    let is_of_another_claim = !volume.pvc.is_empty()
        && claim.is_none_or(|own| own.namespace().as_ref() != Some(&volume.namespace));
    match (Kind::is_open(&event.kind), objects.is_volume) {
        _ if is_this_pods => true,
        (false, _) if is_of_another_claim && objects.pv.is_none() => false,
        (_, true) => is_of_this_claim,
        // What is stuck on another node or for an earlier pod can be why this pod waits.
        (true, false) => is_of_this_claim && (is_shared(event) || event.operation == "unpublish"),
        (false, false) => {
            is_shared(event)
                && objects
                    .pods
                    .iter()
                    .filter(is_on_its_node)
                    .any(|pod| event.time >= created(&pod.metadata))
        }
    }
}

/// Whether the pod that it held up has started.
fn is_disproved(objects: &Objects, event: &api::Event) -> bool {
    let has_started = |names: &api::Volume| objects.started().get(&names.pod_uid) == Some(&true);
    blocks_start(event) && event.volume.as_ref().is_some_and(has_started)
}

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
        let pods = objects.pods.iter().take(MAX_PODS).map(|pod| &pod.metadata);
        let claims = objects.claims.iter().filter(|_| with_claims).map(|claim| &claim.metadata);
        for ObjectMeta { namespace, uid, .. } in pods.chain(claims) {
            let fields = format!("involvedObject.uid={}", uid.as_deref().unwrap_or_default());
            self.read_posts(&mut posts, (namespace.as_deref(), &fields), wanted).await?;
        }
        Ok(posts)
    }

    /// All that the index, or else the Events, and the logs of the reporters concerned say.
    async fn gather(
        &self,
        question: &Question,
        objects: &Objects,
        index: Option<Index>,
    ) -> Result<Logs> {
        let names = [objects.names(), question.name.spellings()].concat();
        let mut logs = Logs { search: Search::new(names), ..Logs::default() };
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
                    index.is_fresh(&line.reporter) || !is_disproved(objects, &line.event)
                });
                index.lines = lines;
                logs.caveats.extend(index.caveats());
                index.lines
            }
            None => self.current(posts, (!objects.is_empty()).then(|| objects.started())).await?,
        };
        let of_pods = objects.pods.iter().map(node_of).filter(|node| !node.is_empty());
        let mut reporters: Vec<String> = of_pods.map(str::to_owned).collect();
        for Line { event, reporter } in lines {
            logs.search.add(&event);
            reporters.push(reporter);
        }
        self.read_logs(question, [reporters, hints].concat(), logs).await
    }

    /// Their open incidents, a verdict on each pod or claim that has none, and what is over.
    async fn judge(
        &self,
        question: &Question,
        objects: &Objects,
        all: &[api::Event],
        logs: &mut Logs,
    ) -> Result<Vec<api::Event>> {
        let own: Vec<&api::Event> = all.iter().filter(|event| concerns(objects, event)).collect();
        let open: Vec<_> = own.iter().copied().filter(|event| Kind::is_open(&event.kind)).collect();
        let mut events: Vec<api::Event> = open.iter().copied().cloned().collect();
        let pods = objects.pods.iter().filter(|pod| {
            question.node.as_ref().is_none_or(|node| node == node_of(pod) || !objects.is_volume)
        });
        for pod in pods.take(MAX_PODS) {
            let node = node_of(pod);
            if let Some(asked) = question.node.as_ref().filter(|own| !["", own].contains(&node)) {
                logs.caveats.insert(format!(
                    "The pod is on {node}, but only {asked} was asked. Run this again without --node."
                ));
            }
            let notes = logs.heard.contains(node).then_some(all);
            events.extend(self.of_pod(objects, pod, &open, notes).await?);
        }
        if objects.pods.len() > MAX_PODS {
            logs.caveats.insert(format!(
                "Only {MAX_PODS} of the {} pods were checked.",
                objects.pods.len()
            ));
        }
        if events.is_empty() {
            match (objects.claims.first(), &objects.pv) {
                (Some(claim), _) if objects.pods.is_empty() => {
                    events.push(self.of_unused_claim(claim).await?)
                }
                (None, Some(pv)) => events.push(verdict::of_unclaimed(pv)),
                _ => {}
            }
        }
        events.extend(
            own.into_iter().filter(|event| event.kind == Kind::Resolved.to_string()).cloned(),
        );
        Ok(events)
    }

    pub async fn explain(&self, question: &Question) -> Result<api::Explanation> {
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
                objects.namespaces().iter().map(|own| format!("{own}/{}", name.bare)).collect();
            return Ok(api::Explanation { candidates, ambiguous: true, ..Default::default() });
        }
        let (objects, index) = self.look_up(question, objects).await?;
        let mut logs = self.gather(question, &objects, index).await?;

        let all = logs.search.events();
        let mut found = question.select(&all);
        let mut past = std::mem::take(&mut found.events);
        if objects.is_empty() {
            // A note that a mount was well says nothing of now, without a pod to check it against.
            found.events = past.extract_if(.., |event| !event.incident.is_empty()).collect();
            past.retain(|event| event.operation != "use");
        } else {
            found = api::Explanation {
                events: self.judge(question, &objects, &all, &mut logs).await?,
                ..Default::default()
            };
            past.retain(|event| !Kind::is_open(&event.kind) && event.operation != "use");
            past.extend(
                all.iter()
                    .filter(|event| {
                        event.kind == Kind::Format.to_string()
                            && concerns(&objects, event)
                            && !past.contains(event)
                    })
                    .cloned()
                    .collect::<Vec<_>>(),
            );
        }
        if !question.since.is_empty() || question.for_bundle || found.events.is_empty() {
            let is_now = |event: &api::Event| {
                event.incident.is_empty() || search::is_within(event, &question.since)
            };
            found.events.retain(is_now);
            past.retain(|event| search::is_within(event, &question.since));
            search::add_past(&mut found.events, past);
        }
        if found.events.is_empty() && found.candidates.is_empty() {
            found.candidates = self.candidates(namespace).await?;
        }
        let lacks_steps = |event: &&api::Event| {
            event.call.as_ref().is_some_and(|call| call.seconds.is_none()) && event.steps.is_empty()
        };
        if found
            .events
            .iter()
            .filter(lacks_steps)
            .any(|event| logs.heard.contains(&event.node) && Kind::is_open(&event.kind))
        {
            logs.caveats.insert("The steps are no longer in the agent's log. It writes them again within about 7 minutes if the call keeps failing.".to_owned());
        }
        if question.for_bundle {
            found.recordings = found
                .events
                .iter()
                .filter_map(|event| logs.recordings.remove(&event.incident))
                .collect();
            found.neighbours = all.into_iter().filter_map(|event| event.volume).collect();
        }
        found.caveats = logs.caveats.into_iter().collect();
        Ok(found)
    }
}
