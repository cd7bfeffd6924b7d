//! The captured connections, and the limits on them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use mountscope_core::ids::ProcessId;
use mountscope_core::input::loss::Loss;
use mountscope_core::time::Moment;
use mountscope_ebpf::record::{CLIENT, Connected, Transfer};

use super::calls::{Calls, Link};
use super::sink::{Order, Sink};
use super::sockets::{Socket, Sockets, Use};
use super::vanishing::Vanishing;
use crate::kernel::records::Record;
use crate::report::metrics::Measure;
use crate::wire::{self, Fault, Side};

/// Half of what the kernel's table holds, for that would drop the oldest even in the middle of a call.
const MAX_CONNECTIONS: usize = 2048;
/// For unfinished requests and header blocks, of all connections together.
const MAX_BUFFERED_BYTES: usize = 8 << 20;
/// A connection in which no frame is found for this long is let go. No request is nearly as large.
const MAX_SKIPPED_BYTES: usize = 2 << 20;
/// For this long, a plugin's helpers may repeat the secrets of a request that was lost.
const DISTRUST_AFTER_GAP: Duration = Duration::from_secs(10);
/// A reply can be recorded before its request, but not by this much.
const AWAIT_REQUEST: Duration = Duration::from_secs(1);

struct Connection {
    link: Link,
    /// The inodes of the client's end and the server's.
    ends: [Option<u64>; 2],
    wire: Option<Box<wire::Connection>>,
    buffered: usize,
    /// By each side, since it last could be decoded.
    skipped: [usize; 2],
    /// Records that were under way when it was let go of are skipped.
    let_go: bool,
    last_active: Moment,
}

impl Connection {
    /// Counts the calls of which only the reply was seen. `is_over`: no request can still come.
    fn count_missed_calls(&mut self, at: Moment, is_over: bool, sink: &mut Sink) {
        let Some(wire) = &mut self.wire else { return };
        if is_over {
            wire.give_up_on_requests();
        }
        (0..wire.take_missed_calls()).for_each(|_| sink.lose(at, Loss::Message));
    }
}

#[derive(Default)]
pub struct Connections {
    by_id: HashMap<u64, Connection>,
    calls: Calls,
    peers: HashSet<ProcessId>,
    buffered: usize,
    vanishing: Vanishing<u64>,
}

fn side(side: u32) -> Side {
    if side == CLIENT { Side::Client } else { Side::Server }
}

impl Connections {
    pub fn calls(&self) -> &Calls {
        &self.calls
    }

    pub fn connected(
        &mut self,
        record: &Record,
        connected: Connected,
        sockets: &mut Sockets,
        sink: &mut Sink,
    ) {
        let (at, process) = (record.at(), record.process());
        let Some(socket) = sockets.below(at, connected.watch, &record.parts, sink) else {
            return sink.order(Order::LetGo(connected.end));
        };
        if self.by_id.len() >= MAX_CONNECTIONS {
            self.make_room(at, sink);
        }
        let connection = self.by_id.entry(connected.connection).or_insert_with(|| Connection {
            link: Link::new(socket),
            ends: [None; 2],
            wire: None,
            buffered: 0,
            skipped: [0; 2],
            let_go: false,
            last_active: at,
        });
        let side = side(connected.side);
        connection.ends[side as usize] = Some(connected.end);
        connection.link.processes[side as usize] = process;
        self.peers.insert(process.id);
        if side == Side::Server {
            sockets.served_by(at, socket, process, sink);
        }
        if connection.let_go {
            sink.order(Order::LetGo(connected.end));
            sockets.carries_other(socket, sink);
        }
    }

    /// The quietest quarter goes, so that a flood of connections costs little for each.
    fn make_room(&mut self, at: Moment, sink: &mut Sink) {
        let rank = |(id, c): (&u64, &Connection)| {
            (c.link.has_calls(), c.wire.is_some(), c.last_active, *id)
        };
        let mut ranked: Vec<_> = self.by_id.iter().map(rank).collect();
        ranked.sort_unstable();
        for (.., id) in ranked.into_iter().take(MAX_CONNECTIONS / 4) {
            sink.lose(at, Loss::Connection);
            let ends = self.by_id[&id].ends.into_iter().flatten();
            ends.for_each(|end| sink.order(Order::Forget(end)));
            self.remove(at, id, None, sink);
        }
    }

    pub fn sent(
        &mut self,
        at: Moment,
        transfer: Transfer,
        bytes: &[u8],
        sockets: &mut Sockets,
        sink: &mut Sink,
    ) {
        sink.measure(Measure::Bytes(bytes.len()));
        let side = side(transfer.side);
        let Some(connection) = self.by_id.get_mut(&transfer.connection) else {
            if side == Side::Client {
                sink.order(Order::Forget(transfer.connection));
            }
            return;
        };
        if connection.let_go || transfer.accepted == 0 {
            return;
        }
        connection.last_active = at;
        let socket = connection.link.socket;
        let wire = connection.wire.get_or_insert_default();
        let mut rpcs = Vec::new();
        let mut fed = wire.feed(side, transfer.offset, bytes, &mut rpcs);
        // When the connections together hold too much, those that hold most give way.
        let is_greedy = self.buffered > MAX_BUFFERED_BYTES
            && wire.buffered() > MAX_BUFFERED_BYTES / MAX_CONNECTIONS;
        if bytes.len() != transfer.accepted as usize
            || (is_greedy && wire.buffered() > connection.buffered)
        {
            wire.lose_place(side, &mut rpcs);
            fed = fed.and(Err(Fault::Gap));
        }
        self.buffered = self.buffered - connection.buffered + wire.buffered();
        connection.buffered = wire.buffered();
        let wanted = rpcs
            .into_iter()
            .try_for_each(|rpc| self.calls.handle(at, rpc, &mut connection.link, sockets, sink));

        match fed {
            Ok(()) => connection.skipped[side as usize] = 0,
            Err(fault) => {
                if connection.skipped[side as usize] == 0 {
                    tracing::debug!("passed over a write, as {fault}");
                    sink.lose(at, Loss::Connection);
                }
                if side == Side::Client && fault == Fault::Gap {
                    sockets.distrust(socket, at + DISTRUST_AFTER_GAP, sink);
                }
                connection.skipped[side as usize] += bytes.len().max(1);
            }
        }
        let patience =
            if sockets.get(socket).is_some_and(Socket::is_for_csi) { MAX_SKIPPED_BYTES } else { 0 };
        let is_hopeless = fed.is_err_and(|fault| fault != Fault::Gap)
            && connection.skipped[side as usize] > patience;
        if wanted.is_ok()
            && !is_hopeless
            && sockets.get(socket).is_some_and(|socket| socket.used_for != Use::Excluded)
        {
            return;
        }
        self.calls.end_all(at, &mut connection.link, None, sink);
        self.buffered -= std::mem::take(&mut connection.buffered);
        connection.wire = None;
        connection.let_go = true;
        connection.ends.into_iter().flatten().for_each(|end| sink.order(Order::LetGo(end)));
        sockets.carries_other(socket, sink);
    }

    pub fn closed(&mut self, at: Moment, transfer: Transfer, sink: &mut Sink) {
        self.remove(at, transfer.connection, Some(side(transfer.side)), sink);
    }

    pub fn exited(&mut self, at: Moment, process: ProcessId, sink: &mut Sink) {
        if !self.peers.remove(&process) {
            return;
        }
        let side_of = |link: &Link| {
            [Side::Server, Side::Client]
                .into_iter()
                .find(|side| link.processes[*side as usize].id == process)
        };
        let own: Vec<_> =
            self.by_id.iter().filter_map(|(id, c)| Some((*id, side_of(&c.link)?))).collect();
        own.into_iter().for_each(|(id, side)| self.remove(at, id, Some(side), sink));
    }

    pub fn sweep(&mut self, now: Moment, is_captured: impl Fn(u64) -> bool, sink: &mut Sink) {
        for connection in self.by_id.values_mut() {
            connection.count_missed_calls(now, now - connection.last_active >= AWAIT_REQUEST, sink);
        }
        let is_missing = |c: &Connection| !c.ends.into_iter().flatten().all(&is_captured);
        let gone = self
            .vanishing
            .confirm(self.by_id.iter().filter(|(_, c)| is_missing(c)).map(|(id, _)| *id));
        gone.into_iter().for_each(|id| self.remove(now, id, None, sink));
        self.peers =
            self.by_id.values().flat_map(|c| c.link.processes).map(|process| process.id).collect();
    }

    fn remove(&mut self, at: Moment, id: u64, closed_by: Option<Side>, sink: &mut Sink) {
        if let Some(mut connection) = self.by_id.remove(&id) {
            self.buffered -= connection.buffered;
            connection.count_missed_calls(at, true, sink);
            self.calls.end_all(at, &mut connection.link, closed_by, sink);
        }
    }
}
