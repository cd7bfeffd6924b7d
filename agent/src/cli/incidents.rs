//! `mountscope incidents`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use mountscope_core::api;
use mountscope_core::cause::Kind;
use mountscope_core::remote::context::{bring_up_to_date, endangers_data};
use mountscope_core::words::counted;

use super::flags::Incidents;
use super::progress::with_progress;
use super::{CANNOT_TELL, Source, complain, print, print_caveats};
use crate::clock::unix_now;
use crate::event_log::event_time;
use crate::remote::{Line, Listing};
use crate::report::table::Table;
use crate::report::terminal::{BAD, BOLD, PLAIN, Style};
use crate::report::{Format, json};

const WATCH_EVERY: Duration = Duration::from_secs(3);
const COLUMNS: [&str; 7] = ["NAMESPACE", "NAME", "NODE", "KIND", "CAUSE", "AGE", "INCIDENT"];
const OPTIONAL: [&str; 2] = ["INCIDENT", "CAUSE"];
/// By which `--watch` sets its columns.
const MAX_ROWS: usize = 1000;
/// Of one block, which has one for each driver.
const MAX_REACHES: usize = 3;

/// As kubectl shows an age.
fn age(since: &str) -> String {
    let seconds = humantime::parse_rfc3339(since)
        .ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or_default()
        .as_secs();
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

fn row(event: &api::Event) -> String {
    let names = event.volume.clone().unwrap_or_default();
    let choices = [
        ("pod/", &names.pod),
        ("pvc/", &names.pvc),
        ("", &names.nomad_volume),
        ("pv/", &names.pv),
        ("", &names.id),
    ];
    let name = choices
        .into_iter()
        .find(|(_, name)| !name.is_empty())
        .map(|(kind, name)| format!("{kind}{name}"));
    let cells = [
        &names.namespace,
        &name.unwrap_or(names.driver),
        &event.node,
        &event.kind,
        &event.cause,
        &age(&event.since),
        &event.incident,
    ];
    Table::pack(&cells)
}

/// One for each cause: data at risk first, then failures, and of those the largest.
fn blocks(events: &[api::Event], style: Style) -> String {
    let mut by_cause: BTreeMap<_, Vec<&api::Event>> = BTreeMap::new();
    events.iter().for_each(|event| {
        by_cause.entry((!Kind::is_open(&event.kind), &event.cause)).or_default().push(event)
    });
    let mut blocks =
        Vec::from_iter(by_cause.into_iter().map(|((has_ended, _), block)| (has_ended, block)));
    blocks.sort_by_key(|(has_ended, block)| {
        (
            *has_ended,
            !endangers_data(block[0]),
            block[0].kind == Kind::Warning.to_string(),
            std::cmp::Reverse(block.len()),
        )
    });
    let rows = Vec::from_iter(events.iter().map(row));
    let table = Table::fitting(&COLUMNS, rows.iter().map(String::as_str), &OPTIONAL, style);
    let mut text = table.head();
    for (has_ended, block) in blocks {
        let (note, look) = match endangers_data(block[0]) {
            _ if has_ended => (", ended", PLAIN),
            true => (", DATA AT RISK", BAD.bold()),
            false => ("", BOLD),
        };
        text += &format!(
            "\n{}",
            style.paragraph(
                "",
                &format!("{}: {}{note}", block[0].cause, counted(block.len(), "incident")),
                look
            )
        );
        let reaches = block.iter().map(|event| &event.reach).filter(|reach| !reach.is_empty());
        text.extend(reaches.take(MAX_REACHES).map(|reach| style.paragraph("", reach, PLAIN)));
        text.extend(block.into_iter().map(|event| table.line(&row(event))));
    }
    text
}

async fn find(flags: &Incidents, since: Option<&str>) -> Result<Listing> {
    let filter = flags.selection.filter();
    let line = |event| Line { event, reporter: String::new() };
    let mut listing = match Source::find(&flags.installation, &flags.ask).await? {
        Source::Cluster(remote) => {
            let mut listing = remote.incidents(&filter).await?;
            if listing.lines.is_empty() {
                listing.caveats.extend(remote.unknown_names(&filter).await?);
            }
            if let Some(since) = since {
                let ended = remote.ended_incidents(&filter, since).await?;
                listing.lines.extend(ended.events.into_iter().map(line));
                listing.caveats.extend(ended.caveats);
            }
            listing
        }
        Source::Node(status, caveat) => {
            let mut events = status.incidents;
            events.retain(|event| filter.allows(event.volume.as_ref(), &event.node));
            events.sort_by(|a, b| a.since.cmp(&b.since));
            let past = since.map(|_| "--since needs Kubernetes. Here, `mountscope explain NAME --since` reads the journal.".to_owned());
            Listing {
                lines: events.into_iter().map(line).collect(),
                caveats: [caveat].into_iter().chain(past).collect(),
                reporting: None,
            }
        }
    };
    listing.lines.iter_mut().for_each(|line| bring_up_to_date(&mut line.event, unix_now()));
    Ok(listing)
}

fn show(flags: &Incidents, Listing { lines, caveats, .. }: &Listing) -> Result<()> {
    let events = Vec::from_iter(lines.iter().map(|line| line.event.clone()));
    let within = flags.selection.in_words();
    print(&match flags.ask.output.output {
        Format::Json => events.iter().map(json::line).collect(),
        Format::Text if !events.is_empty() => blocks(&events, Style::of_stdout()),
        Format::Text if caveats.is_empty() => {
            format!("No open incident has been reported{within}.\n")
        }
        Format::Text => format!("No incident was found{within}, but some may be missing.\n"),
    })?;
    print_caveats(caveats);
    Ok(())
}

/// Updates `known`. An incident whose reporter has fallen silent has not ended.
fn changes(known: &mut BTreeMap<String, Line>, listing: Listing) -> Vec<api::Event> {
    let open = BTreeSet::from_iter(listing.lines.iter().map(|line| line.event.incident.clone()));
    let has_ended = |id: &String, line: &mut Line| {
        !open.contains(id)
            && listing.reporting.as_ref().is_none_or(|all| all.contains(&line.reporter))
    };
    let end = |(_, Line { event, .. })| api::Event {
        time: event_time(Timestamp::now()),
        kind: Kind::Resolved.to_string(),
        summary: "It is no longer open.".to_owned(),
        reach: String::new(),
        ..event
    };
    let mut events = Vec::from_iter(known.extract_if(.., has_ended).map(end));
    for line in listing.lines {
        let event = line.event.clone();
        let before = known.insert(event.incident.clone(), line);
        events.extend(
            before
                .is_none_or(|before| {
                    (&before.event.kind, &before.event.cause) != (&event.kind, &event.cause)
                })
                .then_some(event),
        );
    }
    events
}

async fn watch(flags: &Incidents, mut first: Listing) -> Result<ExitCode> {
    let (mut known, mut said) = (BTreeMap::new(), first.caveats.clone());
    first.lines.retain(|line| Kind::is_open(&line.event.kind));
    let mut rows = VecDeque::from_iter(changes(&mut known, first).iter().map(row));
    loop {
        tokio::time::sleep(WATCH_EVERY).await;
        let listing = match find(flags, None).await {
            Ok(listing) => listing,
            Err(error) => {
                let message = vec![format!("{error:#}; trying again")];
                if std::mem::replace(&mut said, message) != said {
                    complain(&said[0]);
                }
                continue;
            }
        };
        // Some have an age in them, which is no news.
        if std::mem::replace(&mut said, listing.caveats.clone()).len() < said.len() {
            print_caveats(&said);
        }
        let events = changes(&mut known, listing);
        rows.drain(..rows.len().saturating_sub(MAX_ROWS));
        rows.extend(events.iter().map(row));
        let table = Table::fitting(
            &COLUMNS,
            rows.iter().map(String::as_str),
            &OPTIONAL,
            Style::of_stdout(),
        );
        for event in events {
            print(&match flags.ask.output.output {
                Format::Json => json::line(&event),
                Format::Text => table.line(&row(&event)),
            })?;
        }
    }
}

pub async fn run(flags: Incidents) -> Result<ExitCode> {
    let listing = match with_progress(find(&flags, flags.since.as_deref())).await {
        Err(error) if flags.exit_code => {
            complain(&format!("{error:#}"));
            return Ok(CANNOT_TELL.into());
        }
        listing => listing?,
    };
    show(&flags, &listing)?;
    match listing.lines.iter().any(|line| Kind::is_open(&line.event.kind)) {
        _ if flags.watch => watch(&flags, listing).await,
        true if flags.exit_code => Ok(ExitCode::FAILURE),
        false if flags.exit_code && !listing.caveats.is_empty() => Ok(CANNOT_TELL.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(incident: &str, cause: &str) -> api::Event {
        api::Event {
            incident: incident.into(),
            kind: "failed".into(),
            cause: cause.into(),
            ..api::Event::default()
        }
    }

    #[test]
    fn data_at_risk_comes_first_and_each_cause_is_one_block() {
        let events = [
            event("a", "bad_mount_option"),
            event("b", "mount_not_propagated"),
            event("c", "bad_mount_option"),
        ];
        let text = blocks(&events, Style::default());
        let titles = Vec::from_iter(text.lines().filter(|line| line.contains(": ")));
        assert_eq!(
            titles,
            ["mount_not_propagated: 1 incident, DATA AT RISK", "bad_mount_option: 2 incidents"]
        );
    }

    #[test]
    fn a_watched_incident_ends_only_while_its_reporter_reports() {
        let mut known = BTreeMap::new();
        let mut step = |cause: Option<&str>, reporter: &str| {
            let lines = Vec::from_iter(
                cause.map(|cause| Line { event: event("a", cause), reporter: "n".into() }),
            );
            let listing = Listing {
                lines,
                caveats: Vec::new(),
                reporting: Some([reporter.to_owned()].into()),
            };
            Vec::from_iter(changes(&mut known, listing).into_iter().map(|event| event.kind))
                .concat()
        };
        let said = [
            step(Some("x"), "n"),
            step(Some("x"), "n"),
            step(Some("y"), "n"),
            step(None, "other"),
            step(None, "n"),
        ];
        assert_eq!(said, ["failed", "", "failed", "", "resolved"]);
    }
}
