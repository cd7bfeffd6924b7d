//! Compiles `proto/` with protox, so that building needs no protoc.

use std::error::Error;

const PROTO: &str = "../proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTO}");
    tonic_prost_build::configure()
        .build_server(false)
        .compile_fds(protox::compile(["csi.proto"], [PROTO])?)?;
    tonic_prost_build::configure()
        .message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]")
        .field_attribute(".", r#"#[serde(skip_serializing_if = "crate::is_default")]"#)
        .compile_fds(protox::compile(["mountscope.proto"], [PROTO])?)?;
    Ok(())
}
