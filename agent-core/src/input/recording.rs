//! Recordings: the engine's observations as JSON lines. `docs/events.md` has the format.

use serde::{Deserialize, Serialize};

use super::observation::Settings;

pub const FORMAT: u32 = 1;
/// How each run's first line starts.
pub const MAGIC: &[u8] = br#"{"mountscope_recording":"#;

#[derive(Serialize, Deserialize)]
pub struct Header {
    mountscope_recording: u32,
    #[serde(default)]
    written_by: String,
    pub settings: Settings,
}

impl Header {
    pub fn new(version: &str, settings: Settings) -> Self {
        Self { mountscope_recording: FORMAT, written_by: version.to_owned(), settings }
    }
}
