//! mountscope says why a CSI volume does not mount. `docs/maintainers/architecture.md` has the map.
//!
//! Only [`api`] is for other programs to use. Every other module is internal, and can change in any
//! release.

pub mod alerting;
pub mod bundle;
#[cfg(node)]
pub mod capture;
pub mod cli;
pub mod clock;
pub mod cluster;
pub mod event_log;
#[cfg(node)]
mod heap;
#[cfg(node)]
pub mod journal;
#[cfg(node)]
pub mod kernel;
#[cfg(node)]
pub mod node;
pub mod redact;
pub mod remote;
pub mod report;
#[cfg(node)]
pub mod run;
mod unix_grpc;
#[cfg(node)]
pub mod wire;

/// Events, and the agent's gRPC API. Any release can add fields, so build and match the structs with `..`.
#[allow(clippy::allow_attributes_without_reason, unused_qualifications, reason = "generated code")]
pub mod api {
    pub use mountscope_core::api::*;

    tonic::include_proto!("mountscope.v1");
}

#[cfg(node)]
#[allow(clippy::allow_attributes_without_reason, unused_qualifications, reason = "generated code")]
mod csi_proto {
    tonic::include_proto!("csi.v1");
}

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Property tests give the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
