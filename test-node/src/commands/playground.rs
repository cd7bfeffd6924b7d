//! A shell on a throw-away cluster, to try the chart and the commands by hand.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use test_node::agent::Mountscope;
use test_node::cluster::controller::{JOBS, OLD_PROVISIONER};
use test_node::cluster::{Cluster, Controller, CsiDriver, Object, SECOND_NODE, Sidecars, Tenant};
use test_node::lab::Lab;
use test_node::lab::image::IMAGE;
use test_node::node::SHARED;

const DRIVER: &str = "disk.example.org";

pub fn run(lab: &Lab, mountscope: &Mountscope, image: &Path) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    cluster.import_image(image)?;
    let _second = cluster.add_worker(&[image])?;
    cluster.add_sidecar_images()?;
    let (controller, _sidecars) =
        (Controller::deploy(&cluster, DRIVER, &JOBS, |_| {})?, Sidecars::start(&cluster));
    let driver =
        CsiDriver { namespace: "disk", ..CsiDriver::attaching(DRIVER) }.install(&cluster)?;
    CsiDriver { node: SECOND_NODE, ..driver }.run(&cluster)?;
    cluster.kubectl(&[
        "rollout",
        "status",
        "-n",
        &controller.namespace,
        "deployment/controller",
    ])?;
    cluster.tenant("play")?;
    let (name, sample) = (&controller.namespace, format!("{SHARED}/sample.json"));
    fs::write(&sample, format!("{:#}\n", sample_workload(name)))?;
    println!(
        "The cluster has two nodes, the namespace play, and the CSI driver {DRIVER}. Its controller is the\n\
         Deployment {name}/controller, which provisions, attaches, resizes and deletes for the class {name}.\n\
         This starts a claim and a pod:\n\n\
         \x20 kubectl apply -n play -f {sample}\n\n\
         To break the controller, scale it down, change its images or its ClusterRole {name}, or have its plugin fail:\n\n\
         \x20 kubectl annotate storageclass {name} example.org/fail-provision='the pool is full'\n\n\
         That fails all the driver's classes, and works for attach, detach, resize and delete too.\n\
         There is no registry and no way out. The images are localhost/mountscope,\n\
         {OLD_PROVISIONER}, and {IMAGE}\n\
         for your pods, which need hostNetwork. mountscope's chart is not installed. `exit` removes it all."
    );
    let programs = mountscope.path().parent().context("the agent is in no directory")?;
    let mut shell = cluster.client("bash")?;
    let script = r#"PATH=$0:$PATH PS1='playground\$ ' exec bash --norc"#;
    shell.args(["-c", script]).arg(programs).envs(env::var_os("TERM").map(|own| ("TERM", own)));
    shell.current_dir(env::current_dir()?).status()?;
    Ok(())
}

fn sample_workload(class: &str) -> Value {
    let object = |kind, name, spec| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let claim = Object::new("v1", "PersistentVolumeClaim", "play", "data");
    let wish = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": "32Mi"}}});
    let items = [
        object("PersistentVolumeClaim", "data", wish),
        object("Pod", "app", Tenant::pod_spec(&[&claim])),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}
