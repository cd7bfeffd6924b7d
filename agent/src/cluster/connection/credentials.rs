//! A user's certificate, and the tokens that expire. Fixed tokens and passwords are left to kube.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use hyper::Request;
use hyper::header::{AUTHORIZATION, HeaderValue};
use kube::client::Body;
use kube::config::{AuthInfo, ExecConfig};
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use tower::BoxError;

use super::kubeconfig::UserEntry;
use super::oidc::Oidc;
use super::{exec, non_empty, tls};

/// kubelet replaces a ServiceAccount's token long before it expires.
const REREAD_AFTER: Duration = Duration::from_secs(60);

pub struct Token {
    header: HeaderValue,
    expires: Option<SystemTime>,
}

impl Token {
    pub fn new(text: &str, expires: Option<SystemTime>) -> Result<Self> {
        let mut header = HeaderValue::try_from(format!("Bearer {}", text.trim()))
            .context("the token has characters that no token has")?;
        header.set_sensitive(true);
        Ok(Self { header, expires })
    }

    fn read(file: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(file)
            .with_context(|| format!("cannot read {}", file.display()))?;
        Self::new(&text, Some(SystemTime::now() + REREAD_AFTER))
    }
}

enum Source {
    File(PathBuf),
    Exec(Box<ExecConfig>),
    Oidc(Oidc),
}

struct Session {
    source: Source,
    token: Token,
}

impl Session {
    async fn header(&mut self) -> Result<HeaderValue> {
        if self.token.expires.is_some_and(|expires| expires <= SystemTime::now()) {
            match &mut self.source {
                Source::File(file) => match Token::read(file) {
                    Ok(token) => self.token = token,
                    // The last token may still be good.
                    Err(error) => tracing::debug!("{error:#}"),
                },
                Source::Exec(plugin) => {
                    self.token = exec::run(plugin)
                        .await?
                        .token
                        .context("the exec plugin gave no new token")?
                }
                Source::Oidc(provider) => self.token = provider.token().await?,
            }
        }
        Ok(self.token.header.clone())
    }
}

#[derive(Clone)]
pub struct Credentials(Option<Arc<Mutex<Session>>>);

impl Credentials {
    /// Logs in, and leaves in `user` only what kube is to send.
    pub async fn take_from(
        user: &mut AuthInfo,
        entry: Option<UserEntry>,
    ) -> Result<(Self, Option<CertifiedKey>)> {
        let mut identity = identity_of(user)?;
        user.token.take_if(|token| token.expose_secret().is_empty());
        user.username.take_if(|name| name.is_empty());
        user.impersonate.take_if(|name| name.is_empty());
        let file = user.token_file.take().filter(|file| !file.is_empty()).map(PathBuf::from);
        let file = file.filter(|file| user.token.is_none() || file.is_file());
        let has_fixed_login = user.token.is_some() || user.username.is_some() || identity.is_some();
        let plugin = user.exec.take().filter(|_| !has_fixed_login);
        let provider = user.auth_provider.take();
        ensure!(
            provider.as_ref().is_none_or(|provider| provider.name == "oidc"),
            "its auth-provider is not oidc, the only one that kubectl still has: use an exec plugin"
        );

        let session = if let Some(file) = file {
            user.token = None;
            Some(Session { token: Token::read(&file)?, source: Source::File(file) })
        } else if let Some((provider, entry)) = provider.zip(entry).filter(|_| user.token.is_none())
        {
            let mut provider = Oidc { settings: provider.config, entry };
            Some(Session { token: provider.token().await?, source: Source::Oidc(provider) })
        } else if let Some(plugin) = plugin {
            let issued = exec::run(&plugin).await?;
            identity = issued.identity;
            issued.token.map(|token| Session { token, source: Source::Exec(plugin.into()) })
        } else {
            None
        };
        // kube would panic. kubectl trims a token only if it is from a file.
        if let Some(token) = &user.token {
            ensure!(
                HeaderValue::from_str(token.expose_secret()).is_ok(),
                "its token has a line break or another control character"
            );
        }
        Ok((Self(session.map(|session| Arc::new(Mutex::new(session)))), identity))
    }

    pub async fn authorize(self, mut request: Request<Body>) -> Result<Request<Body>, BoxError> {
        if let Some(session) = self.0 {
            // In a task, so that a request that times out does not drop a half-done renewal.
            let header = tokio::spawn(async move { session.lock().await.header().await }).await?;
            request
                .headers_mut()
                .insert(AUTHORIZATION, header.map_err(|error| format!("{error:#}"))?);
        }
        Ok(request)
    }
}

fn identity_of(user: &AuthInfo) -> Result<Option<CertifiedKey>> {
    let certificate =
        tls::load(non_empty(&user.client_certificate_data), non_empty(&user.client_certificate))
            .context("its client-certificate is not valid")?;
    let key_data = user
        .client_key_data
        .as_ref()
        .map(|data| data.expose_secret())
        .filter(|data| !data.is_empty());
    let key =
        tls::load(key_data, non_empty(&user.client_key)).context("its client-key is not valid")?;
    match (certificate, key) {
        (Some(certificate), Some(key)) => tls::identity(&certificate, &key).map(Some),
        (Some(_), None) => bail!("its user has a client-certificate and no client-key"),
        (None, _) => Ok(None),
    }
}
