//! The reader lets no faulty remedy pass.

use std::process::Command;

use anyhow::Result;
use test_node::agent::{Event, RemedyStep};
use test_node::reader::Reader;

use super::drill::assert_shows;
use crate::harness::isolated;

#[test]
fn a_step_that_cannot_be_taken_as_printed_is_refused() {
    isolated(|node| {
        let follow = |effect: &str, command: &str| -> Result<()> {
            let (text, command, effect) = ("Do it.".into(), command.into(), effect.into());
            let event =
                Event { remedy: vec![RemedyStep { text, command, effect }], ..Event::default() };
            let reader = Reader::new(node, &event, &mut Command::new("sh"))?;
            reader.watching(|| Ok(std::fs::exists("/run/mark")?.to_string())).finish()
        };
        for (effect, command, complaint) in [
            ("reversible", "", "no action"),
            ("reversible", "false", "success is false"),
            ("reversible", "echo modprobe", "only for a guest"),
            ("reads", "no-such-program | cat", "cannot run"),
            ("reads", r#"echo "${DEVICE:?}""#, "cannot run"),
            ("reads", "touch /run/mark", "has changed"),
        ] {
            assert_shows(&format!("{:?}", follow(effect, command)), complaint);
        }
        follow("reversible", "rm /run/mark")
    });
}
