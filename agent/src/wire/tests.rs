use mountscope_core::ids::PluginId;
use mountscope_core::time::Moment;
use proptest::prelude::*;

use super::*;
use crate::redact::Redactor;

const STAGE: &str = "/csi.v1.Node/NodeStageVolume";

/// Writes one direction of a conversation.
struct Peer {
    hpack: loona_hpack::Encoder<'static>,
    bytes: Vec<u8>,
}

impl Peer {
    fn new(side: Side) -> Self {
        let preface: &[u8] =
            if side == Side::Client { b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" } else { b"" };
        let mut peer = Self { hpack: loona_hpack::Encoder::new(), bytes: preface.to_vec() };
        peer.frame(4, 0, 0, &[]);
        peer
    }

    fn frame(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.bytes.extend(&(payload.len() as u32).to_be_bytes()[1..]);
        self.bytes.extend([kind, flags]);
        self.bytes.extend(stream.to_be_bytes());
        self.bytes.extend(payload);
    }

    /// Padded, with a priority, and continued in a second frame.
    fn headers(&mut self, stream: u32, last: bool, headers: &[(&str, &str)]) {
        let block = self.hpack.encode(headers.iter().map(|(k, v)| (k.as_bytes(), v.as_bytes())));
        let (first, second) = block.split_at(block.len() / 2);
        self.frame(
            1,
            0x28 | u8::from(last),
            stream,
            &[&[2, 0, 0, 0, 0, 0], first, &[0, 0]].concat(),
        );
        self.frame(9, 0x4, stream, second);
    }

    fn message(&mut self, stream: u32, last: bool, body: &[u8]) {
        let message = [&[0], &(body.len() as u32).to_be_bytes()[..], body].concat();
        self.frame(0, 0x8, stream, &[&[1], &message[..3], &[0]].concat());
        self.frame(6, 0, 0, &[0; 8]);
        self.frame(0, last.into(), stream, &message[3..]);
    }

    fn call(&mut self, stream: u32, body: &[u8]) {
        self.headers(stream, false, &[(":path", STAGE), ("grpc-timeout", "120000m")]);
        self.message(stream, true, body);
    }
}

/// Three calls at once: one succeeds, one fails and one is cancelled.
fn conversation() -> (Vec<u8>, Vec<u8>) {
    let (mut client, mut server) = (Peer::new(Side::Client), Peer::new(Side::Server));
    for stream in [1, 3, 5] {
        client.call(stream, &[stream as u8; 40]);
    }
    client.frame(3, 0, 5, &8u32.to_be_bytes());
    server.headers(3, true, &[("grpc-status", "13"), ("grpc-message", "100%25 bad%0A")]);
    server.headers(1, false, &[(":status", "200")]);
    server.message(1, false, b"ok");
    server.headers(1, true, &[("grpc-status", "0")]);
    (client.bytes, server.bytes)
}

fn decode(writes: &[(Side, &[u8])]) -> Result<Vec<Rpc>, Fault> {
    let (mut connection, mut rpcs, mut offsets) = (Connection::default(), Vec::new(), [0, 0]);
    for (side, bytes) in writes {
        connection.feed(*side, offsets[*side as usize], bytes, &mut rpcs)?;
        offsets[*side as usize] += bytes.len() as u64;
    }
    Ok(rpcs)
}

fn expected() -> Vec<Rpc> {
    let began = |stream: u32| Rpc::Began {
        stream,
        method: Method::Sent(STAGE.to_owned()),
        timeout: Some(Duration::from_mins(2)),
        body: Body::Message(vec![stream as u8; 40]),
    };
    let ended = |stream, code, message: &[u8], body| Rpc::Ended {
        stream,
        end: End::Status { code, message: message.to_vec(), body, inferred: false },
        method: None,
    };
    vec![
        began(1),
        began(3),
        began(5),
        Rpc::Ended { stream: 5, end: End::Reset { by: Side::Client }, method: None },
        ended(3, Code::INTERNAL, b"100% bad\n", Body::Absent),
        ended(1, Code::OK, b"", Body::Message(b"ok".to_vec())),
    ]
}

#[test]
fn a_reply_recorded_before_its_request_waits_for_it() {
    let (client, server) = conversation();
    let rpcs = decode(&[(Side::Server, &server), (Side::Client, &client)]).unwrap();
    assert_eq!(rpcs, [0, 5, 1, 4, 2, 3].map(|index| expected()[index].clone()));
}

#[test]
fn a_reply_to_a_request_from_before_a_gap_teaches_no_index() {
    // Both sides of the gap send the newest old entry as their path, which need not be the same.
    let request = |stream, message: &[u8]| {
        let mut client = Peer { hpack: loona_hpack::Encoder::new(), bytes: Vec::new() };
        client.frame(1, 0x4, stream, &[0x83, 0x86, 0xbe]);
        client.message(stream, true, message);
        client.bytes
    };
    let mut server = Peer::new(Side::Server);
    server.headers(1, false, &[(":status", "200")]);
    server.message(1, false, b"\x0a\x02\x08\x01");
    server.headers(1, true, &[("grpc-status", "0")]);

    let (mut connection, mut rpcs) = (Connection::default(), Vec::new());
    let stats = request(1, b"\x0a\x01v\x12\x02/p");
    connection.feed(Side::Client, 0, &stats, &mut rpcs).unwrap();
    connection.lose_place(Side::Client, &mut rpcs);
    connection.feed(Side::Server, 0, &server.bytes, &mut rpcs).unwrap();
    connection.feed(Side::Client, stats.len() as u64, &request(3, b""), &mut rpcs).unwrap();
    assert!(matches!(rpcs[1], Rpc::Ended { method: Some("NodeGetVolumeStats"), .. }));
    assert!(matches!(rpcs[2], Rpc::Began { method: Method::Unknown { .. }, .. }));
}

#[test]
fn a_gap_or_another_protocol_is_a_fault() {
    let ping = [0, 0, 8, 6, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8];
    assert_eq!(Connection::default().feed(Side::Client, 1, &ping, &mut vec![]), Err(Fault::Gap));
    assert_eq!(decode(&[(Side::Client, b"GET / HTTP/1.1\r\n")]), Err(Fault::NotHttp2));
    assert_eq!(decode(&[(Side::Server, b"HTTP/1.1 200 OK\r\n")]), Err(Fault::NotHttp2));
}

#[test]
fn a_huge_message_is_passed_over_and_the_next_call_is_read() {
    let mut client = Peer::new(Side::Client);
    client.call(1, &vec![0; 2 << 20]);
    client.call(3, b"next");
    let bodies =
        decode(&[(Side::Client, &client.bytes)]).unwrap().into_iter().map(|rpc| match rpc {
            Rpc::Began { body, .. } => body,
            Rpc::Ended { .. } => panic!("no call ended"),
        });
    assert_eq!(bodies.collect::<Vec<_>>(), [Body::Unreadable, Body::Message(b"next".to_vec())]);
}

#[test]
fn an_endless_header_block_is_a_fault() {
    let mut client = Peer::new(Side::Client);
    client.frame(1, 0, 1, &[]);
    (0..20).for_each(|_| client.frame(9, 0, 1, &[0x82; 16384]));
    assert_eq!(decode(&[(Side::Client, &client.bytes)]), Err(Fault::TooLarge));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_split_into_writes_decodes_the_same(sizes in prop::collection::vec(1..40usize, 1..20)) {
        let (client, server) = conversation();
        let (mut sizes, mut writes) = (sizes.into_iter().cycle(), Vec::new());
        for (side, mut bytes) in [(Side::Client, &*client), (Side::Server, &*server)] {
            while !bytes.is_empty() {
                let size = sizes.next().unwrap().min(bytes.len());
                writes.push((side, bytes.split_off(..size).unwrap()));
            }
        }
        prop_assert_eq!(decode(&writes), Ok(expected()));
    }

    #[test]
    fn damaged_bytes_never_end_a_call_that_did_not_begin(damage in prop::collection::vec((24..400usize, any::<u8>()), 1..6)) {
        let (mut client, mut server) = conversation();
        for (at, byte) in damage {
            let bytes = if byte % 2 == 0 { &mut client } else { &mut server };
            let len = bytes.len();
            bytes[at % len] = byte / 2;
        }
        let mut open = std::collections::HashSet::new();
        for rpc in decode(&[(Side::Client, &client), (Side::Server, &server)]).unwrap_or_default() {
            match rpc {
                Rpc::Began { stream, .. } => prop_assert!(open.insert(stream)),
                Rpc::Ended { stream, .. } => prop_assert!(open.remove(&stream)),
            }
        }
    }
}

#[test]
fn the_secrets_of_calls_that_are_not_decoded_are_learnt_too() {
    for (method, number) in [
        ("NodeGetStorageHealth", 1),
        ("DeleteVolume", 2),
        ("ControllerGetVolumeHealth", 2),
        ("ControllerListVolumeHealth", 3),
        ("CreateSnapshot", 3),
        ("ListSnapshots", 5),
    ] {
        let request = [&[number << 3 | 2, 11, 10, 1, b'k', 18, 6][..], b"hunter"].concat();
        let (name, mut redactor) = (method.to_owned().into(), Redactor::default());
        messages::request(&name, &request, &mut redactor, PluginId(1), Moment(0)).unwrap();
        let shown = redactor.prose(b"no luck with hunter", 100).to_string();
        assert_eq!(shown, "no luck with <redacted>", "{method}");
    }
}

#[test]
fn a_reply_whose_request_was_not_seen_is_counted_once() {
    let mut server = Peer::new(Side::Server);
    let mut reply = |stream| {
        server.headers(stream, true, &[("grpc-status", "13")]);
        std::mem::take(&mut server.bytes)
    };
    let mut client = Peer { hpack: loona_hpack::Encoder::new(), bytes: Vec::new() };
    client.call(7, b"seen");
    let writes = [(Side::Server, reply(3)), (Side::Client, client.bytes)];
    let later = [1, 7, 9].map(|stream| (Side::Server, reply(stream)));

    let (mut connection, mut offsets, mut missed) = (Connection::default(), [0, 0], Vec::new());
    for (side, bytes) in writes.into_iter().chain(later) {
        connection.feed(side, offsets[side as usize], &bytes, &mut Vec::new()).unwrap();
        offsets[side as usize] += bytes.len() as u64;
        missed.push(connection.take_missed_calls());
    }
    // The request for the last reply may yet be recorded.
    assert_eq!(missed, [0, 1, 1, 0, 0]);
    connection.give_up_on_requests();
    assert_eq!(connection.take_missed_calls(), 1);
}

#[test]
fn a_question_for_the_storages_health_is_told_by_its_shape() {
    let method = |request: &[u8]| {
        let mut client = Peer { hpack: loona_hpack::Encoder::new(), bytes: Vec::new() };
        client.frame(1, 0x4, 1, &[0x83, 0x86, 0xbe]);
        client.message(1, true, request);
        match decode(&[(Side::Client, &client.bytes)]).unwrap().remove(0) {
            Rpc::Began { method, .. } => method,
            Rpc::Ended { .. } => panic!("no call ended"),
        }
    };
    assert_eq!(
        method(b"\x0a\x0b\x0a\x01k\x12\x06hunter"),
        Method::Inferred("NodeGetStorageHealth")
    );
    // GetCapacity has a capability there, and a probe nothing.
    for other in [&b"\x0a\x06\x0a\x00\x1a\x02\x08\x01"[..], b""] {
        assert_eq!(method(other), Method::Unknown { names_path: false });
    }
}
