//! The cluster's keys and certificates.

use anyhow::Result;

use super::components::SERVICE_ADDRESS;
use crate::lab::{ADDRESS, Lab};
use crate::process::run;

/// Writes `ca`, `server` and `admin` as `.key` and `.crt`, and `accounts.key` to sign tokens with.
pub(super) fn create(lab: &Lab) -> Result<()> {
    let openssl = |args: &str| run(lab.command("openssl")?.args(args.split_whitespace())).map(drop);
    let certify = |name: &str, rest: &str| {
        openssl(&format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -keyout {name}.key -out {name}.crt {rest}"
        ))
    };
    // rustls refuses a server whose certificate is an authority's.
    let leaf = "-CA ca.crt -CAkey ca.key -addext basicConstraints=critical,CA:FALSE";
    let names =
        format!("IP:127.0.0.1,IP:{ADDRESS},IP:{SERVICE_ADDRESS},DNS:kubernetes.default.svc");
    certify("ca", "-subj /CN=lab")?;
    certify("server", &format!("{leaf} -subj /CN=api -addext subjectAltName={names}"))?;
    certify("admin", &format!("{leaf} -subj /O=system:masters/CN=admin"))?;
    openssl("ecparam -name prime256v1 -genkey -noout -out accounts.key")
}
