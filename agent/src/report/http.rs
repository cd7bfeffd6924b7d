//! `/metrics`, `/healthz` and `/readyz`, and nothing else.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::health::Health;
use super::metrics::Metrics;
use super::{Asker, Query};

/// With more, the oldest is closed: clients that never read cannot lock a scraper out.
const MAX_CONNECTIONS: usize = 32;
/// For a whole request and its answer, as long as Prometheus waits by default.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Sources {
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
    pub engine: Asker,
}

pub async fn serve(listener: TcpListener, sources: Sources) {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz));
    let service = TowerToHyperService::new(routes.with_state(sources));
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        let mut http = hyper::server::conn::http1::Builder::new();
        let exchange = http
            .keep_alive(false)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service.clone());
        connections.push_back(tokio::spawn(async {
            drop(tokio::time::timeout(TIME_LIMIT, exchange).await)
        }));
    }
}

const SILENT: (StatusCode, &str) =
    (StatusCode::SERVICE_UNAVAILABLE, "the engine does not answer\n");

/// Without the engine's gauges the scrape fails, for their absence would clear every alert.
async fn metrics(State(sources): State<Sources>) -> Response {
    let Some(state) = sources.engine.ask(Query::State).await else {
        return SILENT.into_response();
    };
    let blind_spots: Vec<_> = sources
        .health
        .blind_spots()
        .into_iter()
        .map(|(reason, what)| (reason, what.is_some()))
        .collect();
    (
        [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        sources.metrics.render(&state, &blind_spots),
    )
        .into_response()
}

async fn healthz(State(sources): State<Sources>) -> Response {
    if let Some(task) = sources.health.dead_task() {
        return (StatusCode::SERVICE_UNAVAILABLE, format!("the {task} task has died\n"))
            .into_response();
    }
    sources
        .engine
        .ask(Query::Ping)
        .await
        .map_or(SILENT, |()| (StatusCode::OK, "ok\n"))
        .into_response()
}

async fn readyz(State(sources): State<Sources>) -> (StatusCode, &'static str) {
    if sources.health.is_ready() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_fails_healthz() {
        let engine = Asker(Arc::new(|query| {
            if let Query::Ping(reply) = query {
                reply.send(()).unwrap();
            }
        }));
        let sources = Sources { metrics: Arc::default(), health: Arc::default(), engine };
        assert_eq!(healthz(State(sources.clone())).await.status(), StatusCode::OK);
        sources.health.spawn("doomed", async { panic!("on purpose") });
        assert_eq!(sources.health.a_task_dies().await, "doomed");
        assert_eq!(healthz(State(sources)).await.status(), StatusCode::SERVICE_UNAVAILABLE);
    }
}
