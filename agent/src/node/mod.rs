//! What the host knows: mount tables, processes, devices, the kernel's log, orchestrators' folders.
//!
//! Nothing here opens a block device or looks inside a volume, and no descriptor of another mount
//! namespace outlives the function that opened it.

pub mod daemons;
mod detached;
pub mod devices;
pub mod discovery;
pub mod facts;
mod fuse;
pub mod hangs;
pub mod identity;
pub mod kernel_log;
mod layers;
mod leaks;
pub mod mount_table;
mod open_files;
mod orchestrators;
mod processes;
mod propagation;
mod registrations;
mod shared;
mod superblocks;
pub mod survey;
mod sysfs;
mod view;
pub mod volumes;
mod waits;
