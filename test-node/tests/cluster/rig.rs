//! What every scenario shares: the cluster, two working drivers, the agent and `mountscope cluster`.

use std::process::Command;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use test_node::agent::{Mountscope, SharedAgent};
use test_node::cluster::{Claim, Cluster, CsiDriver, NODE, Pod, Rights, Sidecars};
use test_node::kubelet::Volume;
use test_node::lab::Lab;
use test_node::node::Image;
use test_node::plugin::Lookup;
use test_node::process::run;
use test_node::wait;

/// A driver that needs no attachment.
pub const PLAIN: &str = "plain.example.org";
/// A driver whose attacher the scenario must play.
pub const ATTACHING: &str = "attaching.example.org";

pub const AGENT_ACCOUNT: &str = "agent";
pub const CHECKS_ACCOUNT: &str = "checks";

pub const IMPATIENT: Duration = Duration::from_secs(3);
/// The default threshold: on two cores, twenty healthy pods take longer than the impatient one.
pub const PATIENT: Duration = Duration::from_secs(30);
/// From the threshold to the event: the agent's next look, and its requests.
pub const MARGIN: Duration = Duration::from_secs(3);

pub struct Rig {
    /// First, so that they stop before the cluster does.
    _sidecars: Sidecars,
    pub cluster: Cluster,
    pub mountscope: Mountscope,
    pub agent: SharedAgent,
    /// `mountscope cluster`.
    pub checks: SharedAgent,
    pub stall_after: Duration,
    pub laptop_kubeconfig: String,
    agent_kubeconfig: String,
    checks_kubeconfig: String,
    /// A disk is kept to the end, because a failed scenario's pod goes on asking for it.
    volumes: Mutex<Vec<Volume>>,
}

impl Rig {
    pub fn start(lab: &Lab, stall_after: Duration) -> Result<Self> {
        let mountscope = Mountscope::locate(&lab.node, None)?;
        let cluster = Cluster::start(lab)?;
        cluster.add_sidecar_images()?;
        let rig = Self {
            _sidecars: Sidecars::start(&cluster),
            mountscope,
            agent: SharedAgent::default(),
            checks: SharedAgent::default(),
            stall_after: wait::scaled(stall_after),
            laptop_kubeconfig: cluster.account("laptop", Some(Rights::ReadOnly))?,
            agent_kubeconfig: cluster.account(AGENT_ACCOUNT, Some(Rights::Agent))?,
            checks_kubeconfig: cluster.account(CHECKS_ACCOUNT, Some(Rights::ClusterChecks))?,
            volumes: Mutex::default(),
            cluster,
        };
        CsiDriver::new(PLAIN).install(&rig.cluster)?;
        CsiDriver::attaching(ATTACHING).install(&rig.cluster)?;
        rig.start_agent()?;
        rig.start_checks()?;
        Ok(rig)
    }

    /// In place of the one that runs, if any.
    pub fn start_agent(&self) -> Result<()> {
        self.start_agent_as(&self.agent_kubeconfig)
    }

    pub fn start_agent_as(&self, kubeconfig: &str) -> Result<()> {
        let threshold = self.threshold_flag();
        let flags =
            ["--kubernetes", "on", "--kubeconfig", kubeconfig, "--node-name", NODE, &threshold];
        self.agent.replace(|| self.mountscope.start_with_only(&flags))
    }

    pub fn start_checks(&self) -> Result<()> {
        let flags = ["--kubeconfig", &self.checks_kubeconfig, &self.threshold_flag()];
        self.checks.replace(|| self.mountscope.start_cluster_checks(&flags))
    }

    fn threshold_flag(&self) -> String {
        format!("--stall-after={}ms", self.stall_after.as_millis())
    }

    /// Long enough for any stall that has begun to be reported.
    pub fn outwait_the_threshold(&self) {
        sleep(self.stall_after + wait::scaled(MARGIN));
    }

    pub fn keep(&self, volume: Volume) -> Volume {
        self.volumes.lock().unwrap().push(volume.clone());
        volume
    }

    /// A volume that any driver finds without an attacher's help.
    pub fn volume_on(&self, name: &str, image: Image) -> Result<Volume> {
        Ok(self.keep(Volume::new(name)?.on(image.attach()?, Lookup::ById)?))
    }

    pub fn blank_volume(&self, name: &str) -> Result<Volume> {
        self.volume_on(name, self.cluster.lab.node.image(16)?)
    }

    /// One that fails to stage until [`format`] is called.
    pub fn unformatted_volume(&self, name: &str) -> Result<Volume> {
        Ok(self.blank_volume(name)?.flag("ro"))
    }

    /// A new namespace, with a claim on the volume and a pod that uses it.
    pub fn workload(&self, namespace: &str, driver: &str, volume: Volume) -> Result<(Claim, Pod)> {
        let tenant = self.cluster.tenant(namespace)?;
        let claim = tenant.claim(driver, volume)?;
        let pod = tenant.pod(&format!("{namespace}-0"), &[&claim.object])?;
        Ok((claim, pod))
    }

    /// The same with a sound volume.
    pub fn sound_workload(&self, namespace: &str, driver: &str) -> Result<(Claim, Pod)> {
        self.workload(namespace, driver, self.blank_volume(namespace)?)
    }

    /// A StorageClass that has its driver's name. That driver's controller is outside the cluster.
    pub fn add_class(&self, provisioner: &str, binding_mode: &str) -> Result<()> {
        CsiDriver::new(provisioner).declare(&self.cluster)?;
        self.cluster.api.create(&json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": provisioner},
            "provisioner": provisioner,
            "volumeBindingMode": binding_mode,
        }))?;
        Ok(())
    }

    pub fn status(&self) -> Result<Value> {
        let text = run(&mut self.mountscope.command(&["status", "--output", "json"]))?;
        Ok(serde_json::from_str(&text)?)
    }

    /// A command that finds no agent.
    pub fn away_from_the_node(&self, args: &[&str]) -> Command {
        let mut command = self.mountscope.unprivileged_command(args);
        command.args(["--api-socket", &self.cluster.lab.file("no-agent.sock")]);
        command
    }
}

pub fn format(volume: &Volume) -> Result<()> {
    run(Command::new("mkfs.ext4").args(["-q", volume.device()])).map(drop)
}
