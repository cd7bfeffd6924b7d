//! A scripted HTTP server and proxies to it, on loopback.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, LazyLock, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertifiedKey, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

/// Reaches loopback, yet is not exempt from proxies as loopback is.
pub const HOST: &str = "0.0.0.0";
pub const PROXY_PASSWORD: &str = "hunter2@proxy";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
/// Self-signed, for servers and clients alike.
pub static IDENTITY: LazyLock<CertifiedKey<KeyPair>> = LazyLock::new(|| {
    rcgen::generate_simple_self_signed(
        [HOST, "127.0.0.1", "localhost", "api.test"].map(String::from),
    )
    .unwrap()
});

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<Stream: AsyncRead + AsyncWrite + Send + Unpin> Io for Stream {}

struct Peer {
    stream: BufReader<Box<dyn Io>>,
    has_certificate: bool,
}

#[expect(deprecated, reason = "ring lacks post-quantum algorithms, but is what kube uses")]
fn acceptor() -> TlsAcceptor {
    let mut roots = RootCertStore::empty();
    roots.add(IDENTITY.cert.der().clone()).unwrap();
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
        .allow_unauthenticated()
        .build()
        .unwrap();
    let key = IDENTITY.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients)
        .with_single_cert(vec![IDENTITY.cert.der().clone()], key);
    Arc::new(config.unwrap()).into()
}

fn listen<Serving>(scheme: &str, serve: impl Fn(Peer) -> Serving + Clone + Send + 'static) -> u16
where
    Serving: Future<Output = io::Result<()>> + Send,
{
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (port, has_tls) = (listener.local_addr().unwrap().port(), scheme == "https");
    RUNTIME.spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let serve = serve.clone();
            tokio::spawn(async move {
                let (has_certificate, stream): (_, Box<dyn Io>) = if has_tls {
                    let tls = acceptor().accept(tcp).await?;
                    (tls.get_ref().1.peer_certificates().is_some(), Box::new(tls))
                } else {
                    (false, Box::new(tcp))
                };
                serve(Peer { stream: BufReader::new(stream), has_certificate }).await
            });
        }
    });
    port
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Without the HTTP version.
    pub line: String,
    headers: HashMap<String, String>,
    pub body: String,
    pub has_certificate: bool,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

impl Peer {
    async fn request(&mut self) -> io::Result<Request> {
        let mut lines = (&mut self.stream).lines();
        let line =
            lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?.replace(" HTTP/1.1", "");
        let mut headers = HashMap::new();
        while let Some((name, value)) =
            lines.next_line().await?.unwrap_or_default().split_once(": ")
        {
            headers.insert(name.to_ascii_lowercase(), value.to_owned());
        }
        let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
        let mut body = String::new();
        (&mut self.stream).take(length).read_to_string(&mut body).await?;
        Ok(Request { line, headers, body, has_certificate: self.has_certificate })
    }

    async fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.write_all(bytes.as_ref()).await?;
        self.stream.flush().await
    }

    async fn counted_text(&mut self) -> io::Result<String> {
        let mut bytes = vec![0; self.stream.read_u8().await?.into()];
        self.stream.read_exact(&mut bytes).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

pub enum Reply {
    Bytes(String),
    /// Until the client gives up.
    Silence,
}

impl Reply {
    pub fn json(code: u16, body: Value) -> Self {
        Self::with_header(code, "Content-Type: application/json", &body.to_string())
    }

    pub fn with_header(code: u16, header: &str, body: &str) -> Self {
        Self::Bytes(format!(
            "HTTP/1.1 {code} -\r\nConnection: close\r\n{header}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ))
    }

    pub fn failure(code: u16, reason: &str) -> Self {
        Self::json(
            code,
            json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason}),
        )
    }

    /// Of a cluster that has the node `n` and nothing else.
    pub fn of_empty_cluster(request: &Request) -> Self {
        if request.line.contains("/nodes/n") {
            Self::json(200, json!({"metadata": {"name": "n"}}))
        } else if request.line.contains("limit=") {
            Self::json(200, json!({"metadata": {}, "items": []}))
        } else {
            Self::failure(404, "NotFound")
        }
    }
}

pub struct Server {
    pub scheme: &'static str,
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `reply` is also told how many requests came before.
    pub fn start(
        scheme: &'static str,
        reply: impl Fn(&Request, usize) -> Reply + Clone + Send + 'static,
    ) -> Self {
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let log = requests.clone();
        let port = listen(scheme, move |mut peer| {
            let (log, reply) = (log.clone(), reply.clone());
            async move {
                let request = peer.request().await?;
                let reply = {
                    let mut log = log.lock().unwrap();
                    log.push(request.clone());
                    reply(&request, log.len() - 1)
                };
                match reply {
                    Reply::Bytes(bytes) => peer.send(bytes).await?,
                    Reply::Silence => _ = peer.stream.read_u8().await,
                }
                peer.stream.shutdown().await
            }
        });
        Self { scheme, port, requests }
    }

    pub fn empty_cluster(scheme: &'static str) -> Self {
        Self::start(scheme, |request, _| Reply::of_empty_cluster(request))
    }

    pub fn url(&self, host: &str) -> String {
        format!("{}://{host}:{}", self.scheme, self.port)
    }

    /// Those since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// Lets in only `me` with [`PROXY_PASSWORD`], and leads to one server whatever it is asked for.
pub struct Proxy {
    scheme: &'static str,
    pub port: u16,
    wishes: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub fn start(scheme: &'static str, server: &Server) -> Self {
        let (wishes, server_port) = (Arc::<Mutex<Vec<String>>>::default(), server.port);
        let log = wishes.clone();
        let port = listen(scheme, move |mut peer| {
            let log = log.clone();
            async move {
                let wish = if scheme == "socks5" {
                    greet_socks(&mut peer).await?
                } else {
                    greet_http(&mut peer).await?
                };
                let Some(wish) = wish else { return Ok(()) };
                log.lock().unwrap().push(wish.clone());
                let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
                if wish.starts_with("GET") {
                    server.write_all(format!("{wish} HTTP/1.1\r\n\r\n").as_bytes()).await?;
                }
                tokio::io::copy_bidirectional(&mut peer.stream, &mut server).await.map(drop)
            }
        });
        Self { scheme, port, wishes }
    }

    pub fn url(&self) -> String {
        format!(
            "{}://me:{}@127.0.0.1:{}",
            self.scheme,
            PROXY_PASSWORD.replace('@', "%40"),
            self.port
        )
    }

    /// What it was first asked for since the last call.
    pub fn take_wish(&self) -> Option<String> {
        self.wishes.lock().unwrap().drain(..).next()
    }
}

async fn greet_http(peer: &mut Peer) -> io::Result<Option<String>> {
    let request = peer.request().await?;
    let login = BASE64_STANDARD.encode(format!("me:{PROXY_PASSWORD}"));
    if request.header("proxy-authorization") != format!("Basic {login}") {
        peer.send("HTTP/1.1 407 Who?\r\nContent-Length: 0\r\n\r\n").await?;
        return Ok(None);
    }
    if request.line.starts_with("CONNECT") {
        peer.send("HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    Ok(Some(request.line))
}

/// RFC 1928 and 1929.
async fn greet_socks(peer: &mut Peer) -> io::Result<Option<String>> {
    let (_version, _methods) = (peer.stream.read_u8().await?, peer.counted_text().await?);
    peer.send([5, 2]).await?;
    let (_version, user, password) =
        (peer.stream.read_u8().await?, peer.counted_text().await?, peer.counted_text().await?);
    let is_welcome = user == "me" && password == PROXY_PASSWORD;
    peer.send([1, u8::from(!is_welcome)]).await?;
    if !is_welcome {
        return Ok(None);
    }
    let host = match peer.stream.read_u32().await?.to_be_bytes() {
        [5, 1, 0, 3] => peer.counted_text().await?,
        _ => std::net::Ipv4Addr::from(peer.stream.read_u32().await?).to_string(),
    };
    let port = peer.stream.read_u16().await?;
    peer.send([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(Some(format!("CONNECT {host}:{port}")))
}
