//! The order that follows from each cause's `yields_to` and `outranks`.

use std::sync::LazyLock;

use strum::VariantArray;

use super::about;
use crate::cause::Cause;

static ORDER: LazyLock<Vec<Cause>> = LazyLock::new(|| in_order(Cause::VARIANTS, yields));

/// Of two causes with equally good evidence, the one with the lower rank wins.
pub fn rank(cause: Cause) -> usize {
    ORDER.iter().position(|other| *other == cause).unwrap_or(usize::MAX)
}

fn yields(cause: Cause, rival: Cause) -> bool {
    about(cause).yields_to.contains(&rival)
        || about(rival).outranks.contains(&cause)
        || (about(cause).is_fallback && !about(rival).is_fallback)
}

/// Puts each item after all that it yields to. It leaves out those in a circle, and after one.
fn in_order<T: Copy>(items: &[T], yields: impl Fn(T, T) -> bool) -> Vec<T> {
    let (mut left, mut order) = (items.to_vec(), Vec::new());
    while let Some(next) =
        left.iter().position(|&item| !left.iter().any(|&rival| yields(item, rival)))
    {
        order.push(left.remove(next));
    }
    order
}

#[cfg(test)]
mod tests {
    use std::mem::discriminant;

    use super::*;
    use crate::causes::definition::{Rule, Test};
    use crate::causes::evaluate::rules;

    #[test]
    fn an_item_follows_those_that_it_yields_to_unless_they_form_a_circle() {
        let by =
            |pairs: &[(u8, u8)]| in_order(&[1, 2, 3], |item, rival| pairs.contains(&(item, rival)));
        assert_eq!(by(&[(1, 2), (2, 3)]), [3, 2, 1]);
        assert_eq!(by(&[(1, 2), (2, 1)]), [3]);
    }

    #[test]
    fn no_causes_yield_to_each_other_in_a_circle() {
        let unranked =
            Vec::from_iter(Cause::VARIANTS.iter().filter(|cause| !ORDER.contains(cause)));
        assert!(unranked.is_empty(), "in a circle, or after one: {unranked:?}");
    }

    /// They would all be dropped, and nothing would be reported.
    #[test]
    fn no_rules_set_each_other_aside_in_a_circle() {
        let can_meet = |test: Test, other: Test| {
            let is_for_trouble = |test| {
                use Test::*;
                matches!(test, Failed(_) | Hanging(_) | FailedOrHanging(_) | FailedOrPolling(_))
            };
            discriminant(&test) == discriminant(&other)
                || (is_for_trouble(test) && is_for_trouble(other))
        };
        let gives_way = |(cause, rule): (Cause, &Rule), (rival, rivals_rule): (Cause, &Rule)| {
            let is_named = rule.ruled_out_by.contains(&rival)
                || rule.doubted_by.contains(&rival)
                || rivals_rule.rules_out.contains(&cause);
            is_named && can_meet(rule.test, rivals_rule.test)
        };
        let all = Vec::from_iter(rules());
        assert_eq!(in_order(&all, gives_way).len(), all.len());
    }
}
