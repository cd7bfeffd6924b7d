//! Has a recording's signals derived afresh from its text, so that today's signatures decide.

use mountscope_core::csi::Outcome;
use mountscope_core::evidence::{Signal, classify};
use mountscope_core::input::observation::{
    CallEnded, Logged, Observation, Signals, Stamped, StepEnded,
};
use mountscope_core::words::REDACTED;

pub fn derived_afresh(recording: &str) -> String {
    // Under `--evidence minimal`, signals are all that is kept of a text.
    if recording.lines().next().is_some_and(|header| header.contains(r#""minimal":true"#)) {
        return recording.to_owned();
    }
    crate::rewrite(recording, r#""signals":"#, |Stamped { what, .. }| match what {
        Observation::CallEnded(CallEnded {
            outcome: Outcome::Replied { message: text, .. },
            signals,
            ..
        })
        | Observation::KernelLine { text, signals }
        | Observation::Logged(Logged { text, signals, .. }) => reclassify(text, signals),
        // The engine classifies output that has no signals, as only it knows the program.
        Observation::StepPrinted { output, signals, .. }
        | Observation::StepEnded(StepEnded { output, signals, .. })
            if !is_withheld(output) =>
        {
            *signals = None
        }
        _ => {}
    })
}

fn reclassify(text: &str, signals: &mut Signals) {
    let mut fresh = classify(text);
    // These come from a helper's raw output and from a user's file, which no recording has.
    let is_from_elsewhere =
        |signal: &Signal| matches!(signal, Signal::Quotes(_) | Signal::Signature(_));
    fresh.extend(signals.take().into_iter().flatten().filter(is_from_elsewhere));
    *signals = Some(fresh);
}

/// Whether redaction took whole lines of a program's output, and with them the words.
fn is_withheld(output: &str) -> bool {
    output.is_empty() || output.lines().any(|line| line == REDACTED)
}
