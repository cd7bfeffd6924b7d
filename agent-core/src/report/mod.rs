//! The parts' state in its public forms: events, `status` and `explain`, and an incident's recording.

pub mod activity;
mod checks;
pub mod events;
pub mod excerpt;
pub mod explain;
pub mod start;
pub mod status;
pub mod volumes;
