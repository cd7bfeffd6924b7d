//! What must not leave the node or the cluster does not.

mod bundles;
mod masking;
mod secrets;
