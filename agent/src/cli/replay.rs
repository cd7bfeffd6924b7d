//! `mountscope replay`.

use anyhow::{Context, Result};

use super::flags::Replay;
use super::{open_input, print};
use crate::report::recording;
use crate::report::text::Style;

pub fn run(flags: &Replay) -> Result<()> {
    let (format, style) = (flags.events.format(), Style::of_stdout());
    let mut printed = Ok(());
    let read = recording::replay(open_input(&flags.file)?, |event| {
        if printed.is_ok() {
            printed = print(&format.event(&event, style));
        }
    });
    printed?;
    read.with_context(|| flags.file.display().to_string())
}
