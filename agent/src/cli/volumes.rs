//! `mountscope volumes`.

use std::io::{BufWriter, Write, stdout};

use anyhow::{Context, Result};
use mountscope_core::api;
use mountscope_core::cause::Kind;
use mountscope_core::words::format_size;

use super::flags::{Order, Volumes};
use super::progress::with_progress;
use super::{Source, print_caveats};
use crate::remote::Wanted;
use crate::report::table::Table;
use crate::report::terminal::Style;
use crate::report::{Format, json, text};

const COLUMNS: [&str; 8] =
    ["NAMESPACE", "CLAIM", "NODE", "DRIVER", "VERDICT", "USED", "START", "MOSTLY"];

fn cells(row: &api::VolumeStatus) -> [String; 8] {
    let names = row.volume.clone().unwrap_or_default();
    let name = [names.pvc, names.nomad_volume, names.pv, names.id]
        .into_iter()
        .find(|name| !name.is_empty());
    let used = (row.total_bytes > 0)
        .then(|| format!("{:.0}% of {}", share(row) * 100.0, format_size(row.total_bytes)));
    let longest = row.start.iter().max_by(|a, b| a.seconds().total_cmp(&b.seconds()));
    let verdict = if row.cause.is_empty() { &row.verdict } else { &row.cause };
    [
        names.namespace,
        name.unwrap_or_default(),
        row.node.clone(),
        names.driver,
        verdict.clone(),
        used.unwrap_or_default(),
        text::duration(row.start_seconds),
        longest.map(|step| step.text.clone()).unwrap_or_default(),
    ]
}

fn share(row: &api::VolumeStatus) -> f64 {
    row.used_bytes as f64 / row.total_bytes.max(1) as f64
}

/// The least comes first.
fn rank(row: &api::VolumeStatus, order: Order) -> (f64, Box<str>) {
    let [namespace, name, node, driver, ..] = cells(row);
    let (figure, first) = match order {
        Order::Claim => (0.0, ""),
        Order::Node => (0.0, &*node),
        Order::Driver => (0.0, &*driver),
        Order::Verdict => (
            f64::from(
                u8::from(!Kind::is_open(&row.verdict))
                    + u8::from(row.verdict == Kind::Healthy.to_string()),
            ),
            "",
        ),
        Order::Used => (-share(row), ""),
        Order::Start => (-row.start_seconds(), ""),
    };
    (figure, format!("{first} {namespace} {name}").into())
}

pub async fn run(flags: Volumes) -> Result<()> {
    let (filter, format) = (flags.selection.filter(), flags.ask.output.output);
    // A line of text is far smaller than its row.
    let mut lines = Vec::new();
    let mut take = |mut row: api::VolumeStatus, is_fresh: bool| {
        if !is_fresh {
            (row.verdict, row.cause) = (Kind::Unknown.to_string(), String::new());
        }
        if filter.allows(row.volume.as_ref(), &row.node) {
            let line =
                if format == Format::Json { json::line(&row) } else { Table::pack(&cells(&row)) };
            lines.push((rank(&row, flags.sort_by), line.into_boxed_str()));
        }
    };
    let caveats = match Source::find(&flags.installation, &flags.ask).await? {
        Source::Cluster(remote) => {
            let index = with_progress(
                remote.whole_index(Wanted { volume: Some(&mut take), ..Wanted::default() }),
            )
            .await?;
            let home = remote.home().await?;
            let index = index.with_context(|| format!("you may not list ConfigMaps in the namespace {home}, which have the agents' volumes: `mountscope explain pvc/NAME` needs no such right"))?;
            let unknown =
                if lines.is_empty() { remote.unknown_names(&filter).await? } else { Vec::new() };
            [unknown, index.caveats(), index.gaps].concat()
        }
        Source::Node(status, caveat) => {
            status.volumes.into_iter().for_each(|row| take(row, true));
            vec![caveat]
        }
    };
    lines.sort_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
    let (mut out, rows) = (BufWriter::new(stdout()), lines.iter().map(|(_, line)| &**line));
    match format {
        Format::Json => rows.into_iter().try_for_each(|line| out.write_all(line.as_bytes()))?,
        Format::Text if lines.is_empty() => writeln!(out, "No agent reports such a volume.")?,
        Format::Text => {
            let table =
                Table::fitting(&COLUMNS, rows.clone(), &["MOSTLY", "DRIVER"], Style::of_stdout());
            std::iter::once(table.head())
                .chain(rows.map(|row| table.line(row)))
                .try_for_each(|line| out.write_all(line.as_bytes()))?;
        }
    }
    out.flush()?;
    print_caveats(&caveats);
    Ok(())
}
