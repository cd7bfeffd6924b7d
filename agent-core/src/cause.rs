//! The causes' names, and what is said of one.

use strum::{Display, EnumString, VariantArray};

use crate::api;
use crate::remedy::Remedy;

macro_rules! names {
    ($($variant:ident = $name:literal,)*) => {
        /// `build.rs` gives it a variant for each file in the chapters of `causes/`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantArray)]
        pub enum Cause {
            $(#[strum(serialize = $name)] $variant,)*
        }
    };
}
include!(concat!(env!("OUT_DIR"), "/names.rs"));

/// An event's `kind`.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Failed,
    Stalled,
    Warning,
    Resolved,
    /// These are only in explanations and in the journal.
    Healthy,
    Unknown,
    Format,
    /// The state of a node, a driver or the like, before its incidents.
    Overview,
}

impl Kind {
    /// Whether an event of this kind is about an open incident.
    pub fn is_open(kind: &str) -> bool {
        matches!(kind.parse(), Ok(Self::Failed | Self::Stalled | Self::Warning))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Confidence {
    /// Loose words of the plugin's, or a step that may be another call's. Never an event's cause.
    Possible,
    /// The words of the kernel or of a known tool, or a step that only timing links to the call.
    Likely,
    /// The result of a step that is surely the call's, with a fact of the node that agrees; or the
    /// node's state, read after the reply.
    Confirmed,
}

/// What a rule has to say.
#[derive(Clone, Debug)]
pub struct Finding {
    /// It quotes no helper, and names nothing of another workload.
    pub for_tenant: String,
    pub for_operator: String,
    remedy: Remedy,
    pub confidence: Confidence,
    /// Where that is not the usual one for its subject.
    pub kind: Option<Kind>,
}

impl Finding {
    pub(crate) fn new(summary: impl Into<String>, remedy: impl Into<Remedy>) -> Self {
        let for_tenant = summary.into();
        Self {
            for_operator: for_tenant.clone(),
            for_tenant,
            remedy: remedy.into(),
            confidence: Confidence::Likely,
            kind: None,
        }
    }

    pub(crate) fn confirmed(summary: impl Into<String>, remedy: impl Into<Remedy>) -> Self {
        Self::new(summary, remedy).confirmed_if(true)
    }

    /// An event's `remedy` and `advice`.
    pub fn remedy(&self, names: &api::Volume) -> (Vec<api::RemedyStep>, String) {
        let is_confirmed = self.confidence == Confidence::Confirmed;
        (self.remedy.steps(is_confirmed, names), self.remedy.advice(is_confirmed))
    }

    pub fn of_kind(self, kind: Kind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    /// Adds a sentence for the operator at the end.
    pub fn detail(mut self, sentence: impl Into<Option<String>>) -> Self {
        let sentence = sentence.into().filter(|sentence| !sentence.is_empty());
        self.for_operator.extend(sentence.map(|sentence| format!(" {sentence}")));
        self
    }

    /// Adds a sentence for the operator at the start.
    pub fn lead(self, sentence: Option<String>) -> Self {
        let Some(sentence) = sentence else { return self };
        Self { for_operator: format!("{sentence} {}", self.for_operator), ..self }
    }

    pub fn confirmed_if(self, is_sure: bool) -> Self {
        Self { confidence: if is_sure { Confidence::Confirmed } else { self.confidence }, ..self }
    }

    pub fn only_possible_if(self, is_loose: bool) -> Self {
        Self { confidence: if is_loose { Confidence::Possible } else { self.confidence }, ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub cause: Cause,
    pub kind: Kind,
    pub finding: Finding,
    pub also_possible: Vec<Cause>,
}

impl Diagnosis {
    pub fn new(cause: Cause, kind: Kind, finding: Finding) -> Self {
        Self { cause, kind, finding, also_possible: Vec::new() }
    }
}
