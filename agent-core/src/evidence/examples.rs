//! Holds the built-in signatures to the lines in `examples.txt`, which their sources print.

use std::ops::Range;

use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{self, Ast};

use super::signatures::{BUILT_IN, Entry};
use super::{Sign, Signal, classify};

/// An expression that matches nothing.
const NEVER: &str = r"\b\B";
/// The index of each of an entry's expressions.
const PATTERN: usize = 0;
const WITH: usize = 1;
const UNLESS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Claim {
    Gives(Sign),
    Lacks(Sign),
    GivesNone,
}

struct Example {
    claim: Claim,
    line: String,
    subject: Option<&'static str>,
}

fn examples() -> Vec<Example> {
    let sign = |name: &str| serde_json::from_value(name.into()).expect(name);
    let (mut claim, mut has_source, mut examples) = (Claim::GivesNone, false, Vec::new());
    for row in include_str!("examples.txt").lines() {
        match row.split_once(' ').unwrap_or((row, "")) {
            ("#", _) | ("", "") => {}
            ("=", name) => (claim, has_source) = (Claim::Gives(sign(name)), false),
            ("!", "any") => (claim, has_source) = (Claim::GivesNone, false),
            ("!", name) => (claim, has_source) = (Claim::Lacks(sign(name)), false),
            ("@", _) => has_source = true,
            _ => {
                assert!(has_source, "no source is named for {row:?}");
                let subject = row.split(['«', '»']).nth(1);
                examples.push(Example { claim, line: row.replace(['«', '»'], ""), subject });
            }
        }
    }
    examples
}

/// Where each branch of each `|` in an expression is, and in how many others it is nested.
#[derive(Default)]
struct Branches {
    depth: usize,
    found: Vec<(Range<usize>, usize)>,
}

impl ast::Visitor for Branches {
    type Output = Vec<(Range<usize>, usize)>;
    type Err = ();

    fn finish(self) -> Result<Self::Output, ()> {
        Ok(self.found)
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), ()> {
        match node {
            Ast::Group(_) => self.depth += 1,
            Ast::Alternation(alternation) => {
                let spans = alternation.asts.iter().map(Ast::span);
                self.found.extend(spans.map(|at| (at.start.offset..at.end.offset, self.depth)));
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_post(&mut self, node: &Ast) -> Result<(), ()> {
        self.depth -= usize::from(matches!(node, Ast::Group(_)));
        Ok(())
    }
}

/// The whole expression comes first, so that one without a `|` is tested too.
fn alternatives(expression: &str) -> Vec<(Range<usize>, usize)> {
    let tree = Parser::new().parse(expression).unwrap();
    let whole = Branches { depth: 0, found: vec![(0..expression.len(), 0)] };
    ast::visit(&tree, whole).unwrap()
}

/// `None` if the entry does not match the line, and otherwise the line's subject.
fn reading<'a>(entry: &Entry<Sign>, line: &'a str) -> Option<Option<&'a str>> {
    entry.is_match(line).then(|| entry.subject(line))
}

/// The alternatives of one of each entry's expressions that could go without an example noticing.
fn unneeded(expression: usize, claim: fn(Sign) -> Claim, max_depth: usize) -> Vec<String> {
    let examples = examples();
    let mut unneeded = Vec::new();
    for entry in BUILT_IN.entries() {
        let Some(text) = entry.patterns()[expression] else { continue };
        // An expression that entries share needs its examples only once.
        let sharers =
            || BUILT_IN.entries().iter().filter(|other| other.patterns().contains(&Some(text)));
        for (range, _) in alternatives(text).into_iter().filter(|(_, depth)| *depth <= max_depth) {
            let without = format!("{}{NEVER}{}", &text[..range.start], &text[range.end..]);
            let is_needed = sharers().any(|sharer| {
                let mutant = sharer.replacing(text, &without);
                let mut relevant = examples.iter().filter(|it| it.claim == claim(sharer.meaning));
                relevant.any(|it| reading(sharer, &it.line) != reading(&mutant, &it.line))
            });
            if !is_needed {
                unneeded.push(format!(
                    "{}: {} at byte {}",
                    entry.meaning,
                    &text[range.clone()],
                    range.start
                ));
            }
        }
    }
    unneeded
}

#[test]
fn each_alternative_has_an_example_that_needs_it() {
    let unneeded = [PATTERN, WITH].map(|which| unneeded(which, Claim::Gives, usize::MAX)).concat();
    assert!(unneeded.is_empty(), "no example needs:\n{}", unneeded.join("\n"));
}

/// Within an exception, further words only make the agent say less.
#[test]
fn each_exception_has_a_near_miss_that_needs_it() {
    let unneeded = unneeded(UNLESS, Claim::Lacks, 0);
    assert!(unneeded.is_empty(), "no near miss needs:\n{}", unneeded.join("\n"));
}

#[test]
fn each_example_gives_its_sign_and_subject_and_no_near_miss_does() {
    let mut wrong = Vec::new();
    for Example { claim, line, subject } in examples() {
        let signals = classify(&line);
        let is_right = match claim {
            Claim::Gives(sign) => {
                let entries = BUILT_IN.matches(&line).filter(|entry| entry.meaning == sign);
                let found = entries.filter_map(|entry| entry.subject(&line)).next();
                signals.contains(&Signal::Phrase(sign)) && found == subject
            }
            Claim::Lacks(sign) => !signals.contains(&Signal::Phrase(sign)),
            Claim::GivesNone => !signals.iter().any(|signal| matches!(signal, Signal::Phrase(_))),
        };
        if !is_right {
            wrong.push(format!("{line}\n    gives {signals:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
