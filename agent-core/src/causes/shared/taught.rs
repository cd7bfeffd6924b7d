//! A user's signature has matched what the plugin or a helper said.

use crate::causes::prelude::*;
use crate::evidence::{Signal, telling_line};

pub fn finding(case: &Case) -> Option<(Cause, Finding)> {
    let is_over = case.mount.is_some();
    let printed = case.complaints().filter(|_| !is_over).map(|step| (step.name(), &step.output));
    let logged = case.last_logged().map(|line| ("The plugin's log", line));
    let mut speakers = printed.chain([("The plugin", case.error())]).chain(logged);
    speakers.find_map(|(speaker, evidence)| {
        let found = evidence.signals.iter().find_map(|signal| match signal {
            Signal::Signature(signature) if ["", case.operation.driver()].contains(&&*signature.driver) => {
                Some(signature)
            }
            _ => None,
        })?;
        let cause = found.cause.parse().ok().filter(|cause: &Cause| about(*cause).can_be_taught)?;
        let advice = match &*found.advice {
            "" => {
                format!("Read the error message, and see {cause} on the Causes page of mountscope's manual.")
            }
            advice => advice.to_owned(),
        };
        let summary = format!(
            "{} failed with a message that matches a custom signature for {cause}.",
            case.method()
        );
        let line = telling_line(&evidence.text).map(|line| quote(&format!("{speaker} said"), line));
        Some((cause, Finding::new(summary, change(advice)).detail(line)))
    })
}
