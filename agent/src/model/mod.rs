//! The vocabulary that the stages share. Nothing here does I/O.
//!
//! `observation` and what it holds are also the format of recordings. Later releases must read
//! today's: add variants and defaulted fields, and rename or remove nothing.

pub mod csi;
pub mod facts;
pub mod layout;
pub mod loss;
pub mod observation;
pub mod signs;
pub mod step;
pub mod time;
pub mod words;
pub mod workload;
