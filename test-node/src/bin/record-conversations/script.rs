//! What the peers say to each other.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tonic::Code;

use crate::requests::{Message, PASSWORD, Volume, capabilities, probe};

/// A call and its answer. Messages are in hex.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Call {
    pub method: String,
    pub request: String,
    pub reply: String,
    pub code: i32,
    pub error: String,
    pub trailers: Vec<(String, String)>,
}

impl Call {
    pub fn new(method: &str, request: Message) -> Self {
        let method = format!("/csi.v1.{method}");
        Self { method, request: hex::encode(request), ..Self::default() }
    }

    pub fn replying(self, reply: Message) -> Self {
        Self { reply: hex::encode(reply), ..self }
    }

    fn failing(self, code: Code, error: &str) -> Self {
        Self { code: code as i32, error: error.into(), ..self }
    }

    /// A trailer that could pass for a status.
    fn with_attempts(mut self, count: u8) -> Self {
        self.trailers.push(("x-attempts".into(), count.to_string()));
        self
    }

    /// A trailer that could pass for an error's text.
    fn with_token(mut self, serial: u8) -> Self {
        self.trailers.push(("x-session".into(), format!("session PLANTED{serial}")));
        self
    }
}

pub fn read(file: &Path) -> Result<Vec<Vec<Call>>> {
    Ok(serde_json::from_slice(&fs::read(file)?)?)
}

/// The calls of a batch are made at once. Nomad's come last, as what they teach about the
/// connection would otherwise flatter the results for kubelet's.
pub fn batches() -> Vec<Vec<Call>> {
    let of_kubelet = rounds([1, 2, 3].map(Volume::of_kubelet), Volume::stats, false);
    let of_nomad = rounds([4, 5, 6].map(Volume::of_nomad), Volume::stats_with_staging_path, true);
    [of_kubelet, of_nomad].concat()
}

fn rounds([a, b, c]: [Volume; 3], stats: fn(&Volume) -> Call, is_second: bool) -> Vec<Vec<Call>> {
    let n = if is_second { 6 } else { 1 };
    let unformatted = || a.stage().failing(Code::Internal, "could not format the disk…");
    let busy = |call: Call| call.failing(Code::Internal, "target is busy");
    let refused = format!("login with {PASSWORD} was refused");
    let one_by_one = |calls: Vec<Call>| calls.into_iter().map(|call| vec![call]).collect();
    let parts: [Vec<Vec<Call>>; 5] = [
        one_by_one(vec![
            probe(),
            capabilities("Controller/ControllerGetCapabilities"),
            a.create(),
            a.validate(),
            a.attach(),
            capabilities("Node/NodeGetCapabilities"),
            unformatted(),
            unformatted(),
            a.stage().with_token(n),
            a.publish(),
            stats(&a),
            a.expand(),
            a.snapshot("nightly"),
            busy(a.unpublish()).with_attempts(n),
            a.unpublish(),
            a.unstage(),
            a.detach(),
            b.attach().failing(Code::NotFound, "no such disk").with_attempts(n + 1),
            b.stage().failing(Code::Unauthenticated, &refused).with_token(n + 1),
        ]),
        vec![
            vec![if is_second { b.stage() } else { b.large_stage() }, c.stage(), probe()],
            vec![b.publish(), c.publish().failing(Code::Aborted, "").with_attempts(n + 2)],
        ],
        one_by_one(vec![
            // The specification makes every field of this reply optional.
            stats(&b).replying(Message::default()),
            c.publish().with_attempts(n + 3),
            stats(&c).failing(Code::NotFound, "no such disk").with_token(n + 2),
            b.snapshot_with_empty_secret().failing(Code::ResourceExhausted, "quota"),
        ]),
        vec![vec![stats(&c), b.expand().failing(Code::OutOfRange, "100% full"), b.unpublish()]],
        one_by_one(vec![
            busy(c.unpublish()).with_attempts(n + 4).with_token(n + 3),
            c.unpublish(),
            busy(b.unstage()).with_token(n + 4),
            b.unstage(),
            c.unstage(),
            b.detach().failing(Code::Unavailable, &format!("try again in {n} s")),
        ]),
    ];
    parts.concat()
}
