//! Counts the requests to the API server, and keeps a blind spot while they fail.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hyper::{Request, Response, StatusCode};
use kube::client::Body;
use tokio::time::Instant;
use tower::BoxError;

use crate::report::health::Health;
use crate::report::metrics::Metrics;

/// A right that is missing is needed again within this, or it does not matter.
const REFUSAL_LIFETIME: Duration = Duration::from_mins(3);

#[derive(Debug, thiserror::Error)]
#[error("nothing within {0:?}")]
pub struct Silence(pub Duration);

/// What is wrong, by the request that showed it; the empty key is the connection itself.
pub struct Monitor {
    problems: Mutex<BTreeMap<String, (String, Instant)>>,
    health: Arc<Health>,
    metrics: Option<Arc<Metrics>>,
}

impl Monitor {
    pub fn new(health: Arc<Health>, metrics: Option<Arc<Metrics>>) -> Self {
        let monitor = Self { problems: Mutex::default(), health, metrics };
        monitor.update(|_| {});
        monitor
    }

    /// `patience` lasts until the head of the response. A watch may then be silent for minutes.
    pub async fn send(
        &self,
        client: &kube::Client,
        request: Request<Body>,
        patience: Duration,
    ) -> Result<Response<Body>, BoxError> {
        let (verb, resource) = classify(&request);
        let response: Result<_, BoxError> =
            match tokio::time::timeout(patience, client.send(request)).await {
                Ok(response) => response.map_err(Into::into),
                Err(_) => Err(Silence(patience).into()),
            };
        self.note(
            verb,
            &resource,
            response.as_ref().map(Response::status).map_err(|error| innermost(&**error)),
        );
        response
    }

    pub fn is_reachable(&self) -> bool {
        let problems = self.problems.lock().unwrap_or_else(PoisonError::into_inner);
        problems.keys().all(|key| !key.is_empty() && !key.starts_with("watch"))
    }

    pub fn complain(&self, key: &str, what: Option<String>) {
        self.update(|problems| match what {
            Some(what) => drop(problems.insert(key.to_owned(), (what, Instant::now()))),
            None => drop(problems.remove(key)),
        });
    }

    pub fn forget_old_refusals(&self) {
        self.update(|problems| {
            problems.retain(|key, (_, at)| key.is_empty() || at.elapsed() < REFUSAL_LIFETIME)
        });
    }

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
            // A namespace that is being deleted takes no Events either, and a snapshot that is
            // refused has a blind spot of its own.
            Ok(StatusCode::FORBIDDEN)
                if verb == "create" || ["version", "configmaps"].contains(&resource) =>
            {
                None
            }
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
pub fn classify(request: &Request<Body>) -> (&'static str, String) {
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

pub fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error)
        .to_string()
}
