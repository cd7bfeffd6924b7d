//! What the engine is told, and the formats in which that is stored.

pub mod cluster;
pub mod facts;
pub mod journal;
pub mod key;
pub mod loss;
pub mod observation;
pub mod orchestrator;
pub mod recording;
pub mod step;
pub mod survey;
pub mod workload;
