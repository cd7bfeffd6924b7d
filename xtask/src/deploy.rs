//! The deploy tier, and `cargo xtask render`.

mod chart;
mod grafana;
mod helm;
mod rendered;
mod unit;

use std::env;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::setup::{self, announce};
use crate::{image, products, test};

const HELM: (&str, &str) = ("helm", "kubernetes-helm=4");

pub fn render(sh: &Shell) -> Result<()> {
    setup::programs(sh, &[HELM])?;
    // First the causes' lists, which are part of the chart.
    cmd!(sh, "cargo test -q --workspace --test generated").env("MOUNTSCOPE_RENDER", "1").run()?;
    cmd!(sh, "cargo test -q --workspace --test commands the_page_of_commands")
        .env("MOUNTSCOPE_RENDER", "1")
        .run()?;
    rendered::write(sh)
}

pub fn playground(sh: &Shell) -> Result<()> {
    setup::programs(sh, &[HELM])?;
    test::install_kubernetes(sh)?;
    let (agent, archive) =
        (products::installed_agent(sh)?, setup::target().join("image/playground.tar"));
    image::pack(sh, std::slice::from_ref(&agent), &archive)?;
    products::run_on_test_node(
        sh,
        &agent,
        "test-node",
        &["playground".as_ref(), archive.as_os_str()],
    )
}

pub fn test(sh: &Shell) -> Result<()> {
    setup::programs(sh, &[HELM, ("nomad", "nomad")])?;
    let promtool = setup::unpack(sh, "promtool", &["prometheus"])?.join("usr/bin");

    announce("The chart, and the files made from it");
    chart::check(sh)?;
    rendered::check(sh)?;
    grafana::check(sh)?;
    announce("The alert rules");
    test_rules(sh, &promtool.join("promtool"))?;
    let agent = products::installed_agent(sh)?;
    announce("The systemd unit");
    unit::verify(sh, &agent)?;
    crate::release::test(sh, &agent)?;
    announce("The image, on a real cluster and under a real Nomad");
    install_for_real(sh, &agent, &promtool)
}

fn test_rules(sh: &Shell, promtool: &Path) -> Result<()> {
    let scenarios = sh.read_dir("deploy/prometheus/tests")?;
    cmd!(sh, "{promtool} check rules deploy/prometheus/rules.yaml").quiet().run()?;
    Ok(cmd!(sh, "{promtool} test rules {scenarios...}").quiet().run()?)
}

fn install_for_real(sh: &Shell, agent: &Path, promtool: &Path) -> Result<()> {
    let archive = setup::target().join("image/tested.tar");
    image::pack(sh, &[agent.to_owned()], &archive)?;
    drop(setup::as_root(sh, &[])?);
    setup::packages(sh, products::NODE_PACKAGES)?;
    test::install_kubernetes(sh)?;
    // Unlike the other tiers' pods, the chart's have a network of their own.
    let debian = setup::unpack(sh, "debian", &["containernetworking-plugins", "docker.io"])?;
    // Debian's server cannot discover pods, and conda-forge's comes without promtool.
    let server = setup::tools().join("prometheus/bin");
    if !server.exists() {
        setup::conda(sh, "prometheus", &["prometheus"])?;
    }
    let alertmanager = setup::unpack(sh, "alertmanager", &["prometheus-alertmanager"])?;
    let folders =
        [server, promtool.to_owned(), alertmanager.join("usr/bin"), debian.join("usr/lib/cni")];
    let usual = setup::search_path();
    let mut path = OsString::from("PATH=");
    path.push(env::join_paths(folders.into_iter().chain(env::split_paths(&usual)))?);

    let tests = products::test_binary(sh, "deploy")?;
    let as_root = setup::as_root(
        sh,
        &[("MOUNTSCOPE_IMAGE", archive.as_os_str()), ("MOUNTSCOPE_BIN", agent.as_os_str())],
    )?;
    // Each test has a cluster of its own.
    let outcome = as_root.arg(path).arg(tests).args(["--test-threads", "2"]).run();
    ensure!(outcome.is_ok(), "some deploy tests failed");
    Ok(())
}
