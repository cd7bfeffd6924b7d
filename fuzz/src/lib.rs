//! What the targets share: the framing that a fuzzer would take hours to find, and the checks on
//! events.

use mountscope::api::Event;
use mountscope::report::Format;
use mountscope::report::terminal::Style;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const METHODS: [&str; 11] = [
    "NodeStageVolume",
    "NodePublishVolume",
    "NodeUnpublishVolume",
    "NodeUnstageVolume",
    "NodeExpandVolume",
    "NodeGetVolumeStats",
    "CreateVolume",
    "ControllerPublishVolume",
    "ControllerUnpublishVolume",
    "GetPluginInfo",
    "DeleteVolume",
];

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

pub fn settings() -> Vec<u8> {
    frame(SETTINGS, 0, 0, &[])
}

/// An HPACK literal that is not indexed. The value is cut to what one length byte can say.
fn header(name: &str, value: &[u8]) -> Vec<u8> {
    let value = &value[..value.len().min(126)];
    [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value].concat()
}

fn message(flags: u8, stream: u32, body: &[u8]) -> Vec<u8> {
    frame(DATA, flags, stream, &[&[0], &(body.len() as u32).to_be_bytes()[..], body].concat())
}

pub fn request(stream: u32, method: &str, body: &[u8]) -> Vec<u8> {
    let path = header(":path", format!("/csi.v1.Node/{method}").as_bytes());
    [frame(HEADERS, END_HEADERS, stream, &path), message(END_STREAM, stream, body)].concat()
}

/// `text` is the reply if the code is 0, and otherwise the error.
pub fn reply(stream: u32, code: u8, text: &[u8]) -> Vec<u8> {
    let trailers =
        [header("grpc-status", code.to_string().as_bytes()), header("grpc-message", text)].concat();
    let body = if code == 0 { message(0, stream, text) } else { Vec::new() };
    [body, frame(HEADERS, END_HEADERS | END_STREAM, stream, &trailers)].concat()
}

/// A protobuf field of bytes, cut to what one length byte can say.
pub fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let bytes = &bytes[..bytes.len().min(127)];
    [&[number << 3 | 2, bytes.len() as u8], bytes].concat()
}

/// Whatever went in, an event is one line of JSON, and its text cannot steer a terminal.
pub fn check_event(event: &Event) {
    let plain = Style { colour: false, columns: None };
    let line = Format::Json.event(event, plain);
    let steers = |c: char| c.is_control() && c != '\n';
    assert!(line.lines().count() == 1 && !line.contains(steers), "{line:?}");
    let text = Format::Text.event(event, plain);
    assert!(!text.contains(steers), "{text:?}");
}
