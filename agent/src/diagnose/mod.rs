//! A rule for each cause. Within a list the first rule that fits wins, so specific causes come
//! before general ones. `docs/causes.md` has an entry for each.

mod case;
pub mod cluster;
mod device;
mod environment;
mod fallback;
mod filesystem;
mod hang;
mod network;
mod probe;
mod process;
mod result;
mod trail;
pub mod waiting;

pub use self::case::{Aftermath, Case, State};
pub use self::trail::{KernelLine, Step, Trail};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Failed,
    Stalled,
    Warning,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Stalled => "stalled",
            Self::Warning => "warning",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Finding {
    /// What a tenant may read: it quotes no helper, and names nothing of another workload.
    pub summary: String,
    /// The rest of the summary, for the operator.
    pub detail: String,
    pub advice: String,
    warning: bool,
}

impl Finding {
    fn new(summary: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { summary: summary.into(), advice: advice.into(), ..Self::default() }
    }

    fn detail(self, detail: impl Into<Option<String>>) -> Self {
        Self { detail: detail.into().unwrap_or_default(), ..self }
    }

    fn warning(self) -> Self {
        Self { warning: true, ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub cause: &'static str,
    pub kind: Kind,
    pub finding: Finding,
}

type Rule = (&'static str, fn(&Case) -> Option<Finding>);

const FAILED: &[&[Rule]] = &[
    process::RULES,
    device::RULES,
    environment::RULES,
    filesystem::RULES,
    network::RULES,
    fallback::RULES,
];
const HANGING: &[&[Rule]] = &[process::RULES, network::RULES, hang::RULES];
const SUCCEEDED: &[&[Rule]] = &[result::RULES];

pub fn causes() -> impl Iterator<Item = &'static str> {
    let all = [FAILED, HANGING, SUCCEEDED].into_iter().flatten().copied().flatten();
    all.chain([&probe::RISKY_FORMAT, &result::OWNERSHIP])
        .map(|(cause, _)| *cause)
        .chain(waiting::RULES.iter().map(|(cause, ..)| *cause))
        .chain([waiting::OUTLIVED])
        .chain(cluster::CAUSES)
}

fn apply((cause, rule): &Rule, kind: Kind, case: &Case) -> Option<Verdict> {
    rule(case).map(|finding| Verdict {
        cause,
        kind: if finding.warning { Kind::Warning } else { kind },
        finding,
    })
}

/// `None` when all is well.
pub fn diagnose(case: &Case) -> Option<Verdict> {
    let (rules, kind) = match case.state {
        State::Succeeded => (SUCCEEDED, Kind::Failed),
        State::Failed => (FAILED, Kind::Failed),
        // A plugin that tries again and again, or that failed after its caller had left.
        State::Unfinished => match case.fault().filter(|_| case.stuck_step().is_none()) {
            Some(fault) if case.abandoned.is_some_and(|at| fault.end() > Some(at)) => {
                (FAILED, Kind::Failed)
            }
            Some(fault) if case.trail.ends_with(fault) => (FAILED, Kind::Stalled),
            _ => (HANGING, Kind::Stalled),
        },
    };
    // A controller's devices and paths are another node's.
    let is_of_this_node = |(cause, _): &&Rule| {
        !case.operation.is_controllers()
            || !(cause.starts_with("device_") || *cause == "stale_mount")
    };
    rules.iter().copied().flatten().filter(is_of_this_node).find_map(|rule| apply(rule, kind, case))
}

/// Apart from the call's own verdict, because success does not undo it.
pub fn risky_format(case: &Case) -> Option<Verdict> {
    apply(&probe::RISKY_FORMAT, Kind::Warning, case)
}

pub fn slow_ownership_change(case: &Case) -> Option<Verdict> {
    apply(&result::OWNERSHIP, Kind::Stalled, case)
}
