//! Settings under which Nomad and Docker talk to nobody but each other.

use super::DATA_FOLDER;
use crate::lab::{INTERFACE, Lab};

pub(super) const DOCKER_FLAGS: [&str; 5] = [
    "--bridge=none",
    "--iptables=false",
    "--ip-forward=false",
    "--ip-masq=false",
    "--exec-opt=native.cgroupdriver=cgroupfs",
];

/// By default Nomad would ask HashiCorp's update service, Consul and Vault.
const COMMON: &str = r#"
bind_addr = "127.0.0.1"
disable_update_check = true
advertise {
  http = "127.0.0.1"
  rpc = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
vault {
  enabled = false
}
"#;

pub(super) fn server(lab: &Lab) -> String {
    let data = lab.file("nomad-server");
    format!(
        r#"{COMMON}
data_dir = "{data}"
server {{
  enabled = true
  bootstrap_expect = 1
}}
"#
    )
}

/// By default a client would also ask four clouds' metadata services.
pub(super) fn client() -> String {
    format!(
        r#"{COMMON}
data_dir = "{DATA_FOLDER}"
ports {{
  http = 4656
}}
client {{
  enabled = true
  servers = ["127.0.0.1:4647"]
  network_interface = "{INTERFACE}"
  cpu_total_compute = 4000
  gc_disk_usage_threshold = 100
  gc_inode_usage_threshold = 100
  options = {{
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist" = "docker,raw_exec"
  }}
}}
plugin "docker" {{
  config {{
    allow_caps = ["all"]
    volumes {{
      enabled = true
    }}
    gc {{
      image = false
    }}
  }}
}}
"#
    )
}
