//! Runs a kubeconfig's credential plugin.

use std::io::{self, ErrorKind, IsTerminal};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use rustls::sign::CertifiedKey;
use serde::Deserialize;
use serde_json::json;

use super::credentials::Token;
use super::{non_empty, tls};

pub struct Issued {
    pub token: Option<Token>,
    pub identity: Option<CertifiedKey>,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    expiration_timestamp: Option<String>,
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

/// Errors name only the program: its arguments, environment and output can hold secrets.
pub async fn run(plugin: &ExecConfig) -> Result<Issued> {
    let program = non_empty(&plugin.command).context("its exec plugin has no command")?;
    let issued = async {
        let mut command = command(program, plugin)?;
        let output = match tokio::task::spawn_blocking(move || command.output()).await? {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(
                    "it is not installed. {}",
                    non_empty(&plugin.install_hint).unwrap_or("Put it on the PATH").trim()
                )
            }
            output => output?,
        };
        ensure!(output.status.success(), "{}", output.status);
        parse(&output.stdout)
    };
    issued.await.with_context(|| format!("the exec plugin {program} failed"))
}

fn command(program: &str, plugin: &ExecConfig) -> Result<Command> {
    let is_interactive = match (&plugin.interactive_mode, io::stdin().is_terminal()) {
        (Some(ExecInteractiveMode::Always), false) => bail!("it needs a terminal"),
        (Some(ExecInteractiveMode::Never), _) => false,
        (_, is_terminal) => is_terminal,
    };
    let mut request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin
        .env
        .iter()
        .flatten()
        .filter_map(|variable| variable.get("name").zip(variable.get("value")));
    let mut command = Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(Stdio::inherit());
    Ok(command)
}

fn parse(output: &[u8]) -> Result<Issued> {
    // kubectl takes YAML too.
    let ExecCredential { status } = serde_saphyr::from_slice(output)
        .map_err(|_| anyhow!("it printed no ExecCredential with a status"))?;
    let expires: Option<Timestamp> = non_empty(&status.expiration_timestamp)
        .map(str::parse)
        .transpose()
        .context("its expirationTimestamp is not a time")?;
    let token = non_empty(&status.token)
        .map(|token| Token::new(token, expires.map(Into::into)))
        .transpose()?;
    let pair = non_empty(&status.client_certificate_data).zip(non_empty(&status.client_key_data));
    let identity = pair
        .map(|(certificate, key)| tls::identity(certificate.as_bytes(), key.as_bytes()))
        .transpose()?;
    ensure!(
        token.is_some() || identity.is_some(),
        "it gave neither a token nor a certificate with its key"
    );
    Ok(Issued { token, identity })
}
