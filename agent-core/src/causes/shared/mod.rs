//! The subjects that causes test, and the evidence and wording that several of them share.

pub mod advice;
pub mod case;
pub mod claims;
pub mod content;
pub mod controller;
pub mod daemon;
pub mod failure;
pub mod fallback;
pub mod hang;
pub mod holders;
pub mod in_use;
pub mod layers;
pub mod modules;
pub mod mounted;
pub mod network;
pub mod probe;
pub mod programs;
pub mod sizes;
pub mod standing;
pub mod taught;
pub mod views;
pub mod waiting;
