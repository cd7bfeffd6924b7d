//! Where the time went, from a pod's creation until its volume was ready.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api;
use crate::calls::operations::Operation;
use crate::output::Part;
use crate::time::{Calendar, Since, format_duration, seconds};
use crate::volumes::mounts::Start;
use crate::waits::pods::Pods;

pub struct Account {
    began: Since,
    pub parts: Vec<(Part, Duration)>,
    /// The API has said all that it will.
    pub is_final: bool,
}

impl Account {
    /// The API's times are whole seconds, and are placed by the pod's arrival, so no skew between the clocks counts.
    pub fn of(start: &Start, publish: &Operation, pods: &Pods) -> Self {
        let (pod, volume) = pods
            .of_key(&publish.key())
            .first()
            .map(|(tracked, volume)| (&tracked.pod, *volume))
            .unzip();
        let created = pod.filter(|pod| pod.scheduled > 0).map(|pod| pod.created);
        let since_creation = |time: i64| {
            Duration::from_secs(
                created
                    .and_then(|created| time.saturating_sub(created).try_into().ok())
                    .unwrap_or(0),
            )
        };
        let before = pod.map_or(Duration::ZERO, |pod| since_creation(pod.scheduled));
        let on_node = |moment| before + (moment - start.arrived);
        let first_call = on_node(start.first_call());
        let mut ends = Vec::new();
        if let Some((requested, made)) =
            volume.and_then(|volume| Some((volume.requested_at, volume.provisioned_at?)))
        {
            ends.extend([
                (Part::Scheduling, since_creation(requested).min(before)),
                (Part::Provisioning, since_creation(made)),
            ]);
        }
        let attached = volume
            .filter(|volume| !volume.claim.is_empty())
            .map_or(Some(0), |volume| volume.attached_at);
        ends.extend([
            (Part::Scheduling, before),
            (Part::Attaching, attached.map_or(first_call, since_creation)),
        ]);
        ends.iter_mut().for_each(|(_, end)| *end = first_call.min(*end));
        let calls = [
            (Part::Stage, start.stage),
            (Part::Publish, Some(start.publish)),
            (Part::FsGroup, start.owners),
        ];
        for (part, (from, to)) in calls.into_iter().filter_map(|(part, span)| Some((part, span?))) {
            ends.extend([(Part::Kubelet, on_node(from)), (part, on_node(to))]);
        }
        let (mut parts, mut reached) = (BTreeMap::<Part, Duration>::new(), Duration::ZERO);
        for (part, end) in ends {
            *parts.entry(part).or_default() += end.saturating_sub(reached);
            reached = reached.max(end);
        }
        for (tool, took) in [Part::Fsck, Part::Mkfs].into_iter().zip(start.tools) {
            let call = parts
                .entry(if start.stage.is_some() { Part::Stage } else { Part::Publish })
                .or_default();
            let took = took.min(*call);
            *call -= took;
            parts.insert(tool, took);
        }
        parts.retain(|_, took| !took.is_zero());
        Self {
            began: Since { at: start.arrived, before },
            parts: parts.into_iter().collect(),
            is_final: attached.is_some(),
        }
    }

    pub fn total(&self) -> Duration {
        self.parts.iter().map(|(_, took)| took).sum()
    }

    pub fn steps(&self) -> Vec<api::Step> {
        let mut at = Duration::ZERO;
        let step = |(part, took): &(Part, Duration)| {
            at += *took;
            api::Step {
                r#type: "phase".to_owned(),
                text: part.to_string(),
                at: Some(seconds(at - *took)),
                seconds: Some(seconds(*took)),
                ..api::Step::default()
            }
        };
        self.parts.iter().map(step).collect()
    }

    pub fn event(&self, blank: api::Event, calendar: &Calendar) -> api::Event {
        let longest = self.parts.iter().max_by_key(|(_, took)| took).map(|(part, took)| {
            let what = match part {
                Part::Attaching if !self.is_final => "the attachment and kubelet".to_owned(),
                Part::FsGroup => "fsGroup".to_owned(),
                part => part.to_string(),
            };
            format!(", {} of it for {what}", format_duration(*took))
        });
        api::Event {
            operation: "start".to_owned(),
            since: calendar.date(self.began),
            summary: format!(
                "The volume was ready {} after the pod was created{}.",
                format_duration(self.total()),
                longest.unwrap_or_default()
            ),
            steps: self.steps(),
            ..blank
        }
    }
}
