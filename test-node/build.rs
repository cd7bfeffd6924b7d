fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    tonic_prost_build::configure()
        .build_client(false)
        .compile_fds(protox::compile(["csi.proto", "registration.proto"], ["proto"])?)?;
    Ok(())
}
