//! `mountscope bundle`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use mountscope_core::words::listed;

use super::{complain, explain, flags, print, print_caveats};
use crate::bundle::Bundle;
use crate::report::{Format, json};

pub async fn run(flags: flags::Bundle) -> Result<ExitCode> {
    let (question, is_for_stdout) = (flags.subject.question(true)?, flags.to.as_os_str() == "-");
    ensure!(
        !is_for_stdout || !io::stdout().is_terminal(),
        "the archive is not text: redirect it, or give --to a file"
    );
    let (found, status) =
        explain::ask(&flags.subject, &flags.ask.api.api_socket, &question).await?;
    if found.events.is_empty() {
        return explain::refuse(&question, &found);
    }
    let kubernetes = flags.subject.installation.connect().await.map(|remote| remote.kubernetes);
    let mut bundle = Bundle::new(found, kubernetes).await?;
    if let Some(status) = status {
        bundle.note_version("agent", status.version);
        bundle.note_version("kernel", status.kernel);
    }
    let written = match is_for_stdout {
        true => bundle.write(io::stdout()),
        false => File::create(&flags.to).and_then(|file| bundle.write(file)),
    };
    written.with_context(|| format!("cannot write {}", flags.to.display()))?;
    complain(&format!("wrote {} with {}", flags.to.display(), listed(bundle.files.keys())));
    if flags.ask.output.output == Format::Json && !is_for_stdout {
        print(&json::line(
            &serde_json::json!({"file": flags.to.to_string_lossy(), "contents": Vec::from_iter(bundle.files.keys()), "caveats": bundle.gaps}),
        ))?;
    }
    print_caveats(&bundle.gaps);
    Ok(ExitCode::SUCCESS)
}
