//! Steps and words for a claim that is still Pending.

use crate::causes::prelude::*;
use crate::cluster::{Mismatch, Unbound};

/// The copy must not become the default class as well.
pub fn copy_class() -> Remedy {
    remedy![
        inspect(
            "A StorageClass's provisioner and parameters cannot be edited, and other claims use it. \
             Go on only if one of them is wrong, and copy the class."
        )
        .run(sh!(
            r#"kubectl annotate --dry-run=client -o yaml storageclass "$(kubectl get pvc -n {} {} -o jsonpath='{{.spec.storageClassName}}')" storageclass.kubernetes.io/is-default-class- > class.yaml"#,
            NAMESPACE,
            CLAIM
        )),
        change("In class.yaml, give the copy a new name and the right value."),
        change("Create it.").run(sh!("kubectl create -f class.yaml")),
    ]
}

pub fn replace_claim(correction: &str) -> Irreversible {
    Irreversible {
        protect: change("A claim cannot be edited for this, so save it.").run(sh!(
            "kubectl get pvc -n {} {} -o yaml > claim.yaml",
            NAMESPACE,
            CLAIM
        )),
        prepare: change(format!("In claim.yaml, {correction}.")).into(),
        check: inspect("Go on only while the claim is still Pending, and so has no data.")
            .run(sh!("kubectl get pvc -n {} {}", NAMESPACE, CLAIM)),
        text: "Replace the claim.".into(),
        command: Some(sh!(
            "kubectl wait -n {} pvc {} --for=jsonpath='{{.status.phase}}'=Pending --timeout=0 && kubectl replace --force -f claim.yaml",
            NAMESPACE,
            CLAIM
        )),
        afterwards: Remedy::default(),
        otherwise: inspect(format!(
            "Only while the claim is still Pending, create it anew and {correction}."
        )),
    }
}

/// For a value in its class that is wrong.
pub fn correct_class() -> Remedy {
    remedy![copy_class(), replace_claim("set storageClassName to the new class")]
}

impl Unbound {
    /// It can name other tenants' claims.
    pub(crate) fn near_misses(&self) -> Option<String> {
        let describe = |it: &Mismatch| format!("The PV {} {}.", it.pv, listed(&it.reasons));
        Some(self.close.iter().map(describe).collect::<Vec<_>>().join(" "))
    }
}
