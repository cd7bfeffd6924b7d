//! `mountscope status`.

use anyhow::Result;
use mountscope_core::api;

use super::flags::Ask;
use super::{client, print};
use crate::report::terminal::{BOLD, DOUBTFUL, Style};
use crate::report::text;
use crate::report::{Format, json};

pub async fn run(flags: Ask) -> Result<()> {
    let mut agent = client::connect(&flags.api.api_socket).await?;
    let status = client::answer(agent.get_status(api::GetStatusRequest {})).await?;
    Ok(print(&match flags.output.output {
        Format::Json => json::line(&status),
        Format::Text => render(&status, Style::of_stdout()),
    })?)
}

fn render(status: &api::Status, style: Style) -> String {
    let plain = anstyle::Style::new();
    let item = |text: String| style.paragraph("  - ", &text, plain);
    let who = |volume: &Option<api::Volume>| volume.as_ref().map(text::volume).unwrap_or_default();
    let incidents = status.incidents.iter().map(|event| {
        let title = style.paragraph(
            "  - ",
            &format!("{} {}: {}", event.kind, event.cause, who(&event.volume)),
            text::kind_look(&event.kind),
        );
        title + &style.paragraph("    ", &event.summary, plain)
    });
    let plugins = status.plugins.iter().map(|plugin| match plugin.pid {
        0 => item(format!("{}, not running, at {}", plugin.driver, plugin.socket)),
        pid => item(format!("{}, pid {pid}, at {}", plugin.driver, plugin.socket)),
    });
    let unregistered = status.registrations.iter().filter(|own| !own.registered);
    let plugins = plugins.chain(unregistered.map(|own| {
        style.paragraph("  - ", &format!("{} is not registered with kubelet", own.driver), DOUBTFUL)
    }));
    let volumes = status.volumes.iter().map(|volume| {
        let device = volume
            .volume
            .as_ref()
            .filter(|volume| !volume.device.is_empty())
            .map(|volume| format!(", on {}", volume.device));
        item(format!("{}: {}{}", volume.state, who(&volume.volume), device.unwrap_or_default()))
    });
    let calls = status.calls.iter().filter_map(|own| {
        own.call.as_ref().map(|call| {
            item(format!(
                "{} for {}: {}",
                call.method,
                text::duration(call.seconds),
                who(&own.volume)
            ))
        })
    });
    let sections: [(&str, String); 5] = [
        ("Open incidents", incidents.collect()),
        ("Calls in flight", calls.collect()),
        ("Plugins", plugins.collect()),
        ("Volumes", volumes.collect()),
        (
            "Blind spots",
            status.blind_spots.iter().map(|what| style.paragraph("  - ", what, DOUBTFUL)).collect(),
        ),
    ];
    let heading = style.paragraph(
        "",
        &format!("mountscope {} on {}, with {} hooks", status.version, status.node, status.hooks),
        plain,
    );
    let body = sections.map(|(title, items)| match items.is_empty() {
        true => format!("\n{}: none\n", style.paint(title, BOLD)),
        false => format!("\n{}\n{items}", style.paint(title, BOLD)),
    });
    heading + &body.concat()
}
