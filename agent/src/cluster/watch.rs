//! Follows a kind of object through restarts of the API server.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use backon::BackoffBuilder;
use futures_util::StreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::{BACKOFF, jittered};

pub const PAGE: u32 = 250;
const START_WITHIN: Duration = Duration::from_millis(600);
/// The client library allows no longer.
const RENEW_WITHIN: Duration = Duration::from_secs(290);
/// An error after so long without one begins a new outage.
const RECOVERED_AFTER: Duration = Duration::from_secs(48);

pub enum Change<K> {
    /// `live` is false for what a list brought, which may be old news.
    Set {
        key: String,
        object: K,
        live: bool,
    },
    Removed {
        key: String,
    },
    /// What is known may be out of date until it is `Listed`.
    Listing,
    Listed,
}

pub enum Scope {
    /// A few objects. The server's cache answers, where etcd would scan the whole cluster's.
    Node(String),
    /// Many, which only etcd gives in pages.
    Cluster,
}

/// Never returns. `key` must stay the same for an object's life.
pub async fn follow<K>(
    api: Api<K>,
    scope: Scope,
    key: fn(&K) -> String,
    mut take: impl FnMut(Change<K>),
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    tokio::time::sleep(jittered(START_WITHIN)).await;
    let config = watcher::Config::default()
        .timeout((RENEW_WITHIN - jittered(RENEW_WITHIN / 8)).as_secs() as u32);
    let config = match &scope {
        Scope::Node(fields) => config.fields(fields).any_semantic(),
        Scope::Cluster => config.page_size(PAGE),
    };
    let mut events = pin!(watcher(api, config));
    let (mut known, mut unconfirmed) = (HashSet::new(), HashSet::new());
    let (mut pauses, mut last_error) = (BACKOFF.build(), tokio::time::Instant::now());
    while let Some(event) = events.next().await {
        let live = matches!(event, Ok(Event::Apply(_)));
        match event {
            Ok(Event::Init) => {
                unconfirmed.extend(known.drain());
                take(Change::Listing);
            }
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let key = key(&object);
                known.insert(unconfirmed.take(&key).unwrap_or_else(|| key.clone()));
                take(Change::Set { key, object, live });
            }
            Ok(Event::Delete(object)) => {
                known.take(&key(&object)).into_iter().for_each(|key| take(Change::Removed { key }))
            }
            Ok(Event::InitDone) => {
                std::mem::take(&mut unconfirmed)
                    .into_iter()
                    .for_each(|key| take(Change::Removed { key }));
                take(Change::Listed);
            }
            Err(error) => {
                tracing::debug!("a watch failed: {error}");
                if std::mem::replace(&mut last_error, tokio::time::Instant::now()).elapsed()
                    > RECOVERED_AFTER
                {
                    pauses = BACKOFF.build();
                }
                tokio::time::sleep(pauses.next().unwrap_or_default()).await;
            }
        }
    }
}
