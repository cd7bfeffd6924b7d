//! A plugin and a caller that only exchange frames. A gRPC library's own cost per call varies by
//! more than the agent adds, and could not offer the load.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};
use prost::Message;
use test_node::csi::{PathRequest, PluginInfo};
use test_node::http2::*;
use test_node::node::{KUBELET_ROOT, Node};
use test_node::process::Process;

pub const DRIVER: &str = "bare.example.org";
pub const METHOD: &str = "NodeGetVolumeStats";

const MESSAGE_PREFIX: usize = 5;

struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    len: usize,
}

fn socket() -> PathBuf {
    Path::new(KUBELET_ROOT).join("plugins").join(DRIVER).join("csi.sock")
}

/// As HPACK literals, which take longer to decode than a library's indexes.
fn headers(fields: &[(&str, &str)]) -> Vec<u8> {
    let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    fields
        .iter()
        .flat_map(|(name, value)| [vec![0], literal(name), literal(value)].concat())
        .collect()
}

fn message(body: &[u8]) -> Vec<u8> {
    [&[0], &(body.len() as u32).to_be_bytes()[..], body].concat()
}

fn skip_frame(peer: &mut impl BufRead) -> io::Result<Frame> {
    let mut head = [0; 9];
    peer.read_exact(&mut head)?;
    let [a, b, c, kind, flags, stream @ ..] = head;
    let len = u32::from_be_bytes([0, a, b, c]) as usize;
    peer.read_exact(&mut vec![0; len])?;
    Ok(Frame { kind, flags, stream: u32::from_be_bytes(stream), len })
}

/// Serves one connection at a time. An empty request is taken for GetPluginInfo.
pub fn serve() -> Result<()> {
    let name = PluginInfo { name: DRIVER.into(), vendor_version: "1.0".into() }.encode_to_vec();
    let opening = headers(&[(":status", "200"), ("content-type", "application/grpc")]);
    let trailers = headers(&[("grpc-status", "0")]);
    let answer = |mut writer: &UnixStream| -> io::Result<()> {
        let mut reader = BufReader::new(writer);
        writer.write_all(&frame(SETTINGS, 0, 0, &[]))?;
        reader.read_exact(&mut [0; PREFACE.len()])?;
        let mut is_empty = true;
        loop {
            let Frame { kind, flags, stream, len } = skip_frame(&mut reader)?;
            is_empty = kind == HEADERS || (is_empty && len <= MESSAGE_PREFIX);
            if kind == SETTINGS && flags & ACK == 0 {
                writer.write_all(&frame(SETTINGS, ACK, 0, &[]))?;
            } else if kind == DATA && flags & END_STREAM != 0 {
                let reply = [
                    frame(HEADERS, END_HEADERS, stream, &opening),
                    frame(DATA, 0, stream, &message(if is_empty { &name } else { &[] })),
                    frame(HEADERS, END_HEADERS | END_STREAM, stream, &trailers),
                ];
                writer.write_all(&reply.concat())?;
            }
        }
    };
    for connection in UnixListener::bind(socket())?.incoming() {
        // Every connection ends with a failed read.
        let _ = answer(&connection?);
    }
    Ok(())
}

/// Starts the plugin, and asks its name as its registrar would.
pub fn start_plugin(node: &Node) -> Result<Process> {
    let socket = socket();
    fs::create_dir_all(socket.parent().context("no folder")?)?;
    let _ = fs::remove_file(&socket);
    let mut plugin = node.spawn(DRIVER, Command::new(env::current_exe()?).arg("serve"))?;
    plugin.await_ready("the plugin's socket", || UnixStream::connect(&socket).is_ok())?;
    Connection::open()?.call(&Request::new("/csi.v1.Identity/GetPluginInfo", &[]))?;
    Ok(plugin)
}

pub struct Request {
    headers: Vec<u8>,
    message: Vec<u8>,
}

impl Request {
    fn new(path: &str, body: &[u8]) -> Self {
        let headers = headers(&[
            (":method", "POST"),
            (":scheme", "http"),
            (":path", path),
            (":authority", "localhost"),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("grpc-timeout", "120S"),
        ]);
        Self { headers, message: message(body) }
    }

    /// The call that kubelet makes most.
    pub fn for_stats() -> Self {
        let pod = "8f0c2f5e-3b1a-4c57-9d0e-6a7b8c9d0e1f";
        let path = format!("{KUBELET_ROOT}/pods/{pod}/volumes/kubernetes.io~csi/pv-data/mount");
        let body = PathRequest { volume_id: "vol-0123456789abcdef0".into(), path };
        Self::new(&format!("/csi.v1.Node/{METHOD}"), &body.encode_to_vec())
    }
}

pub struct Connection {
    peer: BufReader<UnixStream>,
    next_stream: u32,
}

impl Connection {
    /// With the handshake in as many writes as grpc-go makes, but with no wait for the server's.
    pub fn open() -> Result<Self> {
        let peer = BufReader::new(UnixStream::connect(socket())?);
        peer.get_ref().write_all(PREFACE)?;
        peer.get_ref().write_all(&frame(SETTINGS, 0, 0, &[]))?;
        Ok(Self { peer, next_stream: 1 })
    }

    pub fn call(&mut self, request: &Request) -> Result<()> {
        let stream = self.next_stream;
        self.next_stream += 2;
        let frames = [
            frame(HEADERS, END_HEADERS, stream, &request.headers),
            frame(DATA, END_STREAM, stream, &request.message),
        ];
        self.peer.get_ref().write_all(&frames.concat())?;
        loop {
            let Frame { kind, flags, .. } = skip_frame(&mut self.peer)?;
            if kind == SETTINGS && flags & ACK == 0 {
                self.peer.get_ref().write_all(&frame(SETTINGS, ACK, 0, &[]))?;
            } else if kind == HEADERS && flags & END_STREAM != 0 {
                return Ok(());
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.peer.get_ref().write_all(&frame(GOAWAY, 0, 0, &[0; 8]));
    }
}
