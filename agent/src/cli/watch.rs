//! `mountscope watch`.

use anyhow::{Result, bail};
use mountscope_core::api;

use super::flags::Ask;
use super::{client, print};
use crate::report::terminal::{BAD, Style};
use crate::report::text;
use crate::report::{Format, json};

pub async fn run(flags: Ask) -> Result<()> {
    let mut agent = client::connect(&flags.api.api_socket).await?;
    let mut activity = client::answer(agent.watch(api::WatchRequest {})).await?;
    let style = Style::of_stdout();
    while let Ok(Some(next)) = activity.message().await {
        print(&match flags.output.output {
            Format::Json => json::line(&next),
            Format::Text => render(&next, style),
        })?;
    }
    bail!("the agent has stopped")
}

fn render(activity: &api::Activity, style: Style) -> String {
    let plain = anstyle::Style::new();
    let time = format!(
        "{:12} ",
        crate::report::terminal::printable(activity.time.get(11..23).unwrap_or_default())
    );
    let volume = activity
        .volume
        .as_ref()
        .map(|volume| if volume.id.is_empty() { &volume.driver } else { &volume.id });
    let who = volume.map(|name| format!("[{name}] ")).unwrap_or_default();
    let (line, look) = match activity {
        api::Activity { event: Some(event), .. } => {
            return format!("\n{}\n", text::event(event, style));
        }
        api::Activity { call: Some(call), .. } if call.seconds.is_none() => {
            (format!("{} began", call.method), plain)
        }
        api::Activity { call: Some(call), .. } => {
            let line = format!(
                "{} → {} in {} {}",
                call.method,
                call.code,
                text::duration(call.seconds),
                call.message
            );
            (line, if call.code == "OK" { plain } else { BAD })
        }
        api::Activity { step: Some(step), .. } => {
            let (what, result) = crate::report::timeline::step(step);
            let look = if result.is_some() { BAD } else { plain };
            (
                format!(
                    "{what} → {} in {}",
                    result.as_deref().unwrap_or("ok"),
                    text::duration(step.seconds)
                ),
                look,
            )
        }
        api::Activity { missed, .. } => {
            (format!("{missed} lines were missed, as this reader fell behind"), BAD)
        }
    };
    style.paragraph(&time, &format!("{who}{line}"), look)
}
