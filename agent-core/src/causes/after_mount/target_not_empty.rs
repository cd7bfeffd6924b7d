//! Nothing is mounted at the path any more, but files in the directory keep it from being removed. They were written to the node's
//! own disk, and may be the only copy.
//!
//! - **Confirm:** `findmnt PATH` prints nothing, and `ls -A PATH` lists them.
//! - **Fix:** Move them somewhere safe; the next attempt succeeds.

use crate::causes::prelude::*;
use crate::causes::shared::advice::move_files_away;
use crate::csi::OperationKind;
use crate::input::facts::Content;

pub const CAUSE: Definition = Definition {
    rules: &[rule(Test::Failed(target_not_empty))],
    yields_to: &[Cause::TargetBusy],
    can_be_taught: true,
    ..DEFAULT
};

fn target_not_empty(case: &Case) -> Option<Finding> {
    let is_bare = case.facts.for_caller.as_ref().map(Vec::is_empty);
    let said = case.said(Sign::NotEmpty);
    let has_files = case.facts.content == Some(Content::Present);
    let has_unmounted = case.steps.iter().any(|step| step.unmounts() && step.succeeded());
    let is_unexplained = case.fault.is_none_or(|fault| fault.is(Role::CleanUp))
        && case.error().signs().next().is_none();
    let is_shown = said.is_some()
        || (has_files && is_unexplained && case.operation.kind == OperationKind::Unpublish);
    if !case.operation.kind.unmounts() || is_bare == Some(false) || !is_shown {
        return None;
    }
    let finding = Finding::new(
        format!(
            "Nothing is mounted at {} any more, but files in that directory keep it from being removed.",
            case.path()
        ),
        move_files_away(case),
    );
    let is_loose = said.is_none() && !has_unmounted;
    Some(finding.confirmed_if(has_files && said.is_some()).detail(said).only_possible_if(is_loose))
}

#[cfg(feature = "scripted")]
pub mod example {
    use crate::scripted::prelude::*;

    pub fn play(node: &mut Node, hit: bool) -> Option<Cause> {
        node.bring_up().facts.content = Some(Content::Present);
        let error = format!(
            "remove {}: {}",
            target("v"),
            if hit { "directory not empty" } else { "permission denied" }
        );
        node.unpublish("v").unmount().reply(Code::INTERNAL, &error);
        Some(PluginError)
    }
}
