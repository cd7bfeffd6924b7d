//! `mountscope explain`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mountscope_core::api;
use mountscope_core::cause::Kind;
use mountscope_core::incidents::search::{self, Search};
use mountscope_core::remote::{Question, context};
use tokio::time::Instant;

use super::flags::{Explain, Subject};
use super::progress::with_progress;
use super::{CANNOT_TELL, client, complain, open_input, print, print_caveats};
use crate::clock::unix_now;
use crate::cluster::client::NoKubeconfig;
use crate::event_log::{self, Fault, Found};
use crate::report::Format;
use crate::report::terminal::{Style, printable};
use crate::report::text;

const ASK_EVERY: Duration = Duration::from_secs(2);

/// As an exit code. A call that succeeded long ago is no verdict on now.
fn verdict(api::Explanation { events, .. }: &api::Explanation) -> u8 {
    let is_healthy = |event: &api::Event| {
        event.kind == Kind::Healthy.to_string() && ["use", ""].contains(&&*event.operation)
    };
    match events.iter().any(|event| Kind::is_open(&event.kind)) {
        true => 1,
        false
            if events.iter().any(is_healthy)
                && events.iter().all(|event| event.kind != Kind::Unknown.to_string()) =>
        {
            0
        }
        false => CANNOT_TELL,
    }
}

async fn find(flags: &Explain, question: &Question) -> Result<api::Explanation> {
    if let Some(file) = &flags.from {
        return read(file, question);
    }
    let deadline = Instant::now() + flags.wait.unwrap_or_default();
    loop {
        let answer = ask(&flags.subject, &flags.ask.api.api_socket, question).await;
        if Instant::now() >= deadline
            || answer.as_ref().is_ok_and(|(found, _)| verdict(found) == 0 || found.ambiguous)
        {
            let (mut found, _) = answer?;
            found.events.iter_mut().for_each(|event| context::bring_up_to_date(event, unix_now()));
            return Ok(found);
        }
        tokio::time::sleep_until(deadline.min(Instant::now() + ASK_EVERY)).await;
    }
}

pub async fn run(flags: Explain) -> Result<ExitCode> {
    let (question, has_exit_code) =
        (flags.subject.question(false)?, flags.exit_code || flags.wait.is_some());
    let mut found = match with_progress(find(&flags, &question)).await {
        Err(error) if has_exit_code => {
            complain(&format!("{error:#}"));
            return Ok(CANNOT_TELL.into());
        }
        found => found?,
    };
    if found.events.is_empty() {
        return refuse(&question, &found)
            .map(|code| if has_exit_code { CANNOT_TELL.into() } else { code });
    }
    context::arrange(&mut found.events);
    let (events, style) = (&found.events, Style::of_stdout());
    let shown: Vec<String> = match flags.ask.output.output {
        Format::Text if !flags.timeline => text::in_brief(events, style),
        format => events.iter().map(|event| format.event(event, style)).collect(),
    };
    let text = shown.concat();
    print(if flags.ask.output.output == Format::Text {
        text.strip_suffix('\n').unwrap_or(&text)
    } else {
        &text
    })?;
    print_caveats(&found.caveats);
    Ok(if has_exit_code { verdict(&found).into() } else { ExitCode::SUCCESS })
}

/// For a name that has no events.
pub fn refuse(question: &Question, found: &api::Explanation) -> Result<ExitCode> {
    let name = &question.name.typed;
    let namespace =
        question.name.namespace.as_ref().filter(|own| !name.contains(&format!("{own}/")));
    let mut scope = namespace.map(|own| format!(" in the namespace {own}")).unwrap_or_default();
    if !question.since.is_empty() {
        scope += " in that time";
    }
    complain(&match found {
        api::Explanation { ambiguous: true, .. } => format!("{name:?} is ambiguous; it could be:"),
        _ if found.candidates.is_empty() => format!("nothing is known of {name:?}{scope}"),
        _ => format!("nothing is known of {name:?}{scope}; known names include:"),
    });
    for candidate in &found.candidates {
        writeln!(std::io::stderr(), "  {}", printable(candidate))?;
    }
    print_caveats(&found.caveats);
    Ok(ExitCode::FAILURE)
}

/// `None` if this is not the node that was asked for.
async fn ask_here(
    mut agent: client::Agent,
    question: &Question,
) -> Result<Option<(api::Explanation, Option<api::Status>)>> {
    let mut status = None;
    if question.node.is_some() || question.for_bundle {
        status = Some(client::answer(agent.get_status(api::GetStatusRequest {})).await?);
    }
    if question
        .node
        .as_ref()
        .zip(status.as_ref())
        .is_some_and(|(node, here)| !node.eq_ignore_ascii_case(&here.node))
    {
        return Ok(None);
    }
    let mut found = api::Explanation::default();
    for name in question.name.spellings() {
        let request = api::ExplainRequest {
            name,
            since: question.since.clone(),
            for_bundle: question.for_bundle,
        };
        found = client::answer(agent.explain(request)).await?;
        found.events.retain(|event| question.name.allows(event));
        question.name.drop_namesakes(&mut found.events);
        if !found.events.is_empty() || found.ambiguous {
            break;
        }
    }
    Ok(Some((found, status)))
}

/// This node's agent if there is one, and else Kubernetes. The status is that of an agent here.
pub async fn ask(
    flags: &Subject,
    socket: &Path,
    question: &Question,
) -> Result<(api::Explanation, Option<api::Status>)> {
    let access = &flags.installation.access;
    let mut no_agent = None;
    let needs_kubernetes =
        question.name.resource.is_some_and(|resource| !resource.is_known_on_node());
    if access.context.is_none() {
        match client::connect(socket).await {
            Ok(agent) => match ask_here(agent, question).await? {
                Some((found, _))
                    if found.events.is_empty()
                        && !found.ambiguous
                        && (access.is_given() || needs_kubernetes) => {}
                Some(answer) => return Ok(answer),
                None => no_agent = Some("this is another node".to_owned()),
            },
            Err(error) => no_agent = Some(error.to_string()),
        }
    }
    let has_kubeconfig = access.is_given() || std::env::var_os("KUBECONFIG").is_some();
    match (flags.installation.connect().await, no_agent.filter(|_| !has_kubeconfig), &question.node)
    {
        (Ok(remote), ..) => Ok((remote.explain(question, flags.save_view.as_deref()).await?, None)),
        (Err(error), ..) if !error.is::<NoKubeconfig>() => Err(error),
        (Err(_), Some(_), Some(node)) => {
            bail!("found no kubeconfig: give --kubeconfig, or run this command as root on {node}")
        }
        (Err(_), Some(no_agent), None) => {
            bail!("{no_agent}; or give --kubeconfig, or --from with its events")
        }
        (Err(error), None, _) => Err(error),
    }
}

fn read(file: &Path, question: &Question) -> Result<api::Explanation> {
    let (mut search, name) = (Search::new(question.name.spellings()), file.display());
    let take = |found| match found {
        Found::Event(event)
            if question.node.as_ref().is_none_or(|node| node.eq_ignore_ascii_case(&event.node)) =>
        {
            search.add(&event)
        }
        _ => {}
    };
    let tally = match event_log::scan(open_input(file)?, take) {
        Err(Fault::Recording) => bail!(
            "{name} is a recording; use: mountscope replay {name} --output json | mountscope explain NAME --from - (if it is a bundle, unpack it and give its events.jsonl)"
        ),
        scanned => scanned.with_context(|| format!("cannot read {name}"))?,
    };
    if tally.damaged > 0 {
        complain(&format!(
            "{name}: skipped {} cut-off or damaged event lines, the first being line {}",
            tally.damaged, tally.first_damaged_line
        ));
    }
    if let Some(error) = &tally.cut_short {
        complain(&format!("{name}: could be read only up to line {}: {error}", tally.lines));
    }
    if tally.events == 0 {
        bail!(
            "{name} has no events among its {} lines: it should contain what `mountscope run --output json` prints",
            tally.lines
        );
    }
    let mut found = question.select(&search.events());
    found.events.retain(|event| search::is_within(event, &question.since));
    // A log ends somewhere, and what was well then may not be now.
    let past: Vec<_> = found
        .events
        .extract_if(.., |event| event.incident.is_empty() && event.kind == "healthy")
        .collect();
    search::add_past(&mut found.events, past);
    if search.has_overflowed {
        found.caveats.push(
            "The file has too many matching incidents, so the oldest are left out.".to_owned(),
        );
    }
    Ok(found)
}
