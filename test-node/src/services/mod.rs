//! Small programs that stand in for others found on real nodes.

pub mod fuse;
pub mod proxy;
pub mod spawner;
