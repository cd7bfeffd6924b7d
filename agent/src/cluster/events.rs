//! Reads the Events of one object.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use mountscope_core::input::workload::Object;
use mountscope_core::words::Text;

use super::age;
use super::client::Kubernetes;
use crate::redact::{Redactor, without_last_word};

const QUOTE_BYTES: usize = 1024;

/// Those of an object that has no namespace go to this one.
pub fn namespace_for(object: &Object) -> &str {
    if object.namespace.is_empty() { "default" } else { &object.namespace }
}

/// Newest first.
pub async fn of(
    kubernetes: &Kubernetes,
    namespace: &str,
    field: &str,
    value: &str,
) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    let api = Api::namespaced(kubernetes.client.clone(), namespace);
    kubernetes
        .list(api, &format!("involvedObject.{field}={value}"), |event| events.push(event))
        .await?;
    events.sort_by_cached_key(|event| std::cmp::Reverse(last_seen(event).map(|time| time.0)));
    Ok(events)
}

fn last_seen(event: &Event) -> Option<Time> {
    let of_series = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
    let precise = of_series.or(event.event_time.as_ref()).map(|time| Time(time.0));
    event.last_timestamp.clone().or(precise).or(event.metadata.creation_timestamp.clone())
}

pub fn age_of(event: &Event) -> Duration {
    last_seen(event).as_ref().map(age).unwrap_or_default()
}

pub fn has_reason(event: &Event, reasons: &[&str]) -> bool {
    event.reason.as_deref().is_some_and(|reason| reasons.contains(&reason))
}

pub fn message(event: &Event) -> &str {
    event.message.as_deref().unwrap_or_default()
}

/// For the engine, whose way in redacts with the secrets that calls have carried, and only then cuts.
pub fn uncut(text: &str) -> Text {
    const MAX_BYTES: usize = 64 << 10;
    let bytes = text.as_bytes();
    Redactor::default().prose(bytes.get(..MAX_BYTES).map_or(bytes, without_last_word), usize::MAX)
}

/// Errors in the API are drivers' text, which can hold credentials.
pub fn redacted(text: &str) -> Text {
    Redactor::default().prose(text.as_bytes(), QUOTE_BYTES)
}
