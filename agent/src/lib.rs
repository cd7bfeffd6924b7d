//! mountscope says why a CSI volume does not mount. `docs/architecture.md` has the map.

pub mod capture;
pub mod cli;
pub mod cluster;
pub mod correlate;
pub mod diagnose;
pub mod kernel;
pub mod model;
pub mod node;
pub mod redact;
pub mod report;
pub mod run;
mod unix_grpc;
pub mod wire;

/// Events, and the agent's gRPC API.
#[allow(clippy::allow_attributes_without_reason, unused_qualifications, reason = "generated code")]
pub mod api {
    tonic::include_proto!("mountscope.v1");
}

#[allow(clippy::allow_attributes_without_reason, unused_qualifications, reason = "generated code")]
mod csi_proto {
    tonic::include_proto!("csi.v1");
}

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Fields that are not known are left out of JSON.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Property tests give the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
