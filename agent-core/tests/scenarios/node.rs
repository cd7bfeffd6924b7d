//! The scripted node, with the evidence that the including test asks for.

use mountscope_core::api::Event;
pub use mountscope_core::scripted::*;

use crate::MINIMISE;

pub trait New {
    fn new() -> Self;
}

impl New for Node {
    fn new() -> Self {
        Self::with_evidence(MINIMISE)
    }
}

/// The summary quotes these words, unless the evidence is minimal: then it must not.
#[track_caller]
pub fn assert_quotes(event: &Event, words: &str) {
    assert_eq!(event.summary.contains(words), MINIMISE.is_none(), "{}", event.summary);
}
