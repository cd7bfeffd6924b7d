//! Compiles `proto/` with protox, so that building needs no protoc.

use std::env;
use std::error::Error;

const PROTO: &str = "../proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTO}");
    println!("cargo::rustc-check-cfg=cfg(node)");
    if env::var_os("CARGO_FEATURE_NODE").is_some() && env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        println!("cargo::rustc-cfg=node");
    }
    tonic_prost_build::configure()
        .build_server(false)
        .compile_fds(protox::compile(["csi.proto"], [PROTO])?)?;

    tonic_prost_build::configure()
        .extern_path(".mountscope.v1", "::mountscope_core::api")
        .compile_fds(protox::compile(["mountscope.proto"], [PROTO])?)?;
    Ok(())
}
