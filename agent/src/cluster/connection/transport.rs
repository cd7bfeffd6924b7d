//! HTTP over TLS over TCP, directly or through a proxy.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::header::{HeaderValue, PROXY_AUTHORIZATION};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::{Request, Response, Uri};
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::Config;
use kube::client::Body;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tower::util::BoxCloneService;
use tower::{BoxError, ServiceExt, service_fn};

use super::proxy::{Endpoint, Protocol, Proxy};

/// With the handshakes. A resolver turns to its second name server after 5 s.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

pub type Transport = BoxCloneService<Request<Body>, Response<Incoming>, BoxError>;

pub fn new(config: &Config, tls: ClientConfig, proxy: Option<Proxy>) -> Result<Transport> {
    let server_name = config
        .tls_server_name
        .clone()
        .map(ServerName::try_from)
        .transpose()
        .context("its tls-server-name is not valid")?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let forwarding_login =
        proxy.as_ref().filter(|proxy| forwards(proxy, &config.cluster_url)).and_then(basic_login);
    // As in kubectl, an HTTPS proxy is checked against the same authority and name as the server.
    let dialer = Dialer { to_proxy: with_tls(tcp.clone(), &tls, &server_name), tcp, proxy };
    let dial = service_fn(move |server| dialer.clone().dial(server).boxed());
    let secure = with_tls(dial, &tls, &server_name);
    let connect = service_fn(move |server| {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, secure.clone().oneshot(server));
        connecting
            .map(|outcome| {
                outcome.unwrap_or_else(|_| {
                    Err(format!("no connection within {CONNECT_TIMEOUT:?}").into())
                })
            })
            .boxed()
    });
    let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connect);
    let service = client.map_err(BoxError::from).map_request(move |mut request: Request<Body>| {
        if let Some(login) = &forwarding_login {
            request.headers_mut().insert(PROXY_AUTHORIZATION, login.clone());
        }
        request
    });
    Ok(BoxCloneService::new(service))
}

fn with_tls<Inner>(
    inner: Inner,
    tls: &ClientConfig,
    name: &Option<ServerName<'static>>,
) -> HttpsConnector<Inner> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
    if let Some(name) = name {
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
    }
    builder.enable_http1().wrap_connector(inner)
}

/// Plain HTTP is handed to an HTTP proxy request by request, since most refuse to tunnel it.
fn forwards(proxy: &Proxy, server: &Uri) -> bool {
    proxy.protocol != Protocol::Socks5 && server.scheme_str() == Some("http")
}

pub fn basic_authorization(user: &str, password: &str) -> HeaderValue {
    let text = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
    let mut header = HeaderValue::try_from(text).expect("base64 is printable");
    header.set_sensitive(true);
    header
}

fn basic_login(proxy: &Proxy) -> Option<HeaderValue> {
    proxy.login.as_ref().map(|(user, password)| basic_authorization(user, password))
}

#[derive(Clone)]
struct Dialer {
    tcp: HttpConnector,
    to_proxy: HttpsConnector<HttpConnector>,
    proxy: Option<Proxy>,
}

impl Dialer {
    async fn dial(self, server: Uri) -> Result<Link, BoxError> {
        let Some(proxy) = self.proxy else {
            return Ok(Link { stream: self.tcp.oneshot(server).await?.into(), forwards: false });
        };
        let forwards = forwards(&proxy, &server);
        // With its port spelt out, which the proxy's connectors would take to be 443.
        let server = Endpoint::of(&server).url("http")?;
        let url =
            proxy.endpoint.url(if proxy.protocol == Protocol::Https { "https" } else { "http" })?;
        let stream = if proxy.protocol == Protocol::Socks5 {
            let mut socks = SocksV5::new(url, self.tcp);
            if let Some((user, password)) = proxy.login {
                socks = socks.with_auth(user, password);
            }
            socks.oneshot(server).await?.into()
        } else if forwards {
            self.to_proxy.oneshot(url).await?
        } else {
            let mut tunnel = Tunnel::new(url, self.to_proxy);
            if let Some(login) = basic_login(&proxy) {
                tunnel = tunnel.with_auth(login);
            }
            tunnel.oneshot(server).await?
        };
        Ok(Link { stream, forwards })
    }
}

/// A stream that can tell hyper to name the server in each request.
struct Link {
    stream: MaybeHttpsStream<TokioIo<TcpStream>>,
    forwards: bool,
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.forwards)
    }
}

impl Read for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl Write for Link {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
