//! `--evidence minimal` changes no cause: the engine's scenarios and its corpus, with every
//! observation reduced first.

#[path = "../../agent-core/tests/scenarios/answers.rs"]
mod answers;
#[path = "../../agent-core/tests/scenarios/causes.rs"]
mod causes;
#[path = "../../agent-core/tests/scenarios/in_use.rs"]
mod in_use;
#[path = "../../agent-core/tests/scenarios/node.rs"]
mod node;
#[path = "../../agent-core/tests/scenarios/same_words.rs"]
mod same_words;
#[path = "../../agent-core/tests/corpus/table.rs"]
#[expect(dead_code, reason = "the corpus's own tests use the rest")]
mod table;

use std::collections::HashMap;

use mountscope::redact::Redactor;
use mountscope_core::evidence::classify_output;
use mountscope_core::input::observation::{Observation, Stamped, StepEnded};

const MINIMISE: Option<fn(&mut Observation)> = Some(minimise);

fn minimise(observation: &mut Observation) {
    Redactor::default().minimise(observation);
}

/// Classifies programs' output first, as capture does.
fn minimised(recording: &str) -> String {
    let mut actions = HashMap::new();
    let reduce = |line: &str| {
        let Ok(mut seen) = serde_json::from_str::<Stamped>(line) else {
            return line.replace(r#""minimal":false"#, r#""minimal":true"#);
        };
        match &mut seen.what {
            Observation::StepBegan(began) => drop(actions.insert(began.step, began.action.clone())),
            Observation::StepPrinted { step, output, signals }
            | Observation::StepEnded(StepEnded { step, output, signals, .. }) => {
                let classify =
                    || actions.get(step).map(|own| classify_output(own.name(), own.args(), output));
                *signals = signals.take().or_else(classify);
            }
            _ => {}
        }
        minimise(&mut seen.what);
        serde_json::to_string(&seen).unwrap()
    };
    recording.lines().map(reduce).collect::<Vec<_>>().join("\n")
}

/// Confidence may be lower, since the arguments that tie a step to its call are withheld.
#[test]
fn the_corpus_has_the_same_causes_and_ends() {
    let without_confidence = |incidents: &[String]| {
        incidents.iter().map(|life| life.replace(" confirmed", "").replace(" likely", "")).collect()
    };
    table::assert_rows(|row, recording| {
        let incidents = table::incidents(&minimised(recording), |_| {});
        (without_confidence(&row.incidents), without_confidence(&incidents))
    });
}
