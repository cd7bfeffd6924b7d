//! What mountscope costs a Kubernetes cluster. Requests are counted in the API server's audit log.

use std::collections::BTreeMap;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use test_node::agent::{Mountscope, SharedAgent};
use test_node::cluster::{
    Api, Claim, Cluster, Component, CsiDriver, NODE, Request, Rights, Tenant,
};
use test_node::cost::{self, Memory};
use test_node::kubelet::Volume;
use test_node::lab::{Lab, eventually};
use test_node::plugin::Lookup;

const ACCOUNT: &str = "agent";
const STARTED_PODS: usize = 20;
/// How many a full node has, mounted or stuck.
const VOLUMES: usize = 250;
const VOLUMES_A_POD: usize = 5;
const LARGE: usize = 10_000;
const WRITERS: usize = 20;
/// For requests that follow a change with some delay.
const SETTLING: Duration = Duration::from_secs(10);
const MINUTE: Duration = Duration::from_secs(60);

pub fn run(lab: &Lab, mountscope: &Mountscope, idle_minutes: u32) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    let driver = CsiDriver::attaching("disk.example.org").install(&cluster)?;
    let kubeconfig = cluster.account(ACCOUNT, Some(Rights::Agent))?;
    let flags = ["--kubernetes", "on", "--kubeconfig", &kubeconfig, "--node-name", NODE];
    let agent = SharedAgent::default();
    let ((), requests) =
        requests_during(&cluster, || agent.replace(|| mountscope.start_with_only(&flags)))?;
    println!("agent, at its start: {}", tally(&requests));

    let (_disks, requests) = requests_during(&cluster, || start_pods(&cluster, &driver))?;
    let each = requests.len() as f64 / STARTED_PODS as f64;
    println!("agent, per start of a pod with one attached volume: {each:.1} requests");
    println!("  for {STARTED_PODS} pods: {}", tally(&requests));

    fill_node(&cluster)?;
    agent.await_metric("volumes", &[("state", "published")], |count| count == VOLUMES as f64)?;
    sleep(SETTLING);
    let (pid, idle) = (agent.pid()?, MINUTE * idle_minutes - SETTLING);
    let (millicores, requests) = requests_during(&cluster, || cost::millicores_during(pid, idle))?;
    let Memory { now, peak, .. } = Memory::of(pid)?;
    println!("agent, with {VOLUMES} idle volumes: {millicores:.1} millicores");
    println!("  {now:.1} MiB with its BPF maps, and at most {peak:.1} MiB so far");
    let hourly = requests.len() as f64 * 60.0 / f64::from(idle_minutes);
    println!("agent, per idle hour: {hourly:.0} requests");
    println!("  scaled up from {idle_minutes} minutes: {}", tally(&requests));

    measure_stuck_volumes(&cluster, &agent)?;
    agent.stop()?;
    measure_memory(&cluster, mountscope)
}

fn requests_during<T>(
    cluster: &Cluster,
    job: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<Request>)> {
    let before = cluster.requests_of(ACCOUNT)?.len();
    let outcome = job()?;
    sleep(SETTLING);
    Ok((outcome, cluster.requests_of(ACCOUNT)?.split_off(before)))
}

/// Most of each job is waiting for the cluster.
pub fn side_by_side<T: Send>(
    count: usize,
    job: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let share = |first| (first..count).step_by(WRITERS).map(&job).collect::<Vec<_>>();
    thread::scope(|scope| {
        let writers: Vec<_> = (0..WRITERS).map(|first| scope.spawn(move || share(first))).collect();
        writers.into_iter().flat_map(|writer| writer.join().expect("jobs do not panic")).collect()
    })
}

pub fn tally(requests: &[Request]) -> String {
    let mut counts = BTreeMap::<_, u32>::new();
    for Request { verb, resource, .. } in requests {
        *counts.entry((verb, resource)).or_default() += 1;
    }
    let parts = counts.iter().map(|((verb, resource), count)| format!("{count} {verb} {resource}"));
    format!("{} requests [{}]", requests.len(), parts.collect::<Vec<_>>().join(", "))
}

fn start_pods(cluster: &Cluster, driver: &CsiDriver) -> Result<Vec<Claim>> {
    let tenant = cluster.tenant("healthy")?;
    let start = |index| {
        let name = format!("app-{index}");
        let volume = Volume::new(&name)?.on(cluster.lab.node.image(16)?.attach()?, Lookup::Path)?;
        let claim = tenant.claim(&driver.name, volume)?;
        let pod = tenant.pod(&name, &[&claim.object])?;
        cluster.attachment(&claim, NODE).grant()?;
        cluster.await_running(&pod)?;
        Ok(claim)
    };
    side_by_side(STARTED_PODS, start)
}

/// With volumes that need no device, up to [`VOLUMES`].
fn fill_node(cluster: &Cluster) -> Result<()> {
    let driver = CsiDriver::new("memory.example.org").install(cluster)?;
    let tenant = cluster.tenant("full")?;
    let claim = |name: String| {
        let volume = Volume::new(&name)?.in_memory();
        Ok(tenant.claim(&driver.name, volume)?.object)
    };
    let start = |pod| {
        let claims = (0..VOLUMES_A_POD).map(|index| claim(format!("full-{pod}-{index}")));
        let claims = claims.collect::<Result<Vec<_>>>()?;
        let claims: Vec<_> = claims.iter().collect();
        cluster.await_running(&tenant.pod(&format!("full-{pod}"), &claims)?)
    };
    side_by_side((VOLUMES - STARTED_PODS) / VOLUMES_A_POD, start).map(drop)
}

fn measure_stuck_volumes(cluster: &Cluster, agent: &SharedAgent) -> Result<()> {
    let driver = CsiDriver::new("absent.example.org");
    driver.declare(cluster)?;
    let tenant = cluster.tenant("stuck")?;
    let claim =
        |index| Ok(tenant.claim(&driver.name, Volume::new(&format!("stuck-{index}"))?)?.object);
    let claims = side_by_side(VOLUMES, claim)?;
    let mut seen = cluster.requests_of(ACCOUNT)?.len();
    for (index, claims) in claims.chunks(VOLUMES_A_POD).enumerate() {
        tenant.pod(&format!("stuck-{index}"), &claims.iter().collect::<Vec<_>>())?;
    }
    println!(
        "agent, with {VOLUMES} more volumes, of {} pods, stuck at once:",
        VOLUMES / VOLUMES_A_POD
    );
    for minute in 1..=3 {
        sleep(MINUTE);
        let requests = cluster.requests_of(ACCOUNT)?.split_off(seen);
        seen += requests.len();
        let writes = requests.iter().filter(|request| request.is_write()).count();
        let open = agent.metrics()?.sum("incidents_open", &[]);
        println!(
            "  minute {minute}: {open} incidents open, {writes} writes among {}",
            tally(&requests)
        );
    }
    println!("  {:.1} MiB with its BPF maps", Memory::of(agent.pid()?)?.now);
    Ok(())
}

fn measure_memory(cluster: &Cluster, mountscope: &Mountscope) -> Result<()> {
    let (tenant, last_tenant) = (cluster.tenant("large")?, cluster.tenant("zz-last")?);
    // They would only undo the objects, which have no volumes behind them.
    for component in [Component::ControllerManager, Component::Scheduler, Component::Kubelet] {
        cluster.kill(component);
    }
    side_by_side(LARGE, |index| add_attached_claim(&cluster.api, &tenant, index))?;
    // These sort last, so once they are reported everything before them has been read.
    let annotations = json!({"volume.kubernetes.io/storage-provisioner": "absent.example.org"});
    let last = json!({"metadata": {"annotations": annotations}, "spec": claim_spec("")});
    last_tenant.create("v1", "PersistentVolumeClaim", "last", last)?;
    cluster.api.create(&attachment("csi-z", "pv-last", "no-such-node"))?;

    let kubeconfig = cluster.account("checks", Some(Rights::ClusterChecks))?;
    let mut checks =
        mountscope.spawn_cluster_checks(&["--kubeconfig", &kubeconfig, "--stall-after", "1s"])?;
    checks.await_ready_in_large_cluster()?;
    eventually::holds("the last claim and attachment to be reported", || {
        let events = checks.events()?;
        let reported = |name: &str| events.iter().any(|event| event.line.contains(name));
        Ok(reported("zz-last") && reported("pv-last"))
    })?;
    sleep(SETTLING);
    let Memory { now, peak, .. } = Memory::of(checks.process.pid())?;
    println!("cluster, with {LARGE} claims and attachments: {now:.1} MiB, {peak:.1} at its peak");
    Ok(())
}

fn add_attached_claim(api: &Api, tenant: &Tenant, index: usize) -> Result<()> {
    // Names as long as real ones, since they are most of what must be kept.
    let (pv, name) = (format!("pvc-{index:036}"), format!("csi-{index:064}"));
    let spec = json!({"spec": claim_spec(&pv)});
    let claim =
        tenant.create("v1", "PersistentVolumeClaim", &format!("data-database-{index}"), spec)?;
    api.patch_status(&claim, &json!({"phase": "Bound"}))?;
    api.patch_status(&api.create(&attachment(&name, &pv, NODE))?, &json!({"attached": true}))
}

pub fn claim_spec(pv: &str) -> serde_json::Value {
    json!({
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "storageClassName": "standard",
        "volumeName": pv,
    })
}

fn attachment(name: &str, pv: &str, node: &str) -> serde_json::Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": {"name": name, "finalizers": ["external-attacher/disk-example-org"]},
        "spec": {"attacher": "disk.example.org", "nodeName": node, "source": {"persistentVolumeName": pv}},
    })
}
