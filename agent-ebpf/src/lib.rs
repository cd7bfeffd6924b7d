//! What the kernel programs and the agent agree on. The programs are in `programs/`.
#![no_std]

pub mod field;
pub mod hook;
pub mod record;
pub mod state;
