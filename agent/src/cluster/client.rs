//! Requests to the API server: paced, counted, and a blind spot while they fail.

use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use backon::BackoffBuilder;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hyper::StatusCode;
use kube::Api;
use kube::api::ListParams;
use kube::core::ListMeta;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::connection::Connection;
pub use super::connection::{Access, NoKubeconfig, is_in_cluster};
use super::monitor::{Monitor, classify, innermost};
use super::{BACKOFF, jittered, per_second, retry};
use crate::report::health::Health;
use crate::report::metrics::Metrics;

/// How long an agent waits for the head of a response.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// With the body, and a command's retries.
const READ_TIMEOUT: Duration = Duration::from_secs(90);
const CHECK_EVERY: Duration = Duration::from_secs(10);
/// Of a list that expires before its last page.
const MAX_RESTARTS: usize = 3;
const NO_LIST: &str = "the Kubernetes API's answer is not the list that was asked for";
/// Less than half of kubelet's own defaults.
const READS: Quota = per_second(20, 50);
/// kubectl's burst.
const COMMAND_READS: Quota = per_second(200, 300);

#[derive(Clone)]
pub struct Kubernetes {
    route: String,
    pub client: kube::Client,
    monitor: Arc<Monitor>,
    reads: Arc<DefaultDirectRateLimiter>,
}

#[derive(serde::Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Debug, thiserror::Error)]
#[error("the Kubernetes API says: {0}")]
struct Expired(String);

#[derive(Debug, thiserror::Error)]
#[error("the Kubernetes API says: {0}")]
struct Forbidden(String);

/// `None` if the user lacks the right.
pub fn if_allowed<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is::<Forbidden>() => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Kubernetes {
    /// It sends no request yet. Without `watchers` it is for a command that somebody waits for.
    pub async fn connect(
        access: &Access,
        watchers: Option<(Arc<Health>, Arc<Metrics>)>,
    ) -> Result<Self> {
        let Connection { client, route } = Connection::open(access).await?;
        let is_command = watchers.is_none();
        let reads = Arc::new(RateLimiter::direct(if is_command { COMMAND_READS } else { READS }));
        let (health, metrics) = watchers.unzip();
        let monitor = Arc::new(Monitor::new(health.unwrap_or_default(), metrics));
        let (namespace, shared) = (client.default_namespace().to_owned(), monitor.clone());
        let send = tower::service_fn(move |request| {
            let (monitor, client) = (shared.clone(), client.clone());
            async move {
                if is_command {
                    return retry::send(&monitor, &client, request).await;
                }
                // An agent asks again at its next look. A page of a large list takes the server a while.
                let (verb, _) = classify(&request);
                let patience = if verb == "list" { HEAD_TIMEOUT * 3 } else { HEAD_TIMEOUT };
                monitor.send(&client, request, patience).await
            }
        });
        Ok(Self { route, client: kube::Client::new(send, namespace), monitor, reads })
    }

    /// Whether what the watches hold can be trusted to be current.
    pub fn is_reachable(&self) -> bool {
        self.monitor.is_reachable()
    }

    pub fn complain(&self, key: &str, what: Option<String>) {
        self.monitor.complain(key, what);
    }

    /// Notices the API's return even when nothing else has a reason to ask.
    pub async fn keep_checking(self) {
        loop {
            tokio::time::sleep(jittered(CHECK_EVERY)).await;
            self.monitor.forget_old_refusals();
            if !self.is_reachable() {
                let _ = self.client.apiserver_version().await;
            }
        }
    }

    pub async fn read<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        self.reads.until_ready().await;
        let answer = tokio::time::timeout(READ_TIMEOUT, request)
            .await
            .context("the Kubernetes API does not answer")?;
        answer.map_err(|error| match error {
            kube::Error::Api(status) if status.code == StatusCode::FORBIDDEN => {
                Forbidden(status.message).into()
            }
            kube::Error::Api(status) if status.code == StatusCode::GONE => {
                Expired(status.message).into()
            }
            kube::Error::Api(status) => {
                anyhow::anyhow!("the Kubernetes API says: {}", status.message)
            }
            other => anyhow::anyhow!(
                "the Kubernetes API at {} does not answer: {}",
                self.route,
                innermost(&other)
            ),
        })
    }

    /// A cluster-wide object, if it exists.
    pub async fn get<K>(&self, name: &str) -> Result<Option<K>>
    where
        K: kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        self.read(Api::<K>::all(self.client.clone()).get_opt(name)).await
    }

    pub async fn get_in<K>(&self, namespace: &str, name: &str) -> Result<Option<K>>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>
            + Clone
            + DeserializeOwned
            + Debug,
    {
        self.read(Api::<K>::namespaced(self.client.clone(), namespace).get_opt(name)).await
    }

    /// In one namespace, or in all.
    pub fn api<K>(&self, namespace: Option<&str>) -> Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        let client = || self.client.clone();
        namespace.map_or_else(|| Api::all(client()), |own| Api::namespaced(client(), own))
    }

    pub async fn list<K>(&self, api: Api<K>, fields: &str, take: impl FnMut(K)) -> Result<()>
    where
        K: kube::Resource + Clone + DeserializeOwned + Debug,
    {
        self.list_labelled(api, "", fields, take).await
    }

    pub async fn list_labelled<K>(
        &self,
        api: Api<K>,
        labels: &str,
        fields: &str,
        take: impl FnMut(K),
    ) -> Result<()>
    where
        K: kube::Resource + Clone + DeserializeOwned + Debug,
    {
        self.list_in_pages(api, (labels, fields), super::watch::PAGE, take).await
    }

    async fn page<K: kube::Resource>(
        &self,
        api: &Api<K>,
        params: &ListParams,
    ) -> kube::Result<Vec<u8>> {
        let (path, mut text) = (kube::core::Request::new(api.resource_url()), Vec::new());
        let request =
            if K::metadata_api() { path.list_metadata(params) } else { path.list(params) };
        let body = self.client.request_stream(request.map_err(kube::Error::BuildRequest)?).await?;
        // read_to_end would fill the spare capacity too, and so make it resident.
        futures_util::io::copy_buf(body, &mut text).await.map_err(kube::Error::ReadEvents)?;
        Ok(text)
    }

    /// Page by page, so that only what `take` keeps is held.
    ///
    /// If the server has dropped the list's revision, it begins again, and skips what `take` has had.
    pub async fn list_in_pages<K>(
        &self,
        api: Api<K>,
        (labels, fields): (&str, &str),
        page_size: u32,
        mut take: impl FnMut(K),
    ) -> Result<()>
    where
        K: kube::Resource + Clone + DeserializeOwned + Debug,
    {
        let mut params = ListParams::default().limit(page_size);
        params.label_selector = Some(labels.to_owned()).filter(|labels| !labels.is_empty());
        params.field_selector = Some(fields.to_owned()).filter(|fields| !fields.is_empty());
        let mut restarts = BACKOFF.with_max_times(MAX_RESTARTS).build();
        // Hashes, since the names of a large list would take more memory than a page.
        let (hasher, mut taken) = (RandomState::new(), HashSet::new());
        loop {
            let text = match self.read(self.page(&api, &params)).await {
                Err(error) if error.is::<Expired>() => {
                    tokio::time::sleep(restarts.next().ok_or(error)?).await;
                    params.continue_token = None;
                    continue;
                }
                text => text?,
            };
            // Parsed, an object takes several times the room, so only one is at a time.
            let page: Page = serde_json::from_slice(&text).context(NO_LIST)?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            for item in page.items.into_iter().flatten() {
                let object: K = serde_json::from_str(item.get()).context(NO_LIST)?;
                if taken.insert(hasher.hash_one((&object.meta().namespace, &object.meta().name))) {
                    take(object);
                }
            }
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}
