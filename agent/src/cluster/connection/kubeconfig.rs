//! Finds, reads and merges kubeconfigs by kubectl's rules.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytes;
use hyper::Uri;
use kube::Config;
use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use mountscope_core::words::listed;
use serde_saphyr::{
    DefaultMessageFormatter, DuplicateKeyPolicy, Error as YamlError, MessageFormatter,
};

use super::proxy::Proxy;
use super::{Access, Target, non_empty, tls};

/// The one error after which a command may turn to the local agent instead.
#[derive(Debug, thiserror::Error)]
#[error("found no kubeconfig{0} and no ServiceAccount token: give --kubeconfig")]
pub struct NoKubeconfig(String);

/// Where a user is defined, and so where its new tokens are saved.
pub struct UserEntry {
    pub file: PathBuf,
    pub name: String,
}

/// The first file that has a name or a current context wins.
pub struct Files(Vec<(PathBuf, Kubeconfig)>);

impl fmt::Display for Files {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&listed(self.0.iter().map(|(path, _)| path.display().to_string())))
    }
}

impl Files {
    pub fn read(access: &Access) -> Result<Self> {
        if let Some(path) = &access.kubeconfig {
            return Ok(Self(vec![(path.clone(), read_file(path)?)]));
        }
        let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let (paths, place): (Vec<PathBuf>, _) = match variable.is_empty() {
            true => (
                Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
                String::new(),
            ),
            false => (
                std::env::split_paths(&variable).collect(),
                format!(" in KUBECONFIG ({})", variable.display()),
            ),
        };
        let mut files = Vec::new();
        for path in paths.into_iter().filter(|path| path.exists()) {
            let file = read_file(&path)?;
            files.push((path, file));
        }
        // Tools leave such a file behind when their last cluster is deleted.
        if files.iter().all(|(_, file)| file.clusters.is_empty() && file.contexts.is_empty()) {
            bail!(NoKubeconfig(place));
        }
        Ok(Self(files))
    }

    pub fn target(&self, context: Option<&str>) -> Result<Target> {
        let files = || self.0.iter().map(|(_, file)| file);
        let name = context
            .filter(|name| !name.is_empty())
            .or_else(|| files().find_map(|file| non_empty(&file.current_context)))
            .context("it has no current-context: give --context")?;
        let context = files()
            .flat_map(|file| &file.contexts)
            .find(|entry| entry.name == name)
            .and_then(|entry| entry.context.as_ref())
            .with_context(|| format!("it has no context {name:?}"))?;
        let cluster = files()
            .flat_map(|file| &file.clusters)
            .find(|entry| entry.name == context.cluster)
            .and_then(|entry| entry.cluster.as_ref())
            .with_context(|| {
                format!("it has no cluster {:?}, which the context {name:?} names", context.cluster)
            })?;
        let mut config = server_of(cluster)?;
        let user_name = non_empty(&context.user);
        let (user, mut auth_info) = match (user_name.and_then(|name| self.user(name)), user_name) {
            (Some((entry, auth_info)), _) => (Some(entry), auth_info),
            // Here kubectl asks for a password. Over plain HTTP, as to `kubectl proxy`, it needs no user.
            (None, Some(missing)) if config.cluster_url.scheme_str() == Some("https") => {
                bail!("it has no user {missing:?}, which the context {name:?} names")
            }
            (None, _) => (None, AuthInfo::default()),
        };
        if let Some(exec) = auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
            exec.cluster = Some(cluster.try_into()?);
        }
        config.auth_info = auth_info;
        config.default_namespace = non_empty(&context.namespace).unwrap_or("default").to_owned();
        let proxy = match non_empty(&cluster.proxy_url) {
            Some(url) => Some(url.parse().context("its proxy-url is not valid")?),
            None => Proxy::from_environment(&config.cluster_url)?,
        };
        Ok(Target { config, proxy, user })
    }

    fn user(&self, name: &str) -> Option<(UserEntry, AuthInfo)> {
        self.0.iter().find_map(|(path, file)| {
            let user = file.auth_infos.iter().find(|entry| entry.name == name)?;
            let entry = UserEntry { file: path.clone(), name: name.to_owned() };
            Some((entry, user.auth_info.clone().unwrap_or_default()))
        })
    }
}

fn server_of(cluster: &Cluster) -> Result<Config> {
    let server = non_empty(&cluster.server).context("its cluster has no server")?;
    let authority = tls::load(
        non_empty(&cluster.certificate_authority_data),
        non_empty(&cluster.certificate_authority),
    )
    .and_then(|pem| pem.as_deref().map(tls::authorities).transpose())
    .context("its certificate-authority is not valid")?;
    let is_unverified = cluster.insecure_skip_tls_verify.unwrap_or_default();
    let url = match (server.contains("://"), authority.is_some() || is_unverified) {
        (true, _) => server.to_owned(),
        (false, true) => format!("https://{server}"),
        (false, false) => format!("http://{server}"),
    };
    let url: Uri = url.parse().context("its server is not a URL")?;
    ensure!(
        matches!(url.scheme_str(), Some("http" | "https")),
        "its server is neither http nor https"
    );
    let mut config = Config::new(url);
    config.root_cert = authority;
    config.accept_invalid_certs = is_unverified;
    config.tls_server_name = non_empty(&cluster.tls_server_name).map(str::to_owned);
    Ok(config)
}

fn read_file(path: &Path) -> Result<Kubeconfig> {
    let mut kubeconfig = File::open(path)
        .map_err(Into::into)
        .and_then(|file| parse(&file))
        .with_context(|| format!("cannot use the kubeconfig {}", path.display()))?;
    resolve_paths(&mut kubeconfig, path.parent().unwrap_or(path));
    Ok(kubeconfig)
}

pub fn parse(file: &File) -> Result<Kubeconfig> {
    let mut text = String::new();
    DecodeReaderBytes::new(file).read_to_string(&mut text)?;
    let text = text.trim_start_matches('\u{feff}');
    Kubeconfig::from_yaml(text)
        .or_else(|error| with_last_of_repeated_keys(text).ok_or_else(|| anyhow!(fault(error))))
}

/// kube's types refuse a repeated key under any option, so this goes through a value that has no lines.
fn with_last_of_repeated_keys(text: &str) -> Option<Kubeconfig> {
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    serde_json::from_value(serde_saphyr::from_str_with_options(text, options).ok()?).ok()
}

/// A file that a kubeconfig names is relative to the kubeconfig.
fn resolve_paths(kubeconfig: &mut Kubeconfig, directory: &Path) {
    let mut paths = Vec::new();
    for cluster in kubeconfig.clusters.iter_mut().flat_map(|entry| &mut entry.cluster) {
        paths.extend(&mut cluster.certificate_authority);
    }
    for user in kubeconfig.auth_infos.iter_mut().flat_map(|entry| &mut entry.auth_info) {
        paths.extend(&mut user.client_certificate);
        paths.extend(&mut user.client_key);
        paths.extend(&mut user.token_file);
        // A bare name is looked up on the PATH.
        let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut());
        paths.extend(command.filter(|command| command.contains(MAIN_SEPARATOR)));
    }
    for path in paths.into_iter().filter(|path| !path.is_empty()) {
        *path = directory.join(&*path).display().to_string();
    }
}

/// What is wrong with a file, in words that quote none of it.
fn fault(error: KubeconfigError) -> String {
    let error = match error {
        KubeconfigError::Parse(error) => error,
        other => return other.to_string(),
    };
    let what = match error.without_snippet() {
        YamlError::SerdeInvalidType { expected, .. }
        | YamlError::SerdeInvalidValue { expected, .. } => format!("expected {expected}"),
        YamlError::SerdeUnknownVariant { expected, .. } => {
            format!("expected one of {}", expected.join(", "))
        }
        YamlError::DuplicateMappingKey { .. } => "a key is given twice".to_owned(),
        // These are fixed phrases. Others hold the offending value, which may be a token.
        fixed @ (YamlError::ExternalMessage { .. }
        | YamlError::Eof { .. }
        | YamlError::Unexpected { .. }
        | YamlError::InvalidScalar { .. }
        | YamlError::NullIntoString { .. }
        | YamlError::SerdeMissingField { .. }
        | YamlError::UnknownAnchor { .. }) => {
            DefaultMessageFormatter.format_message(fixed).into_owned()
        }
        _ => "not what a kubeconfig has there".to_owned(),
    };
    match error.location() {
        Some(at) => format!("line {}, column {}: {what}", at.line(), at.column()),
        None => what,
    }
}
