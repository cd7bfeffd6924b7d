//! A real Nomad, server and client in one, with Docker for its tasks, in a [`Lab`].

mod config;
mod plugin;
mod workload;

use anyhow::Result;

pub use self::plugin::PLUGIN_ID;
pub use self::workload::{Allocation, Job, NAMESPACE};
use crate::lab::http::Client;
use crate::lab::{Lab, eventually};
use crate::process::{Process, run};

pub const DATA_FOLDER: &str = "/var/lib/nomad";
const PORT: u16 = 4646;

pub struct Nomad {
    pub lab: Lab,
    pub api: Client,
    _processes: [Process; 2],
}

impl Nomad {
    /// Once per lab. Returns when a job could run.
    pub fn start(lab: &Lab) -> Result<Self> {
        for program in ["nomad", "containerd", "containerd-shim-runc-v2", "runc"] {
            lab.locate(program)?;
        }
        let mut docker = lab.spawn("dockerd", &config::DOCKER_FLAGS)?;
        let ask_docker = |args: &[&str]| run(lab.command("docker")?.args(args));
        let image = lab.build_image()?;
        lab.locate("docker")?;
        eventually::ready("Docker", &mut docker, || ask_docker(&["version"]).is_ok())?;
        ask_docker(&["load", "--input", &image.display().to_string()])?;

        let mut nomad = lab.spawn("nomad", &["agent", "-config", &config::write(lab)?])?;
        let api = Client::new(PORT);
        eventually::ready("Nomad's client", &mut nomad, || {
            let node = &api.get("/v1/nodes").unwrap_or_default()[0];
            node["Status"] == "ready" && node["Drivers"]["docker"]["Healthy"] == true
        })?;
        let nomad = Self { lab: lab.clone(), api, _processes: [nomad, docker] };
        nomad.create_namespace()?;
        Ok(nomad)
    }
}
