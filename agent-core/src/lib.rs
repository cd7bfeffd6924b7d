//! mountscope's engine. It does no I/O and reads no clock: when it needs a fact of the node it puts
//! out a request, and the answer comes back as an observation. So a recording replays to the same
//! events. `docs/maintainers/architecture.md` has the map.
//!
//! This crate is internal to mountscope, and can change in any release.

mod calls;
pub mod cause;
pub mod causes;
pub mod cluster;
mod conditions;
pub mod csi;
pub mod doctor;
pub mod engine;
pub mod evidence;
pub mod filesystems;
mod health;
pub mod ids;
pub mod incidents;
pub mod input;
mod looks;
pub mod output;
pub mod paths;
mod remedy;
pub mod remote;
pub mod replay;
mod report;
#[cfg(feature = "scripted")]
pub mod scripted;
mod shell;
pub mod time;
mod timers;
mod usage;
mod volumes;
mod waits;
pub mod words;

pub use self::volumes::health::Backlog;

/// Events, and the other messages of the agent's API.
pub mod api {
    include!(concat!(env!("OUT_DIR"), "/mountscope.v1.rs"));

    /// The `schema` of every event.
    pub const SCHEMA: u32 = 1;
}

/// Fields that are not known are left out of JSON.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
