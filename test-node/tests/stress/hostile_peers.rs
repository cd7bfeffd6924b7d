//! Peers that cost bounded memory, are counted, and disturb no other connection.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{self, Command};

use anyhow::Result;
use test_node::founding;
use test_node::http2::*;
use test_node::node::Node;
use test_node::plugin::{Lookup, Prelude};
use test_node::process::run;
use tonic::Code;

use crate::support::*;

/// Well below what is sent. It includes the ring, which is mapped twice, and code that is paged in.
const MEBIBYTES_ALLOWED: u64 = 40;
const FRAME_BYTES: usize = 16 << 10;

fn greet(socket: &Path) -> Result<UnixStream> {
    let mut peer = UnixStream::connect(socket)?;
    peer.write_all(&[PREFACE, &*frame(SETTINGS, 0, 0, &[])].concat())?;
    Ok(peer)
}

/// The headers of a stage call, and the start of a message that is to be this long.
fn begin_request(peer: &mut UnixStream, length: u32) -> Result<()> {
    const LITERAL_PATH: u8 = 0x04;
    let path = b"/csi.v1.Node/NodeStageVolume";
    let block = [&[LITERAL_PATH, path.len() as u8], &path[..]].concat();
    peer.write_all(&frame(HEADERS, END_HEADERS, 1, &block))?;
    Ok(peer.write_all(&frame(DATA, 0, 1, &[&[0], &length.to_be_bytes()[..]].concat()))?)
}

/// Keeps to the agent's pace, so that the bytes reach its decoder and are not just lost in the ring.
fn repeat(peer: &mut UnixStream, piece: &[u8], mebibytes: usize) -> Result<()> {
    for _ in 0..mebibytes {
        (0..(1 << 20) / FRAME_BYTES).try_for_each(|_| peer.write_all(piece))?;
        page("/healthz")?;
    }
    Ok(())
}

/// Runs `abuse` while a real call is open, which must then be explained as if nothing had happened.
fn withstands<T>(node: &Node, stage: &str, abuse: impl FnOnce(&Rig) -> Result<T>) -> Result<()> {
    let mut rig = Rig::with(node, &Default::default(), &["--stall-after", "1h"])?;
    let mut gate = node.gate("bystander")?;
    let bystander = founding::blank_read_only(node, "bystander", Lookup::Path)?
        .quirk(|q| q.prelude = Some(Prelude::Wait(gate.path())));
    let call = rig.stage_up_to(&mut gate, &bystander)?;
    let memory = MemoryWatch::start(&rig.agent)?;

    let _still_open = abuse(&rig)?;
    await_loss(stage)?;
    gate.open()?;
    let status = refusal(finish(call), Code::Internal)?;
    let event = rig.first_event(&bystander, "failed", "unformatted_read_only")?;
    assert_eq!(event.call()?.message, status.message());
    assert_still_explains(node, &mut rig)?;
    memory.assert_rose_less_than(MEBIBYTES_ALLOWED)
}

#[test]
fn a_peer_that_is_not_grpc_on_the_plugins_own_socket() {
    isolated(|node| {
        withstands(node, "connection", |rig| {
            let mut peer = UnixStream::connect(&rig.driver.socket)?;
            peer.write_all(b"GET /index.html HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
            let mut endless = UnixStream::connect(serve_mutely()?)?;
            repeat(&mut endless, &[b'x'; FRAME_BYTES], 64)?;
            Ok((peer, endless))
        })
    });
}

#[test]
fn an_endless_header_block() {
    isolated(|node| {
        withstands(node, "connection", |_| {
            let mut peer = greet(&serve_mutely()?)?;
            peer.write_all(&frame(HEADERS, 0, 1, &[]))?;
            repeat(&mut peer, &frame(CONTINUATION, 0, 1, &[0x82; FRAME_BYTES]), 64)?;
            Ok(peer)
        })
    });
}

#[test]
fn a_message_of_100_mebibytes() {
    isolated(|node| {
        withstands(node, "message", |_| {
            let mut peer = greet(&serve_mutely()?)?;
            begin_request(&mut peer, 100 << 20)?;
            repeat(&mut peer, &frame(DATA, 0, 1, &[0; FRAME_BYTES]), 100)?;
            Ok(peer)
        })
    });
}

#[test]
fn a_hundred_large_messages_that_never_end() {
    isolated(|node| {
        withstands(node, "connection", |_| {
            let socket = serve_mutely()?;
            let almost_send = |_| {
                let mut peer = greet(&socket)?;
                begin_request(&mut peer, (1 << 20) + 1)?;
                repeat(&mut peer, &frame(DATA, 0, 1, &[0; FRAME_BYTES]), 1)?;
                Ok(peer)
            };
            (0..100).map(almost_send).collect::<Result<Vec<_>>>()
        })
    });
}

#[test]
fn ten_thousand_idle_connections() {
    isolated(|node| {
        // The plugin inherits the limit.
        run(Command::new("prlimit").args([
            "--nofile=12000:",
            "--pid",
            &process::id().to_string(),
        ]))?;
        withstands(node, "connection", |rig| {
            let connect = |index| {
                if index % 500 == 0 {
                    page("/healthz")?;
                }
                greet(&rig.driver.socket)
            };
            (0..10_000).map(connect).collect::<Result<Vec<_>>>()
        })
    });
}
