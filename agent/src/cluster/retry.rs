//! A command's reads are tried again when the server is busy or slow, or drops them.
//!
//! A server that cannot be reached is not, so that its error comes at once.

use std::error::Error;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use http_body_util::BodyExt;
use hyper::header::{CONTENT_TYPE, RETRY_AFTER};
use hyper::{Method, Request, Response, StatusCode};
use kube::client::Body;
use tower::BoxError;

use super::monitor::{Monitor, Silence};

/// As many tries as kubectl gives a server that asks for them.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .with_max_times(10);
/// For the first try, and for those after it, which a server that is always slow must be able to meet.
const PATIENCE: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(30)];
/// No try begins later than this.
const GIVE_UP_AFTER: Duration = Duration::from_secs(35);
/// Of a fault that the server does not say will pass.
const MAX_FAULTS: usize = 3;

enum Setback {
    Answer(Box<Response<Body>>),
    Error(BoxError),
}

impl Setback {
    fn retry_after(&self) -> Option<Duration> {
        let Self::Answer(response) = self else { return None };
        let seconds: u32 = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
        Some(Duration::from_secs(seconds.into()))
    }

    fn is_throttling(&self) -> bool {
        self.retry_after().is_some()
            || matches!(self, Self::Answer(response) if response.status() == StatusCode::TOO_MANY_REQUESTS)
    }

    fn may_pass(&self) -> bool {
        let Self::Error(error) = self else { return true };
        let outermost: &(dyn Error + 'static) = &**error;
        for cause in std::iter::successors(Some(outermost), |error| (*error).source()) {
            if let Some(error) = cause.downcast_ref::<hyper_util::client::legacy::Error>() {
                return !error.is_connect();
            }
            if cause.is::<Silence>() || cause.is::<hyper::Error>() {
                return true;
            }
        }
        false
    }
}

pub async fn send(
    monitor: &Monitor,
    client: &kube::Client,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
    if request.method() != Method::GET || is_watch {
        return monitor.send(client, request, PATIENCE[1]).await;
    }
    let (head, began) = (request.into_parts().0, Instant::now());
    let (mut patience, mut faults) = (PATIENCE[0], 0);
    let attempt = || {
        let request = Request::from_parts(head.clone(), Body::empty());
        fetch(monitor, client, request, std::mem::replace(&mut patience, PATIENCE[1]))
    };
    let outcome = attempt
        .retry(PAUSES)
        .when(|setback| {
            faults += usize::from(!setback.is_throttling());
            setback.may_pass() && faults < MAX_FAULTS
        })
        .adjust(|setback, pause| {
            let pause = pause?.max(setback.retry_after().unwrap_or_default());
            (began.elapsed() + pause < GIVE_UP_AFTER).then_some(pause)
        })
        .await;
    match outcome {
        Ok(response) => Ok(response),
        Err(Setback::Answer(response)) => Ok(*response),
        Err(Setback::Error(error)) => Err(error),
    }
}

/// An object or a page is read to its end here, so that one that breaks off can be asked for again.
async fn fetch(
    monitor: &Monitor,
    client: &kube::Client,
    request: Request<Body>,
    patience: Duration,
) -> Result<Response<Body>, Setback> {
    let response = monitor.send(client, request, patience).await.map_err(Setback::Error)?;
    if response.status() == StatusCode::TOO_MANY_REQUESTS || response.status().is_server_error() {
        return Err(Setback::Answer(response.into()));
    }
    // A log is streamed.
    if !response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
    {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let bytes = read_whole(body, patience).await.map_err(Setback::Error)?;
    Ok(Response::from_parts(head, bytes.into()))
}

async fn read_whole(mut body: Body, patience: Duration) -> Result<Vec<u8>, BoxError> {
    let mut bytes = Vec::new();
    while let Some(frame) =
        tokio::time::timeout(patience, body.frame()).await.map_err(|_| Silence(patience))?
    {
        if let Some(data) = frame?.data_ref() {
            bytes.extend_from_slice(data);
        }
    }
    Ok(bytes)
}
