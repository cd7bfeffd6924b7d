//! From the gRPC calls of a connection to observations of CSI calls and of plugin registration.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use mountscope_core::csi::{self, Code, Outcome, Request};
use mountscope_core::ids::{CallId, PluginId, Process};
use mountscope_core::input::loss::Loss;
use mountscope_core::input::observation::{CallBegan, CallEnded, Observation};
use mountscope_core::time::Moment;

use super::sink::{Order, Sink, Source};
use super::sockets::{Socket, Sockets, Use};
use crate::wire::messages::GET_INFO;
use crate::wire::{Body, End, Method, Rpc, Side, messages};

const MESSAGE_BYTES: usize = 2048;
const NOTIFY: &str = "/pluginregistration.Registration/NotifyRegistrationStatus";
/// After a request that could not be read, unless its reply comes sooner.
const DISTRUST: Duration = Duration::from_mins(10);

/// The connection carries nothing that the agent may read.
#[derive(Clone, Copy)]
pub struct Unwanted;

struct Open {
    /// `None` for the agent's own question.
    call: Option<CallId>,
    identity: Identity,
    /// The caller's clock started before the request was written.
    near_deadline: Option<Moment>,
    unreadable: bool,
    hides_secrets: bool,
}

/// The socket, method and volume: what a proxy's call has in common with the one it passes on.
type Identity = (PluginId, csi::Method, String);

/// What is known of one connection.
pub struct Link {
    pub socket: PluginId,
    /// The client and the server.
    pub processes: [Process; 2],
    open: BTreeMap<u32, Open>,
    asked_for_info: Option<u32>,
    registering: Option<String>,
}

impl Link {
    pub fn new(socket: PluginId) -> Self {
        Self {
            socket,
            processes: Default::default(),
            open: BTreeMap::new(),
            asked_for_info: None,
            registering: None,
        }
    }

    pub fn has_calls(&self) -> bool {
        !self.open.is_empty()
    }
}

#[derive(Default)]
pub struct Calls {
    in_flight: HashMap<Identity, usize>,
}

impl Calls {
    /// The ids of volumes with an open call, as many as a log line can be searched for.
    pub fn open_volumes(&self) -> impl Iterator<Item = &str> {
        const MOST: usize = 256;
        const SHORTEST: usize = 3;
        self.in_flight.keys().map(|(.., id)| &**id).filter(|id| id.len() >= SHORTEST).take(MOST)
    }

    /// How many calls about volumes are open on these sockets.
    pub fn count_on(&self, sockets: &[PluginId]) -> usize {
        let is_there =
            |((socket, _, id), _): &(&Identity, _)| sockets.contains(socket) && !id.is_empty();
        self.in_flight.iter().filter(is_there).map(|(_, count)| count).sum()
    }

    pub fn handle(
        &mut self,
        at: Moment,
        rpc: Rpc,
        link: &mut Link,
        sockets: &mut Sockets,
        sink: &mut Sink,
    ) -> Result<(), Unwanted> {
        match rpc {
            Rpc::Began { stream, method, timeout, body } => {
                let is_for_csi = sockets.get(link.socket).is_some_and(Socket::is_for_csi);
                let awaits_name = sockets.get(link.socket).is_some_and(Socket::awaits_name);
                match &method {
                    // The agent's own question does not show that kubelet has seen the socket.
                    Method::Sent(path)
                        if path == GET_INFO && link.processes[0].pid == std::process::id() => {}
                    Method::Sent(path) if path == GET_INFO => {
                        link.asked_for_info = Some(stream);
                        sink.order(Order::Rescan);
                    }
                    Method::Sent(path) if path == NOTIFY => {
                        registration_status(at, &body, link, sink)
                    }
                    // Drivers serve health checks and extensions beside CSI.
                    Method::Sent(path) if messages::csi_method(path).is_none() => {
                        return if is_for_csi { Ok(()) } else { Err(Unwanted) };
                    }
                    // Probes come first on an old connection, and cannot be told from anything else.
                    Method::Unknown { .. } if !is_for_csi && body != Body::Message(Vec::new()) => {
                        // A connection that is let go of stays so, and its caller may keep it for days.
                        if !awaits_name {
                            return Err(Unwanted);
                        }
                        sink.lose(at, Loss::Message);
                    }
                    _ => {
                        let near_deadline = timeout.map(|timeout| at + (timeout - timeout / 10));
                        if let Some(open) = self.begin(at, &method, &body, link, sockets, sink) {
                            link.open.insert(stream, Open { near_deadline, ..open });
                        }
                    }
                }
            }
            Rpc::Ended { stream, end, .. } if link.asked_for_info == Some(stream) => {
                plugin_info(at, &end, link, sink)
            }
            Rpc::Ended { stream, end, method } => {
                let Some(open) = link.open.remove(&stream) else { return Ok(()) };
                if let End::Status { body: Body::Message(reply), .. } = &end
                    && open.identity.1 == csi::Method::GetPluginInfo
                    && let Some(driver) = messages::driver(reply)
                {
                    sockets.named(at, link.socket, driver, sink);
                }
                let trusted_again = open.unreadable && matches!(end, End::Status { .. });
                let inferred =
                    method.is_some() || matches!(end, End::Status { inferred: true, .. });
                let method: Option<csi::Method> = method.map(|name| name.to_owned().into());
                let (mut signals, mut statistics) = (None, None);
                let outcome = match end {
                    End::Unseen => Outcome::Unseen,
                    // Some servers answer for themselves when the deadline passes.
                    End::Status { code: Code::CANCELED | Code::DEADLINE_EXCEEDED, .. }
                        if open.is_due(at) =>
                    {
                        Outcome::Abandoned { past_deadline: true }
                    }
                    End::Status { code: Code::OK, body, .. } => {
                        if let Body::Message(reply) = body {
                            let known = method.as_ref().unwrap_or(&open.identity.1);
                            statistics = messages::statistics(known, &reply, &sink.redactor);
                        }
                        Outcome::Replied { code: Code::OK, message: Default::default() }
                    }
                    End::Status { code, message: raw, .. } => {
                        sink.publish_output_in(at, &raw);
                        let classify = |error: &str| {
                            [sink.classify(error), sink.complaints.quoted_in(error)].concat()
                        };
                        let message;
                        let source = Source::Reply((Some(link.processes[1].id), at));
                        (message, signals) = sink.text(&raw, source, MESSAGE_BYTES, classify);
                        // The log's copy of the error must read the same, to be known for a copy.
                        sink.redactor.note_published(&message, at);
                        Outcome::Replied { code, message }
                    }
                    End::Reset { by } => open.cut_short(at, by),
                };
                let ended =
                    |call| CallEnded { call, outcome, signals, statistics, method, inferred };
                self.end(at, open, ended, sink);
                if trusted_again {
                    sockets.distrust(link.socket, at, sink);
                }
            }
        }
        Ok(())
    }

    fn begin(
        &mut self,
        at: Moment,
        told: &Method,
        body: &Body,
        link: &Link,
        sockets: &mut Sockets,
        sink: &mut Sink,
    ) -> Option<Open> {
        let [caller, server] = link.processes;
        let plugin = link.socket;
        let method = match told {
            Method::Sent(path) => messages::csi_method(path)?.to_owned().into(),
            Method::Inferred(name) => (*name).to_owned().into(),
            Method::Unknown { .. } => csi::Method::Unknown,
        };
        let names_path = matches!(told, Method::Unknown { names_path: true });
        let layout = if names_path { &csi::Method::NodeGetVolumeStats } else { &method };
        let hides_secrets = *layout == csi::Method::Unknown && *body != Body::Message(Vec::new());
        let request = match body {
            Body::Message(bytes) => {
                messages::request(layout, bytes, &mut sink.redactor, plugin, at)
            }
            Body::Absent => Some(Request::default()),
            Body::Unreadable => None,
        };
        let unreadable = request.is_none();
        let request = request.unwrap_or_default();
        let identity = |socket| (socket, method.clone(), request.volume_id.clone());
        let mut open = Open {
            call: None,
            identity: identity(plugin),
            near_deadline: None,
            unreadable,
            hides_secrets,
        };
        if caller.pid == std::process::id() {
            return Some(open);
        }

        let passes_on = |front| front != plugin && self.in_flight.contains_key(&identity(front));
        if caller.id != server.id && sockets.served(caller.id).any(passes_on) {
            sockets.set_aside(at, plugin, Use::BehindProxy, sink);
            let backend = sockets.get(plugin)?.server?;
            if sink.fronts.insert(backend.id, caller.id) != Some(caller.id) {
                sink.observe(
                    at,
                    Observation::PluginRelays { process: caller.id, backend: backend.pid },
                    None,
                );
            }
        }
        if method != csi::Method::Unknown {
            sockets.carries_csi(at, plugin, sink);
        }
        if sockets.get(plugin)?.used_for != Use::Plugin {
            return None;
        }
        if method != csi::Method::GetPluginInfo {
            sockets.ask_name(plugin, sink);
        }
        if unreadable {
            sink.lose(at, Loss::Message);
            sockets.distrust(plugin, at + DISTRUST, sink);
        }
        let call = sink.new_call();
        open.call = Some(call);
        *self.in_flight.entry(open.identity.clone()).or_default() += 1;
        let began = CallBegan {
            call,
            plugin,
            method,
            caller,
            request: request.into(),
            inferred: matches!(told, Method::Inferred(_)),
        };
        sink.observe_call(at, Observation::CallBegan(began), unreadable);
        Some(open)
    }

    fn end(
        &mut self,
        at: Moment,
        open: Open,
        ended: impl FnOnce(CallId) -> CallEnded,
        sink: &mut Sink,
    ) {
        let Some(call) = open.call else { return };
        match self.in_flight.get_mut(&open.identity) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.in_flight.remove(&open.identity)),
        }
        let ended = Observation::CallEnded(ended(call));
        // Which of an unknown method's fields are secrets is not known either.
        sink.observe_call(at, ended, open.unreadable || open.hides_secrets);
    }

    /// The connection was closed, or can no longer be read.
    pub fn end_all(
        &mut self,
        at: Moment,
        link: &mut Link,
        closed_by: Option<Side>,
        sink: &mut Sink,
    ) {
        for open in std::mem::take(&mut link.open).into_values() {
            let outcome = closed_by.map_or(Outcome::Unseen, |side| open.cut_short(at, side));
            self.end(at, open, |call| CallEnded::new(call, outcome), sink);
        }
    }
}

impl Open {
    fn is_due(&self, at: Moment) -> bool {
        self.near_deadline.is_some_and(|near| at >= near)
    }

    /// At a deadline either side may reset the stream, and usually no status crosses the socket.
    fn cut_short(&self, at: Moment, by: Side) -> Outcome {
        match (by, self.is_due(at)) {
            (Side::Server, false) => Outcome::Dropped,
            (_, past_deadline) => Outcome::Abandoned { past_deadline },
        }
    }
}

fn plugin_info(at: Moment, end: &End, link: &mut Link, sink: &mut Sink) {
    let End::Status { body: Body::Message(reply), .. } = end else { return };
    link.registering = messages::registering_driver(reply);
    if let Some(driver) = link.registering.clone() {
        sink.observe(at, Observation::Registering { driver }, None);
    }
}

fn registration_status(at: Moment, body: &Body, link: &Link, sink: &mut Sink) {
    if let (Body::Message(status), Some(driver)) = (body, link.registering.clone())
        && let Some(status) = messages::registration_refusal(status)
    {
        let refusal = status.map(|error| sink.redactor.prose(&error, MESSAGE_BYTES));
        sink.observe(at, Observation::Registered { driver, refusal }, None);
    }
}
