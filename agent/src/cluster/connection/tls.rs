//! Whom to trust, and the client's certificate.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Config;
use kube::client::ConfigExt;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys};

/// A kubeconfig has each PEM text either in base64 or in a file.
pub fn load(data: Option<&str>, file: Option<&str>) -> Result<Option<Vec<u8>>> {
    match (data, file) {
        (Some(data), _) => {
            let unwrapped: String = data.split_whitespace().collect();
            BASE64_STANDARD.decode(unwrapped).map(Some).map_err(|_| anyhow!("it is not base64"))
        }
        (None, Some(file)) => {
            std::fs::read(file).map(Some).with_context(|| format!("cannot read {file}"))
        }
        (None, None) => Ok(None),
    }
}

/// The parser's errors quote lines, which may be of a key.
fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).flatten().collect();
    ensure!(!found.is_empty(), "it holds no certificate in PEM");
    Ok(found)
}

pub fn authorities(pem: &[u8]) -> Result<Vec<Vec<u8>>> {
    Ok(certificates(pem)?.iter().map(|certificate| certificate.to_vec()).collect())
}

pub fn identity(certificate: &[u8], key: &[u8]) -> Result<CertifiedKey> {
    let chain = certificates(certificate).context("the client certificate is not valid")?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| anyhow!("the client key is not a private key in PEM"))?;
    let key = rustls::crypto::ring::sign::any_supported_type(&key).context(
        "the client key is none of RSA with 2048 to 4096 bits, P-256, P-384 and Ed25519",
    )?;
    let identity = CertifiedKey::new(chain, key);
    // Any other error is of a certificate that rustls cannot parse, such as one of X.509 version 1.
    // That is for the server to judge.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        bail!("the client key is not that of the client certificate");
    }
    Ok(identity)
}

pub fn client_config(config: &Config, identity: Option<CertifiedKey>) -> Result<ClientConfig> {
    // Given the user, kube would log in again.
    let mut anonymous = config.clone();
    anonymous.auth_info = Default::default();
    let mut tls = anonymous.rustls_client_config().map_err(|error| anyhow!("{error}"))?;
    if let Some(identity) = identity {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(tls)
}
