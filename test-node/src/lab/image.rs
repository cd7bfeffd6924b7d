//! The lab's one container image, built on the spot because there is no registry.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Lab;
use crate::process::{PATH, run};

/// It sleeps unless told otherwise. With the machine's `/usr` mounted, it has the machine's programs.
pub const IMAGE: &str = "localhost/busybox:lab";
/// Where a plugin's container has `test-node`.
pub const PLUGIN: &str = "/app/csi-plugin";

impl Lab {
    /// An archive of [`IMAGE`] that both Docker and containerd load.
    pub fn build_image(&self) -> Result<PathBuf> {
        let folder = PathBuf::from(self.file("image"));
        self.lay_out_root(&folder.join("root"))?;
        let tar = |args: &[&str]| run(self.command("tar")?.current_dir(&folder).args(args));
        tar(&["-cf", "layer.tar", "-C", "root", "."])?;
        let digest = hex::encode(Sha256::digest(fs::read(folder.join("layer.tar"))?));
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "config": {
                "Env": [format!("PATH={PATH}:/busybox")],
                "Cmd": ["/busybox/sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"],
            },
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
        });
        fs::write(folder.join("config.json"), config.to_string())?;
        let manifest =
            json!([{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]);
        fs::write(folder.join("manifest.json"), manifest.to_string())?;
        tar(&["-cf", "image.tar", "manifest.json", "config.json", "layer.tar"])?;
        Ok(folder.join("image.tar"))
    }

    fn lay_out_root(&self, root: &Path) -> Result<()> {
        for folder in ["busybox", "etc", "tmp", "usr"] {
            fs::create_dir_all(root.join(folder))?;
        }
        for link in ["bin", "lib", "lib64", "sbin"] {
            symlink(format!("usr/{link}"), root.join(link))?;
        }
        fs::copy(self.locate("busybox")?, root.join("busybox/busybox"))?;
        let applets = run(self.command("busybox")?.arg("--list"))?;
        for applet in applets.lines().filter(|applet| *applet != "busybox") {
            symlink("busybox", root.join("busybox").join(applet))?;
        }
        fs::write(root.join("etc/passwd"), "root:x:0:0::/:/busybox/sh\n")?;
        Ok(fs::write(root.join("etc/group"), "root:x:0:\n")?)
    }
}
