//! Two nodes with the chart, and a driver that takes volumes through their whole lives.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use test_node::cluster::controller::JOBS;
use test_node::cluster::{Cluster, Controller, CsiDriver, NODE, SECOND_NODE, Sidecars, Worker};
use test_node::kubelet::Volume;
use test_node::lab::Lab;

use crate::laptop::Laptop;
use crate::rig::{CPU, NAMESPACE, blank_volume, helm};
use crate::{DEPLOY, REPOSITORY, image_archive};

pub const DRIVER: &str = "disk.example.org";

pub struct Playground {
    /// First, so that they stop before the cluster does.
    _sidecars: Sidecars,
    _second: Worker,
    pub cluster: Cluster,
    pub admin: Laptop,
    /// A disk goes with its volume.
    volumes: Mutex<Vec<Volume>>,
}

impl Playground {
    pub fn start(lab: &Lab) -> Result<Self> {
        let (cluster, image) = (Cluster::start(lab)?, image_archive()?);
        cluster.import_image(Path::new(&image))?;
        cluster.add_sidecar_images()?;
        let admin = Laptop::with_role(&cluster, "administrator", "cluster-admin", None)?;
        let rig = Self {
            _sidecars: Sidecars::start(&cluster),
            _second: cluster.add_worker(&[Path::new(&image)])?,
            admin,
            cluster,
            volumes: Mutex::default(),
        };
        rig.cluster.tenant(NAMESPACE)?;
        let values = format!("--set=image.repository={REPOSITORY},agent.stallAfter=20s,{CPU}");
        helm(&rig.cluster, &["install", NAMESPACE, &format!("{DEPLOY}/chart"), &values])?;
        let controller = Controller::deploy(&rig.cluster, DRIVER, &JOBS, |_| {})?;
        rig.install(CsiDriver::attaching(DRIVER))?;
        controller.await_pod(&rig.cluster)?;
        rig.admin.run("mountscope agents --wait 2m")?;
        Ok(rig)
    }

    /// Its plugin on the first node is as given, and that on the second is sound.
    pub fn install(&self, driver: CsiDriver) -> Result<CsiDriver> {
        driver.declare(&self.cluster)?;
        let other = if driver.node == NODE { SECOND_NODE } else { NODE };
        std::thread::scope(|scope| {
            let sound = scope.spawn(|| {
                CsiDriver { node: other, ..CsiDriver::new(&driver.name) }.run(&self.cluster)
            });
            driver.run(&self.cluster)?;
            sound.join().ok().context("it has panicked")?
        })?;
        Ok(driver)
    }

    pub fn replace(&self, plugin: &CsiDriver, adjust: fn(&mut Value)) -> Result<()> {
        plugin.stop(&self.cluster)?;
        CsiDriver { node: plugin.node, adjust, ..CsiDriver::new(&plugin.name) }.run(&self.cluster)
    }

    pub fn blank_volume(&self, name: &str) -> Result<Volume> {
        let volume = blank_volume(&self.cluster, name)?;
        self.volumes.lock().unwrap().push(volume.clone());
        Ok(volume)
    }

    /// Runs the command, which must print the words of its sample in their order. Figures and their units can differ.
    pub fn ensure_manual_shows(&self, page: &str, command: &str) -> Result<String> {
        let manual = std::fs::read_to_string(format!("{DEPLOY}/../docs/{page}"))?;
        let sample = manual
            .split_once(&format!("$ {command}\n"))
            .and_then(|(_, rest)| rest.split("```").next())
            .context("no sample")?;
        let printed = self.admin.run(&format!("{command} 2>&1 || true"))?;
        let is_fixed = |word: &&str| {
            !word.contains(|c: char| c.is_ascii_digit() || c == '…')
                && !["µs", "ms", "s", "min"].contains(word)
        };
        let mut words = printed.split_whitespace();
        let missing = sample
            .split_whitespace()
            .filter(is_fixed)
            .find(|shown| !words.any(|word| word == *shown));
        ensure!(missing.is_none(), "{page} has {missing:?} where it printed:\n{printed}");
        Ok(printed)
    }

    /// `class` has its other fields.
    pub fn add_class(&self, name: &str, driver: &str, mut class: Value) -> Result<()> {
        (class["apiVersion"], class["kind"]) = (json!("storage.k8s.io/v1"), json!("StorageClass"));
        (class["metadata"], class["provisioner"]) = (json!({"name": name}), json!(driver));
        self.cluster.api.create(&class).map(drop)
    }
}

/// Gives a plugin's container only these of the machine's programs.
pub fn with_only(container: &mut Value, programs: &str) {
    let script = format!(
        r#"mkdir /few; for name in {programs}; do ln -s $(which $name) /few; done; PATH=/few exec "$@""#
    );
    let command = container["command"].take();
    (container["command"], container["args"]) = (json!(["/bin/sh", "-c", script, "sh"]), command);
}
