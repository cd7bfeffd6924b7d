//! How a driver is installed, with no workload waiting. Its findings name no node, so that nodes can share one.

use crate::input::cluster::Container;
use crate::input::survey::{Need, PluginView};

pub struct Standing<'a> {
    pub driver: &'a str,
    pub state: State<'a>,
}

pub enum State<'a> {
    /// A node that takes pods lacks the driver. With its plugin's pod there, and the container that does not run.
    Unserved(Option<(&'a str, Option<&'a Container>)>),
    /// `is_seen`: an agent has looked, and it is not only what the manifest says.
    Plugin {
        view: &'a PluginView,
        is_seen: bool,
    },
    /// `asker` is who needs it, as a clause: "the class fast needs".
    Lacks {
        need: &'a Need,
        asker: &'a str,
        is_sure: bool,
    },
    ClaimsEveryDisk,
    /// These PVs have one handle.
    Twins(&'a [String]),
    /// No node matches the selector that these PVs have.
    Stranded {
        pvs: &'a [String],
        selector: &'a str,
    },
}

impl Standing<'_> {
    /// The need that `pick` takes, with who needs it and whether that is sure.
    pub(crate) fn lacks(&self, pick: fn(&Need) -> Option<&String>) -> Option<(&str, &str, bool)> {
        let State::Lacks { need, asker, is_sure } = &self.state else { return None };
        Some((pick(need)?, asker, *is_sure))
    }
}
