//! How the index of incidents holds up: in a burst on one node, and in a cluster of full size.

use std::io::{Read, Write};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use test_node::agent::{Mountscope, SharedAgent};
use test_node::cluster::{Cluster, Component, CsiDriver, HOME, NODE, Object, Rights, Tenant};
use test_node::cost::Memory;
use test_node::kubelet::Volume;
use test_node::lab::http::text;
use test_node::lab::{Lab, eventually};
use test_node::plugin::{Prelude, Source};

use super::api_load::{claim_spec, side_by_side, tally};

const BURST: usize = 100;
const FULL_SIZE: usize = 5000;
const LAPTOP: &str = "laptop";
const LINES: &str = "incidents.jsonl.gz";
const LONGEST_WAIT: Duration = Duration::from_mins(20);

struct Bench<'a> {
    cluster: Cluster,
    mountscope: &'a Mountscope,
    kubeconfig: String,
}

pub fn run(lab: &Lab, mountscope: &Mountscope) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    let (agent, for_agent) =
        (SharedAgent::default(), cluster.account("agent", Some(Rights::Agent))?);
    let flags = ["--kubernetes", "on", "--kubeconfig", &for_agent, "--node-name", NODE];
    agent.replace(|| mountscope.start_with_only(&flags))?;
    let bench =
        Bench { kubeconfig: cluster.account(LAPTOP, Some(Rights::ReadOnly))?, cluster, mountscope };
    bench.burst(&agent)?;
    bench.many_nodes(&agent)?;
    bench.many_claims()
}

impl Bench<'_> {
    /// Under GNU time, whose last line on stderr is the peak of memory.
    fn laptop(&self, args: &[&str]) -> Result<(String, String)> {
        let mut command = Command::new("time");
        command.args(["-f", "%M"]).arg(self.mountscope.path()).args(args);
        command.args(["-o", "json", "--api-socket", "/none", "--kubeconfig", &self.kubeconfig]);
        let output = command.output().context("cannot run GNU time")?;
        ensure!(output.status.success(), "{output:?}");
        Ok((String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?))
    }

    fn listed(&self, namespace: &str) -> Result<usize> {
        Ok(self.laptop(&["incidents", "-n", namespace])?.0.lines().count())
    }

    fn measure(&self, args: &[&str]) -> Result<()> {
        let (before, began) = (self.cluster.requests_of(LAPTOP)?.len(), Instant::now());
        let (stdout, stderr) = self.laptop(args)?;
        let (took, lines) = (began.elapsed(), stdout.lines().count());
        let peak: f64 = stderr.lines().last().context("no peak")?.parse()?;
        let requests = self.cluster.requests_of(LAPTOP)?.split_off(before);
        println!("  {}: {lines} lines in {took:.1?}, {:.1} MiB", args.join(" "), peak / 1024.0);
        println!("    {}", tally(&requests));
        Ok(())
    }

    fn burst(&self, agent: &SharedAgent) -> Result<()> {
        let cluster = &self.cluster;
        let driver = CsiDriver::new("burst.example.org").install(cluster)?;
        let (tenant, go) = (cluster.tenant("burst")?, format!("{}/go", test_node::node::SHARED));
        let steps = [
            Prelude::AwaitPath { path: go.clone().into(), timeout: None },
            Prelude::Fail("no".into()),
        ];
        let mut volume = Volume::new("burst")?.in_memory();
        volume.quirks.prelude = Some(Prelude::Sequence(steps.into()));
        volume.quirks.source = Source::Named("none".into());
        volume.quirks.write_to(&mut volume.volume_context)?;
        let source = json!({"driver": driver.name, "fsType": "tmpfs", "volumeAttributes": volume.volume_context});
        let spec = Tenant::inline_pod_spec(&source, 1);
        side_by_side(BURST, |index| tenant.pod_from(&format!("app-{index}"), spec.clone()))?;
        agent.await_metric("csi_calls_in_flight", &[], |calls| calls == BURST as f64)?;

        let (before, began) = (cluster.requests_of("agent")?.len(), Instant::now());
        std::fs::write(go, "")?;
        eventually::holds("all to be listed as failed", || {
            let listed = self.laptop(&["incidents", "-n", "burst"])?.0;
            Ok(listed.matches(r#""kind":"failed""#).count() == BURST)
        })?;
        println!(
            "{BURST} pods that fail at once on one node: all listed after {:.1?}",
            began.elapsed()
        );
        sleep(Duration::from_mins(1).saturating_sub(began.elapsed()));
        let mut writes = cluster.requests_of("agent")?.split_off(before);
        writes.retain(|request| request.is_write());
        println!("  the agent's writes in that minute: {}", tally(&writes));
        Ok(())
    }

    /// Each node gets a copy of the real agent's snapshot, with one of its incidents under new names.
    fn many_nodes(&self, agent: &SharedAgent) -> Result<()> {
        let (cluster, api) = (&self.cluster, &self.cluster.api);
        // They would only undo the objects, which have no machines behind them.
        for component in [Component::ControllerManager, Component::Scheduler, Component::Kubelet] {
            cluster.kill(component);
        }
        agent.stop()?;
        let name = |node: &str| format!("mountscope-snapshot-node-{node}");
        let object = Object::new("v1", "ConfigMap", HOME, &name(NODE));
        let real = api.get(&object)?.context("no snapshot")?;
        let mut lines = String::new();
        let packed = BASE64_STANDARD.decode(text(&real["binaryData"][LINES]))?;
        GzDecoder::new(&*packed).read_to_string(&mut lines)?;
        let line: Value = serde_json::from_str(lines.lines().next().context("no incident")?)?;
        let real_node = api.get(&Object::new("v1", "Node", "", NODE))?.context("no node")?;
        side_by_side(FULL_SIZE, |index| {
            let (node, mut line) = (format!("node-{index}"), line.clone());
            (line["node"], line["incident"]) =
                (node.clone().into(), format!("{index:016x}").into());
            (line["volume"]["pod"], line["volume"]["pod_uid"]) =
                (json!(format!("copy-{index}")), json!(format!("{index:036}")));
            let mut packer = GzEncoder::new(Vec::new(), Compression::default());
            writeln!(packer, "{line}")?;
            // No agent keeps these fresh.
            let head = json!({"format": 1, "node": node, "written": "2999-01-01T00:00:00Z"});
            api.create(&json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"namespace": HOME, "name": name(&node), "labels": real["metadata"]["labels"]},
                "data": {"snapshot.json": head.to_string()},
                "binaryData": {LINES: BASE64_STANDARD.encode(packer.finish()?)},
            }))?;
            let metadata = json!({"name": node, "labels": real_node["metadata"]["labels"], "annotations": real_node["metadata"]["annotations"]});
            api.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": real_node["status"]}))
        })?;
        println!("{FULL_SIZE} more nodes, each with one open incident:");
        self.measure(&["incidents"])?;
        self.measure(&["explain", "burst/app-0"])
    }

    fn many_claims(&self) -> Result<()> {
        let cluster = &self.cluster;
        let annotations = json!({"volume.kubernetes.io/storage-provisioner": "absent.example.org"});
        side_by_side(FULL_SIZE, |index| {
            let metadata = json!({"namespace": "default", "name": format!("data-{index}"), "annotations": annotations});
            cluster.api.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim_spec("")}))
        })?;
        let kubeconfig = cluster.account("checks", Some(Rights::ClusterChecks))?;
        let began = Instant::now();
        let checks = self.mountscope.start_cluster_checks(&[
            "--kubeconfig",
            &kubeconfig,
            "--stall-after",
            "1s",
        ])?;
        while self.listed("default")? < FULL_SIZE {
            ensure!(began.elapsed() < LONGEST_WAIT, "the claims were not all listed");
            sleep(Duration::from_secs(10));
        }
        let writes =
            cluster.requests_of("checks")?.iter().filter(|it| it.resource == "configmaps").count();
        println!(
            "and {FULL_SIZE} pending claims, which `cluster` took {:.0?} to examine:",
            began.elapsed()
        );
        println!(
            "  {writes} writes of its snapshot, {:.1} MiB at its peak",
            Memory::of(checks.process.pid())?.peak
        );
        self.measure(&["incidents"])?;
        self.measure(&["explain", "burst/app-0"])
    }
}
