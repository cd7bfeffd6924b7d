//! What the Kubernetes API knows: this node's objects for `run`, the cluster's for `cluster`.
//!
//! Nothing here reads a Secret, and only `poster` and `snapshot` write.

pub mod checks;
pub mod client;
mod connection;
pub mod details;
pub mod drain;
pub mod events;
pub mod inquiry;
pub mod migration;
mod monitor;
pub mod node;
mod post_queue;
pub mod posted;
pub mod poster;
pub mod reduce;
mod retry;
pub mod snapshot;
mod watch;

use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use backon::ExponentialBuilder;
use governor::Quota;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use sha2::{Digest, Sha256};

/// The API's timestamps are whole seconds. One in the future is of a clock that is off.
fn age(time: &Time) -> Duration {
    SystemTime::from(time.0).elapsed().unwrap_or_default()
}

/// Between half of it and all, so that 5,000 agents do not ask at once.
fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// The name that Kubernetes gives a VolumeAttachment, by which it can be fetched without a list.
fn attachment_name(driver: &str, handle: &str, node: &str) -> String {
    format!("csi-{}", hex::encode(Sha256::digest([handle, driver, node].concat())))
}

/// Growing pauses between attempts, without end. Jitter makes each up to twice as long.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(8))
    .with_jitter()
    .without_max_times();

/// At most `rate` requests a second, after a burst.
const fn per_second(rate: u32, burst: u32) -> Quota {
    Quota::per_second(NonZeroU32::new(rate).unwrap()).allow_burst(NonZeroU32::new(burst).unwrap())
}
