//! mountscope says why a CSI volume does not mount. `docs/architecture.md` has the map.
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

/// Events, and the agent's gRPC API. These structs keep the fields that they were released with, so
/// that code which names them all goes on compiling.
#[allow(clippy::allow_attributes_without_reason, unused_qualifications, reason = "generated code")]
pub mod api {
    tonic::include_proto!("mountscope.v1");

    /// The same with the fields that were added since. Any release can add more.
    pub mod latest {
        pub use mountscope_core::api::*;

        include!(concat!(env!("OUT_DIR"), "/latest/mountscope.v1.rs"));
    }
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
