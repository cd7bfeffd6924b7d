//! A kubeconfig's `oidc` user: its ID token, refreshed when it has expired.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::{Request, StatusCode};
use kube::Config;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tower::ServiceExt;

use super::credentials::Token;
use super::kubeconfig::{self, UserEntry};
use super::proxy::Proxy;
use super::{tls, transport};

/// So that a token does not expire on its way.
const MARGIN: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Oidc {
    /// The `config` of its `auth-provider`.
    pub settings: HashMap<String, String>,
    pub entry: UserEntry,
}

/// When a JWT is to be replaced.
fn expiry(token: &str) -> Option<SystemTime> {
    let claims =
        BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?.saturating_sub(MARGIN))
}

impl Oidc {
    fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn required(&self, name: &str) -> Result<&str> {
        self.setting(name).with_context(|| format!("there is no {name}"))
    }

    pub async fn token(&mut self) -> Result<Token> {
        let is_fresh = self
            .setting("id-token")
            .and_then(expiry)
            .is_some_and(|expires| expires > SystemTime::now());
        if !is_fresh {
            self.refresh()
                .await
                .context("its oidc user has no valid id-token, and cannot get a new one")?;
        }
        let token = self.required("id-token")?;
        Token::new(token, expiry(token))
    }

    /// Many providers take a refresh token only once. Unless its successor is saved, kubectl is logged out.
    async fn refresh(&mut self) -> Result<()> {
        self.required("refresh-token")?;
        let cannot_save = format!("cannot save new tokens in {}", self.entry.file.display());
        ensure!(self.entry.file.is_file(), "{cannot_save}: it is not a regular file");
        let file = File::options()
            .read(true)
            .write(true)
            .open(&self.entry.file)
            .context(cannot_save.clone())?;
        let answer = tokio::time::timeout(TIMEOUT, self.redeem())
            .await
            .context("the provider does not answer")??;
        for (field, setting) in [("id_token", "id-token"), ("refresh_token", "refresh-token")] {
            if let Some(token) = answer[field].as_str().filter(|token| !token.is_empty()) {
                self.settings.insert(setting.to_owned(), token.to_owned());
            }
        }
        self.save(&file).context(cannot_save)?;
        ensure!(answer["id_token"].is_string(), "the provider's answer has no id_token");
        Ok(())
    }

    async fn redeem(&self) -> Result<Value> {
        let issuer = self.required("idp-issuer-url")?.trim_end_matches('/');
        let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration"));
        let (status, metadata) = self.send(discovery.body(String::new())?).await?;
        let endpoint = metadata["token_endpoint"]
            .as_str()
            .with_context(|| format!("the provider names no token_endpoint ({status})"))?;

        let encode = |text| utf8_percent_encode(text, RESERVED).to_string();
        let (client, secret) = (
            encode(self.required("client-id")?),
            encode(self.setting("client-secret").unwrap_or_default()),
        );
        let mut form = format!(
            "grant_type=refresh_token&refresh_token={}",
            encode(self.required("refresh-token")?)
        );
        let post =
            || Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        // Providers differ in where they want the client's name and secret.
        let in_header =
            post().header(AUTHORIZATION, transport::basic_authorization(&client, &secret));
        let (status, answer) = self.send(in_header.body(form.clone())?).await?;
        if status.is_success() {
            return Ok(answer);
        }
        form += &format!("&client_id={client}");
        if !secret.is_empty() {
            form += &format!("&client_secret={secret}");
        }
        let (status, answer) = self.send(post().body(form)?).await?;
        // Only the code: the description beside it may quote the token.
        let code = answer["error"].as_str().unwrap_or("no reason given");
        ensure!(status.is_success(), "the provider answers {status} ({code}): log in again");
        Ok(answer)
    }

    /// An answer that is not JSON is null.
    async fn send(&self, request: Request<String>) -> Result<(StatusCode, Value)> {
        let mut config = Config::new(request.uri().clone());
        config.root_cert = tls::load(
            self.setting("idp-certificate-authority-data"),
            self.setting("idp-certificate-authority"),
        )
        .and_then(|pem| pem.as_deref().map(tls::authorities).transpose())
        .context("its idp-certificate-authority is not valid")?;
        let transport = transport::new(
            &config,
            tls::client_config(&config, None)?,
            Proxy::from_environment(request.uri())?,
        )?;
        let unanswered =
            |error| anyhow::Error::from_boxed(error).context("the provider does not answer");
        let response = transport
            .oneshot(request.map(|form| form.into_bytes().into()))
            .await
            .map_err(unanswered)?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES)
            .collect()
            .await
            .map_err(unanswered)?;
        Ok((status, serde_json::from_slice(&body.to_bytes()).unwrap_or_default()))
    }

    /// In place, as kubectl does, so that the file keeps its owner, mode and links.
    fn save(&self, file: &File) -> Result<()> {
        let mut kubeconfig = kubeconfig::parse(file)?;
        let user = kubeconfig.auth_infos.iter_mut().find(|user| user.name == self.entry.name);
        let provider = user.and_then(|user| user.auth_info.as_mut()?.auth_provider.as_mut());
        provider.context("the user has gone from it")?.config = self.settings.clone();
        let text = serde_saphyr::to_string(&kubeconfig)?;
        file.write_all_at(text.as_bytes(), 0)?;
        Ok(file.set_len(text.len() as u64)?)
    }
}
