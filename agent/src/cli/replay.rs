//! `mountscope replay`.

use std::fmt;
use std::io::{self, Write};

use anyhow::{Context, Result};
use mountscope_core::replay;
use tracing::field::Field;
use tracing_subscriber::Layer;
use tracing_subscriber::prelude::*;

use super::flags::Replay;
use super::{open_input, print};
use crate::report::Format;
use crate::report::terminal::{Style, printable};

/// Prints the engine's decisions, where they do not get in the way of a program that reads events.
struct Why(Format);

impl<S: tracing::Subscriber> Layer<S> for Why {
    fn on_event(&self, event: &tracing::Event<'_>, _: tracing_subscriber::layer::Context<'_, S>) {
        event.record(&mut |_: &Field, message: &dyn fmt::Debug| {
            let line = format!("why: {}\n", printable(&format!("{message:?}")));
            // If the reader has gone, printing the next event says so.
            let _ = match self.0 {
                Format::Text => print(&line),
                Format::Json => io::stderr().write_all(line.as_bytes()),
            };
        });
    }
}

pub fn run(flags: &Replay) -> Result<()> {
    let (format, style) = (flags.events.format(), Style::of_stdout());
    if flags.why {
        tracing_subscriber::registry().with(Why(format)).init();
    }
    let mut printed = Ok(());
    let read = replay::replay(open_input(&flags.file)?, |event| {
        if printed.is_ok() {
            printed = print(&format.event(&event, style));
        }
    });
    printed?;
    read.with_context(|| flags.file.display().to_string())
}
