//! Entries of the ring, through the assembler and capture and on into the engine.

#![no_main]

use std::collections::HashMap;
use std::time::Duration;

use arbitrary::Arbitrary;
use bytemuck::bytes_of;
use libfuzzer_sys::fuzz_target;
use mountscope::capture::{self, Capture};
use mountscope::kernel::records::Assembler;
use mountscope_core::engine::Engine;
use mountscope_core::input::observation::{Observation, Settings, Stamped};
use mountscope_core::output::Output;
use mountscope_core::time::Moment;
use mountscope_ebpf::record::*;
use mountscope_fuzz::*;

const WATCH: u32 = 1;
const CONNECTION: u64 = 100;
const CALLER: u32 = 1;
const PLUGIN: u32 = 2;
const TEXTS: [&str; 8] = [
    "/k/plugins/kubernetes.io/csi/d/0/globalmount",
    "/k/pods/u/volumes/kubernetes.io~csi/pv/mount",
    "/dev/sdc",
    "ext4",
    "/sbin/blkid",
    "/sbin/mkfs.ext4",
    "/bin/mount",
    "mount\0-t\0ext4\0/dev/sdc\0/k/plugins/kubernetes.io/csi/d/0/globalmount\0",
];

/// Steps link to calls only by text that they share, which chance would not give.
#[derive(Arbitrary, Debug)]
enum Text<'a> {
    Known(u8),
    Any(&'a [u8]),
}

impl Text<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Known(index) => TEXTS[usize::from(*index) % TEXTS.len()].as_bytes(),
            Self::Any(bytes) => bytes,
        }
    }
}

#[derive(Arbitrary, Debug)]
enum Entry<'a> {
    Bytes(&'a [u8]),
    /// Ids are small, so that records meet.
    Record {
        kind: u8,
        ids: [u8; 4],
        body: [u8; 10],
        parts: Vec<Text<'a>>,
    },
    Request {
        method: u8,
        volume: u8,
        path: Text<'a>,
        rest: &'a [u8],
    },
    Reply {
        stream: u8,
        code: u8,
        text: Text<'a>,
    },
    Pause {
        millis: u16,
    },
}

struct Agent {
    assembler: Assembler,
    capture: Capture,
    engine: Engine,
    now: u64,
    offsets: [u64; 2],
    next_stream: u32,
}

impl Agent {
    fn with_a_connection(minimal: bool) -> Self {
        let stall_after = Duration::from_secs(30);
        let mut agent = Self {
            assembler: Assembler::default(),
            capture: Capture::new(Vec::new(), minimal, Default::default()),
            engine: Engine::new(Settings::new("node".into(), stall_after, minimal)),
            now: 0,
            offsets: [0; 2],
            next_stream: 1,
        };
        agent.capture.set_sites(HashMap::from([(WATCH, "/k/plugins".to_owned())]));
        for (side, process) in [(CLIENT, CALLER), (SERVER, PLUGIN)] {
            let end = CONNECTION + u64::from(side);
            let body = Connected { connection: CONNECTION, end, side, watch: WATCH };
            agent.record(
                kind::CONNECTED,
                [process, 0, 0, 0],
                bytes_of(&body),
                &[b"csi.sock", b"d"],
            );
        }
        agent.write(CLIENT, &[PREFACE, &settings()].concat());
        agent.write(SERVER, &settings());
        agent
    }

    fn take(&mut self, entry: &Entry) {
        match entry {
            Entry::Bytes(bytes) => self.push(bytes),
            Entry::Record { kind, ids, body, parts } => {
                let word = |byte| match byte {
                    0..=200 => u64::from(byte),
                    201..=230 => 1 << ((byte - 201) * 2),
                    _ => u64::MAX - u64::from(255 - byte),
                };
                let parts: Vec<_> = parts.iter().map(Text::bytes).collect();
                let ids = ids.map(|id| u32::from(id % 6));
                self.record(u32::from(kind % 15), ids, bytes_of(&body.map(word)), &parts);
            }
            Entry::Request { method, volume, path, rest } => {
                let paths = [2, 3, 4].map(|number| field(number, path.bytes()));
                let method = usize::from(*method) % METHODS.len();
                let path = &paths[[1, 2].get(method).copied().unwrap_or(0)];
                let body = [&field(1, &[b'v', b'-', b'0' + volume % 3]), path, *rest].concat();
                self.write(CLIENT, &request(self.next_stream, METHODS[method], &body));
                self.next_stream += 2;
            }
            Entry::Reply { stream, code, text } => {
                self.write(SERVER, &reply(u32::from(stream % 16) | 1, code % 20, text.bytes()));
            }
            Entry::Pause { millis } => {
                self.now += u64::from(*millis) * 1_000_000;
                self.capture.release(Moment(self.now));
                self.capture.flush_output(Moment(self.now));
                self.pass_on();
                self.observe(Stamped { at: Moment(self.now), what: Observation::Tick });
            }
        }
    }

    fn write(&mut self, side: u32, bytes: &[u8]) {
        let (offset, accepted) = (self.offsets[side as usize], bytes.len() as u32);
        self.offsets[side as usize] += u64::from(accepted);
        let body = Transfer { connection: CONNECTION, offset, accepted, side };
        self.record(kind::SENT, [CALLER + side, 0, 0, 0], bytes_of(&body), &[bytes]);
    }

    fn record(&mut self, kind: u32, ids: [u32; 4], body: &[u8], parts: &[&[u8]]) {
        let [process, plugin, helper, uid] = ids;
        self.now += 1000;
        let stamp = Stamp { kind, thread: process, time: self.now };
        for (part, bytes) in (0..).zip(parts) {
            let stamp = Stamp { kind: kind::CHUNK, ..stamp };
            self.push(&[bytes_of(&Chunk { stamp, part, len: bytes.len() as u32 }), bytes].concat());
        }
        let (pid, worker) = (process, u64::from(uid));
        let header =
            Header { stamp, process, plugin, helper, pid, uid, mount_namespace: 1, worker };
        self.push(&[bytes_of(&header), body].concat());
    }

    fn push(&mut self, entry: &[u8]) {
        if let Some(record) = self.assembler.push(entry) {
            self.capture.push(record);
            self.pass_on();
        }
    }

    fn pass_on(&mut self) {
        for output in self.capture.outputs() {
            if let capture::Output::Observed(observation) = output {
                let recorded = serde_json::to_vec(&observation).unwrap();
                assert_eq!(serde_json::from_slice::<Stamped>(&recorded).unwrap(), observation);
                self.observe(observation);
            }
        }
    }

    fn observe(&mut self, observation: Stamped) {
        self.engine.handle(observation);
        for output in self.engine.outputs() {
            if let Output::Event { event, .. } = output {
                check_event(&event);
            }
        }
    }
}

fuzz_target!(|input: (bool, Vec<Entry>)| {
    let (minimal, entries) = input;
    let mut agent = Agent::with_a_connection(minimal);
    entries.iter().for_each(|entry| agent.take(entry));
    agent.take(&Entry::Pause { millis: u16::MAX });
});
