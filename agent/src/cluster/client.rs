//! The connection to the API server: paced, counted, and a blind spot while it fails.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{Request, Response, StatusCode};
use futures_util::future::BoxFuture;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use kube::client::ClientBuilder;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Config};
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tower::{BoxError, Service};

use super::{jittered, per_second};
use crate::report::health::Health;
use crate::report::metrics::Metrics;

/// Until the head of the response. A watch may then be silent for minutes.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const CHECK_EVERY: Duration = Duration::from_secs(10);
/// A right that is missing is needed again within this, or it does not matter.
const REFUSAL_LIFETIME: Duration = Duration::from_mins(3);
/// Less than half of kubelet's own defaults.
const READS: Quota = per_second(20, 50);
/// kubectl's burst.
const COMMAND_READS: Quota = per_second(200, 300);

/// What is wrong, by the request that showed it; the empty key is the connection itself.
#[derive(Default)]
struct Monitor {
    problems: Mutex<BTreeMap<String, (String, Instant)>>,
    health: Arc<Health>,
    metrics: Option<Arc<Metrics>>,
}

impl Monitor {
    fn update(&self, change: impl FnOnce(&mut BTreeMap<String, (String, Instant)>)) {
        let mut problems = self.problems.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut problems);
        let missing =
            "pods' names, the causes that only it shows, and Events are missing until it answers";
        let first = problems
            .values()
            .next()
            .map(|(what, _)| format!("the Kubernetes API {what}; {missing}"));
        self.health.blind_spot("kubernetes_api", first);
    }

    fn note(&self, verb: &str, resource: &str, outcome: Result<StatusCode, String>) {
        let code = outcome.as_ref().map_or("error", StatusCode::as_str);
        self.metrics.iter().for_each(|metrics| metrics.kubernetes_request(verb, resource, code));
        let request = format!("{verb} {resource}");
        let problem = match outcome {
            Err(error) => Some((String::new(), format!("does not answer ({error})"))),
            // A namespace that is being deleted takes no Events either.
            Ok(StatusCode::FORBIDDEN) if verb == "create" || resource == "version" => None,
            Ok(StatusCode::FORBIDDEN) => Some((
                request.clone(),
                format!("forbids {request}: grant it to this ServiceAccount"),
            )),
            Ok(code) if code.is_server_error() || [401, 429].contains(&code.as_u16()) => {
                Some((String::new(), format!("answers {code}")))
            }
            Ok(_) => None,
        };
        self.update(|problems| match problem {
            Some((key, what)) => drop(problems.insert(key, (what, Instant::now()))),
            // Rights have changed, or a starting server has loaded them. One that is still missing
            // will show again.
            None if problems.contains_key(&request) => problems.retain(|key, _| key == "node"),
            None => drop(problems.remove("")),
        });
    }
}

/// The verb and resource, as RBAC names them.
fn classify<Body>(request: &Request<Body>) -> (&'static str, String) {
    let parts: Vec<&str> =
        request.uri().path().split('/').skip_while(|part| *part != "v1").skip(1).collect();
    let within = if parts.len() > 2 && parts[0] == "namespaces" { &parts[2..] } else { &parts[..] };
    let verb = match request.method().as_str() {
        "POST" => "create",
        "PATCH" => "patch",
        _ if request.uri().query().is_some_and(|query| query.contains("watch=true")) => "watch",
        _ if within.len() == 1 => "list",
        _ => "get",
    };
    (verb, within.first().unwrap_or(&"version").to_string())
}

struct Monitored<Inner>(Inner, Arc<Monitor>);

impl<Inner, Sent, Received> Service<Request<Sent>> for Monitored<Inner>
where
    Inner: Service<
            Request<Sent>,
            Response = Response<Received>,
            Error = BoxError,
            Future: Send + 'static,
        >,
{
    type Response = Response<Received>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(
        &mut self,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Result<(), BoxError>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Sent>) -> Self::Future {
        let (verb, resource) = classify(&request);
        // A page of a large list takes the server a while.
        let timeout = if verb == "list" { HEAD_TIMEOUT * 3 } else { HEAD_TIMEOUT };
        let (response, monitor) = (self.0.call(request), self.1.clone());
        Box::pin(async move {
            let response = tokio::time::timeout(timeout, response)
                .await
                .unwrap_or_else(|_| Err(format!("nothing within {timeout:?}").into()));
            monitor.note(
                verb,
                &resource,
                response.as_ref().map(Response::status).map_err(|error| innermost(&**error)),
            );
            response
        })
    }
}

fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error)
        .to_string()
}

/// The parser goes on to quote the file, tokens and all.
fn headline(error: &str) -> &str {
    error.lines().next().unwrap_or_default()
}

#[derive(Clone)]
pub struct Kubernetes {
    server: String,
    pub client: kube::Client,
    monitor: Arc<Monitor>,
    reads: Arc<DefaultDirectRateLimiter>,
}

pub fn is_in_cluster() -> bool {
    Config::incluster().is_ok()
}

#[derive(Clone, clap::Args)]
pub struct Access {
    /// How to reach Kubernetes [default: as kubectl does, or else as a pod does]
    #[arg(long, env = "MOUNTSCOPE_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl Access {
    pub fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    async fn config(&self) -> Result<Config> {
        let is_in_environment = std::env::var_os("KUBECONFIG").is_some_and(|own| !own.is_empty());
        if !self.is_given() && !is_in_environment {
            let inferred = Config::infer().await.ok();
            return inferred
                .context("found no kubeconfig and no ServiceAccount token: give --kubeconfig");
        }
        let from_file = async {
            let file =
                self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
            let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
            Config::from_custom_kubeconfig(file, &options).await
        };
        from_file.await.map_err(|error| {
            let path = self.kubeconfig.as_ref().map(|own| format!(" {}", own.display()));
            anyhow::anyhow!(
                "cannot use the kubeconfig{}: {}",
                path.unwrap_or_default(),
                headline(&innermost(&error))
            )
        })
    }
}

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
        let mut config = access.config().await?;
        let reads =
            Arc::new(RateLimiter::direct(if watchers.is_some() { READS } else { COMMAND_READS }));
        config.default_retry = false;
        let server = format!(
            "{}:{}",
            config.cluster_url.host().unwrap_or_default(),
            config.cluster_url.port_u16().unwrap_or(443)
        );
        let (health, metrics) = watchers.unzip();
        let monitor =
            Arc::new(Monitor { health: health.unwrap_or_default(), metrics, ..Monitor::default() });
        let layer = tower::layer::layer_fn(|inner| Monitored(inner, monitor.clone()));
        let client = ClientBuilder::try_from(config)
            .context("cannot set up the connection to Kubernetes")?
            .with_layer(&layer)
            .build();
        monitor.update(|_| {});
        Ok(Self { server, client, monitor, reads })
    }

    /// Whether what the watches hold can be trusted to be current.
    pub fn is_reachable(&self) -> bool {
        self.monitor
            .problems
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .keys()
            .all(|key| !key.is_empty() && !key.starts_with("watch"))
    }

    pub fn complain(&self, key: &str, what: Option<String>) {
        self.monitor.update(|problems| match what {
            Some(what) => drop(problems.insert(key.to_owned(), (what, Instant::now()))),
            None => drop(problems.remove(key)),
        });
    }

    /// Notices the API's return even when nothing else has a reason to ask.
    pub async fn keep_checking(self) {
        loop {
            tokio::time::sleep(jittered(CHECK_EVERY)).await;
            self.monitor.update(|problems| {
                problems.retain(|key, (_, at)| key.is_empty() || at.elapsed() < REFUSAL_LIFETIME)
            });
            if !self.is_reachable() {
                let _ = self.client.apiserver_version().await;
            }
        }
    }

    pub async fn read<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        self.reads.until_ready().await;
        let answer = tokio::time::timeout(BODY_TIMEOUT, request)
            .await
            .context("the Kubernetes API does not answer")?;
        answer.map_err(|error| match error {
            kube::Error::Api(status) if status.code == StatusCode::FORBIDDEN => {
                Forbidden(status.message).into()
            }
            kube::Error::Api(status) => {
                anyhow::anyhow!("the Kubernetes API says: {}", status.message)
            }
            other => anyhow::anyhow!(
                "the Kubernetes API at {} does not answer: {}",
                self.server,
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

    /// Page by page, so that only what `take` keeps is held.
    pub async fn list_labelled<K>(
        &self,
        api: Api<K>,
        labels: &str,
        fields: &str,
        mut take: impl FnMut(K),
    ) -> Result<()>
    where
        K: kube::Resource + Clone + DeserializeOwned + Debug,
    {
        let mut params = kube::api::ListParams::default().limit(super::watch::PAGE);
        params.label_selector = Some(labels.to_owned()).filter(|labels| !labels.is_empty());
        params.field_selector = Some(fields.to_owned()).filter(|fields| !fields.is_empty());
        loop {
            let page = self.read(api.list(&params)).await?;
            params.continue_token =
                page.metadata.continue_.clone().filter(|token| !token.is_empty());
            page.items.into_iter().for_each(&mut take);
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}
