//! Why no PV is bound to a claim that no provisioner works for.

use super::view::{View, get};
use crate::input::cluster::{Details, Needs, Reason, Requirement, Table, Volume};
use crate::words::{format_size, listed, nearest};

const MAX_CLOSE: usize = 3;
const MAX_CLASSES: usize = 6;

/// A PV, and each way in which it does not fit, as a clause.
#[derive(Clone, Debug)]
pub struct Mismatch {
    pub pv: String,
    pub reasons: Vec<String>,
    pub is_released: bool,
    /// An earlier claim of the same name had it.
    pub was_its_own: bool,
}

#[derive(Clone, Debug)]
pub enum Lack {
    /// With the closest name that exists.
    Class(Option<String>),
    DefaultClass,
    Volume,
    /// The PV that the claim names.
    NamedVolume {
        is_missing: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Unbound {
    /// Without its namespace.
    pub claim: String,
    pub class: String,
    pub needs: Needs,
    pub lack: Lack,
    pub close: Vec<Mismatch>,
    /// Some of those that exist.
    pub classes: Vec<String>,
}

fn mismatch(pv: &str, volume: &Volume, claim: &str, class: &str, needs: &Needs) -> Mismatch {
    let (has, wants, mut reasons) = (&volume.shape, &needs.shape, Vec::new());
    let (is_released, is_its) = (volume.released.is_some(), volume.claim == claim);
    if volume.deletion.is_some() {
        reasons.push("is being deleted".to_owned());
    } else if is_released {
        reasons.push(format!("is Released, with the data of the deleted claim {}", volume.claim));
    } else if !volume.claim.is_empty() && !is_its {
        reasons.push(format!("is reserved for the claim {}", volume.claim));
    }
    match &*volume.class {
        same if same == class => {}
        "" => reasons.push("has no class".to_owned()),
        other => reasons.push(format!("has the class {other}")),
    }
    if has.bytes < wants.bytes {
        reasons.push(format!("has only {}", format_size(has.bytes)));
    }
    if !wants.access_modes.iter().all(|mode| has.access_modes.contains(mode)) {
        reasons.push(format!("offers only {}", listed(&has.access_modes)));
    }
    if has.is_block != wants.is_block {
        reasons.push(format!(
            "has the volumeMode {}",
            if has.is_block { "Block" } else { "Filesystem" }
        ));
    }
    // A selector does not apply to a PV that the claim names.
    for Requirement { label, values, is_negated } in
        needs.selector.iter().filter(|_| needs.pv.is_empty())
    {
        let is_met = volume
            .labels
            .get(label)
            .is_some_and(|value| values.is_empty() || values.contains(value));
        if is_met == *is_negated {
            reasons.push(format!("does not match the selector on the label {label}"));
        }
    }
    Mismatch {
        pv: pv.to_owned(),
        reasons,
        is_released,
        was_its_own: is_released && is_its && volume.deleter.is_empty(),
    }
}

impl View {
    /// `None` if a PV fits, or if that cannot be seen.
    pub(super) fn unbound(
        &self,
        claim: &str,
        class: &str,
        needs: &Needs,
        details: &Details,
    ) -> Option<Unbound> {
        let mut close = Vec::new();
        let mut has_pv_of_class = false;
        for (pv, volume) in
            self.volumes.iter().filter(|(pv, _)| needs.pv.is_empty() || needs.pv == ***pv)
        {
            let found = mismatch(pv, volume, claim, class, needs);
            has_pv_of_class |= volume.class == class;
            if found.reasons.is_empty() {
                return None;
            }
            if volume.class == class || found.reasons.len() == 1 || !needs.pv.is_empty() {
                close.push((
                    (!found.was_its_own, volume.class != class, found.reasons.len()),
                    found,
                ));
            }
        }
        close.sort_by_key(|(rank, _)| *rank);
        // A user who may not list classes has only the words of Kubernetes' own Events.
        let says = |reason, words: &str| {
            details
                .events
                .iter()
                .any(|event| event.reason == reason && event.message.contains(words))
        };
        let (lacks_class, lacks_default) = match self.is_whole(Table::Classes) {
            true => {
                (self.class(class).is_none(), !self.classes.values().any(|class| class.is_default))
            }
            false => (
                says(Reason::ProvisioningFailed, &format!("\"{class}\" not found")),
                says(Reason::FailedBinding, "no storage class is set"),
            ),
        };
        let names = || self.classes.keys().map(|name| &**name);
        let lack = if !needs.pv.is_empty() {
            let is_anothers = details
                .claim
                .as_ref()
                .is_some_and(|other| format!("{}/{}", other.namespace, other.name) != claim);
            if !details.is_pv_missing && !is_anothers && get(&self.volumes, &needs.pv).is_none() {
                return None;
            }
            Lack::NamedVolume { is_missing: details.is_pv_missing }
        } else if needs.wants_default && !has_pv_of_class {
            lacks_default.then_some(Lack::DefaultClass)?
        } else if !class.is_empty() && lacks_class && !has_pv_of_class {
            Lack::Class(nearest(class, names()))
        } else {
            let is_static = self.class(class).is_none_or(|class| class.provisioner.is_empty());
            let is_seen = self.is_whole(Table::Volumes)
                || says(Reason::FailedBinding, "no persistent volumes");
            (is_static && is_seen).then_some(Lack::Volume)?
        };
        Some(Unbound {
            claim: claim.split_once('/')?.1.to_owned(),
            class: class.to_owned(),
            needs: needs.clone(),
            lack,
            close: close.into_iter().take(MAX_CLOSE).map(|(_, found)| found).collect(),
            classes: names().take(MAX_CLASSES).map(str::to_owned).collect(),
        })
    }
}
