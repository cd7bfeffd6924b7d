//! A real Nomad server and client, with Docker for its tasks, in a [`Lab`].

mod config;
mod plugin;
mod workload;

use std::fs;

use anyhow::Result;

pub use self::plugin::PLUGIN_ID;
pub use self::workload::{Allocation, Job, NAMESPACE};
use crate::lab::http::{Client, items};
use crate::lab::{Lab, eventually};
use crate::process::{Process, run};

pub const DATA_FOLDER: &str = "/var/lib/nomad";
const PORT: u16 = 4646;

pub struct Nomad {
    pub lab: Lab,
    pub api: Client,
    _processes: [Process; 3],
}

impl Nomad {
    /// Once per lab. Returns when a job could run.
    pub fn start(lab: &Lab) -> Result<Self> {
        for program in ["nomad", "docker", "containerd", "containerd-shim-runc-v2", "runc"] {
            lab.locate(program)?;
        }
        let mut server = start_agent(lab, "nomad-server", &config::server(lab))?;
        let mut docker = lab.spawn("dockerd", &config::DOCKER_FLAGS)?;
        let ask_docker = |args: &[&str]| run(lab.command("docker")?.args(args));
        let image = lab.build_image()?;
        eventually::ready("Docker", &mut docker, || ask_docker(&["version"]).is_ok())?;
        ask_docker(&["load", "--input", &image.display().to_string()])?;

        let api = Client::new(PORT);
        // A client that comes before the keys is refused, and tries again only after half a minute.
        eventually::ready("Nomad's keys", &mut server, || {
            !items(&api.get("/.well-known/jwks.json").unwrap_or_default()["keys"]).is_empty()
        })?;
        let mut client = start_agent(lab, "nomad-client", &config::client())?;
        eventually::ready("Nomad's client", &mut client, || {
            let node = &api.get("/v1/nodes").unwrap_or_default()[0];
            node["Status"] == "ready" && node["Drivers"]["docker"]["Healthy"] == true
        })?;
        let nomad = Self { lab: lab.clone(), api, _processes: [client, server, docker] };
        nomad.create_namespace()?;
        Ok(nomad)
    }
}

fn start_agent(lab: &Lab, name: &str, config: &str) -> Result<Process> {
    let file = lab.file(&format!("{name}.hcl"));
    fs::write(&file, config)?;
    lab.node.spawn(name, lab.command("nomad")?.args(["agent", "-config", &file]))
}
