//! `mountscope drain-check`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use mountscope_core::api;
use mountscope_core::words::listed;

use super::flags::DrainCheck;
use super::{client, complain, print};
use crate::cluster::client::Kubernetes;
use crate::cluster::drain::FromAnywhere;
use crate::report::terminal::Style;
use crate::report::text;
use crate::report::{Format, json};

const VOLUMES_REMAIN: u8 = 1;
const CANNOT_TELL: u8 = 3;
const ASK_EVERY: Duration = Duration::from_secs(2);

async fn ask_agent(flags: &DrainCheck, driver: &str) -> Result<api::Drain> {
    let mut agent = client::connect(&flags.ask.api.api_socket).await?;
    client::answer(agent.check_drain(api::CheckDrainRequest { driver: driver.to_owned() })).await
}

async fn wait_for_drain(flags: &DrainCheck) -> Result<api::Drain> {
    let deadline = Instant::now() + flags.wait.unwrap_or_default();
    let driver = flags.driver.as_deref().unwrap_or_default();
    let mut remote = match &flags.node {
        Some(node) => {
            Some(FromAnywhere::new(Kubernetes::connect(&flags.access, None).await?, node.clone()))
        }
        None => None,
    };
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let drain = match &mut remote {
            Some(remote) => Ok(remote.check(driver, left.is_zero()).await),
            None => ask_agent(flags, driver).await,
        };
        if left.is_zero() || drain.as_ref().is_ok_and(|drain| *drain == api::Drain::default()) {
            return drain;
        }
        tokio::time::sleep(ASK_EVERY.min(left)).await;
    }
}

fn render(drain: &api::Drain, driver: Option<&str>, style: Style) -> String {
    let plain = anstyle::Style::new();
    let item = |remaining: &api::Remaining| {
        let states = [("attached", remaining.attached), ("staged", remaining.staged)]
            .into_iter()
            .filter(|(_, holds)| *holds);
        let volume = remaining.volume.as_ref().map(text::volume).unwrap_or_default();
        let users = [
            ("used by", &remaining.pods),
            ("used by DaemonSet pods, which a drain does not evict:", &remaining.daemon_set_pods),
        ];
        let users = users.into_iter().filter(|(_, pods)| !pods.is_empty()).map(|(lead, pods)| {
            style.paragraph("    ", &format!("{lead} {}", listed(pods)), plain)
        });
        style.paragraph(
            "  - ",
            &format!("{}: {volume}", listed(states.map(|(state, _)| state))),
            plain,
        ) + &users.collect::<String>()
    };
    match drain.remaining.len() {
        0 if drain.doubt.is_empty() => {
            let of =
                driver.map(|driver| format!(" of a driver named {driver}")).unwrap_or_default();
            format!("No attachable volume{of} is staged or attached on the node.\n")
        }
        0 => String::new(),
        _ => format!(
            "Deleting the node now would leave these behind:\n{}",
            drain.remaining.iter().map(item).collect::<String>()
        ),
    }
}

pub async fn run(flags: DrainCheck) -> Result<ExitCode> {
    let drain = wait_for_drain(&flags)
        .await
        .unwrap_or_else(|error| api::Drain { doubt: format!("{error:#}"), ..Default::default() });
    // The exit code is the answer, also when nobody reads the list.
    let _ = print(&match flags.ask.output.output {
        Format::Json => json::line(&drain),
        Format::Text => render(&drain, flags.driver.as_deref(), Style::of_stdout()),
    });
    if !drain.doubt.is_empty() {
        complain(&format!(
            "cannot tell what {}remains: {}",
            if drain.remaining.is_empty() { "" } else { "else " },
            drain.doubt
        ));
    }
    Ok(match (drain.remaining.is_empty(), drain.doubt.is_empty()) {
        (false, _) => VOLUMES_REMAIN.into(),
        (true, false) => CANNOT_TELL.into(),
        (true, true) => ExitCode::SUCCESS,
    })
}
