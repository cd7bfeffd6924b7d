//! The real agent on the real kernel, as a black box. Needs root.

mod after_the_mount;
mod asking;
mod concurrency;
mod devices;
mod discovery;
mod draining;
mod escapes;
mod fallbacks;
mod false_success;
mod filesystems;
mod harmlessness;
mod harness;
mod incidents;
mod metrics;
mod plugins;
mod privacy;
mod probes;
mod recordings;
mod restarts;
mod showcase;
mod stacks;
mod stalls;
mod start_and_stop;
mod unusual_drivers;
mod without_csi;
