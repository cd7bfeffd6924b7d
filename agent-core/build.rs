//! Compiles the messages of the agent's API, whose service is compiled in `agent/`, and lists the causes.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::{env, fs};

use heck::ToUpperCamelCase;

const PROTO: &str = "../proto";
const CAUSES: &str = "src/causes";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTO}");
    prost_build::Config::new()
        .message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]")
        .field_attribute(".", r#"#[serde(skip_serializing_if = "crate::is_default")]"#)
        .compile_fds(protox::compile(["mountscope.proto"], [PROTO])?)?;
    list_causes(Path::new(&env::var("OUT_DIR")?))
}

/// The names are written apart from the files' paths, so that `cause.rs` imports nothing of `causes/`.
fn list_causes(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={CAUSES}");
    let mut chapters = BTreeMap::new();
    for path in glob::glob(&format!("{CAUSES}/*/[a-z]*.rs"))? {
        let module = path?.strip_prefix(CAUSES)?.with_extension("");
        let mut parts = module.iter().map(|part| part.to_string_lossy().into_owned());
        let (chapter, name) = parts.next().zip(parts.next()).ok_or("a cause has no name")?;
        if chapter != "shared" && chapters.insert(name.clone(), chapter).is_some() {
            return Err(format!("two chapters have a cause named {name}").into());
        }
    }
    let (mut variants, mut files) = (String::new(), String::new());
    for (name, chapter) in chapters {
        let variant = name.to_upper_camel_case();
        variants += &format!("{variant} = \"{name}\",\n");
        files += &format!("{variant}: {chapter}::{name},\n");
    }
    fs::write(out.join("names.rs"), format!("names! {{\n{variants}}}\n"))?;
    Ok(fs::write(out.join("causes.rs"), format!("causes! {{\n{files}}}\n"))?)
}
