//! Deploying a CSI plugin on the node, as its DaemonSet would.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Stat, all_processes};

use super::container::{Container, Propagation};
use super::{Gate, KUBELET_ROOT, Node, SHARED};
use crate::kubelet::Kubelet;
use crate::plugin::FUSE_DAEMON;
use crate::process::Process;

const PLUGIN: &str = "/app/csi-plugin";
const SOCKET_FOLDER: &str = "/run/csi";
const SOCKET: &str = "/run/csi/csi.sock";
const SOCKET_BEHIND_PROXY: &str = "/run/csi/csi.sock.internal";

/// The gRPC stack of a plugin or a caller.
#[derive(Clone, Copy, Debug, Default)]
pub enum Implementation {
    /// This crate's own, the only one that knows quirks.
    #[default]
    Tonic,
    GrpcGo,
    GrpcCore,
}

impl Implementation {
    /// The program that has a `plugin` subcommand, and for the fixtures a `caller` too.
    pub(crate) fn program(self, node: &Node) -> Result<(PathBuf, Vec<String>)> {
        match self {
            Self::Tonic => Ok((node.binary().into(), Vec::new())),
            Self::GrpcGo => {
                let built = node.binary().with_file_name("../fixtures/go-plugin");
                let path = env::var_os("MOUNTSCOPE_GO_FIXTURE").map_or(built, PathBuf::from);
                ensure!(path.exists(), "{} is missing: run `cargo xtask test`", path.display());
                Ok((path, Vec::new()))
            }
            Self::GrpcCore => {
                let script = format!("{SHARED}/csi_fixture.py");
                if !fs::exists(&script)? {
                    fs::write(&script, include_str!("../../fixtures/python/csi_fixture.py"))?;
                }
                Ok(("/usr/bin/python3".into(), vec![script]))
            }
        }
    }
}

/// How a plugin is deployed. [`DriverSpec::new`] gives a correct deployment.
#[derive(Clone)]
pub struct DriverSpec {
    pub name: String,
    pub implementation: Implementation,
    /// Where the node sees the plugin's socket.
    pub socket_folder: PathBuf,
    /// The folders, relative to kubelet's root, that the container mounts.
    pub kubelet_folders: Vec<&'static str>,
    pub propagation: Propagation,
    pub stages: bool,
    /// Whether it serves the controller's calls too.
    pub controller: bool,
    /// Whether a sidecar owns the socket and passes its bytes on.
    pub behind_proxy: bool,
    /// Whether the plugin is asked its name once it listens, as its registrar would.
    pub registers: bool,
    /// Whether the plugin has CAP_SYS_ADMIN.
    pub privileged: bool,
    /// Whether it has a network namespace of its own, with nothing in it, as without `hostNetwork`.
    pub has_own_network: bool,
    /// In place of the node's PATH.
    pub search_path: Option<&'static str>,
    pub container: Container,
}

impl Default for DriverSpec {
    fn default() -> Self {
        Self::new("disk.example.org")
    }
}

impl DriverSpec {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            implementation: Implementation::default(),
            socket_folder: Path::new(KUBELET_ROOT).join("plugins").join(name),
            kubelet_folders: vec![""],
            propagation: Propagation::Bidirectional,
            stages: true,
            controller: false,
            behind_proxy: false,
            registers: true,
            privileged: true,
            has_own_network: false,
            search_path: None,
            container: Container::default(),
        }
    }

    /// Puts a shell script into the plugin's image, in place of any program of that name.
    pub fn with_program(mut self, name: &str, script: &str) -> Self {
        self.container.replace_program(name, Some(script));
        self
    }

    pub fn without_program(mut self, name: &str) -> Self {
        self.container.replace_program(name, None);
        self
    }

    /// Adds a `systemd-run` that hands its command to [`Node::start_spawner`].
    pub fn with_systemd_run(self) -> Self {
        self.with_program("systemd-run", &format!(r#"{PLUGIN} spawn "$@""#))
    }

    /// Makes mkfs.ext4 wait at the gate before it formats.
    pub fn with_slow_mkfs(self, gate: &Gate) -> Self {
        self.with_program("mkfs.ext4", &format!("{}\nmke2fs -t ext4 \"$@\"", gate.shell_wait()))
    }

    pub fn start(&self, node: &Node) -> Result<Driver> {
        fs::create_dir_all(&self.socket_folder)?;
        let endpoint = if self.behind_proxy { SOCKET_BEHIND_PROXY } else { SOCKET };
        let process = self.serve(node, endpoint, &mut self.plugin_command(node, endpoint)?)?;
        let proxy = self.behind_proxy.then(|| {
            let mut command = self.sidecar(node, Container::default()).command(node)?;
            self.serve(node, SOCKET, command.args([PLUGIN, "proxy", SOCKET, endpoint]))
        });
        let driver = Driver {
            name: self.name.clone(),
            socket: self.on_node(SOCKET)?,
            process,
            _proxy: proxy.transpose()?,
        };
        if self.registers {
            ensure!(driver.kubelet().plugin_name()? == self.name, "the plugin gave another name");
        }
        Ok(driver)
    }

    /// Adds what every container of the plugin's pod has.
    fn sidecar(&self, node: &Node, mut container: Container) -> Container {
        container.bind(&self.socket_folder, SOCKET_FOLDER.as_ref(), Propagation::None);
        container.bind(node.binary(), PLUGIN.as_ref(), Propagation::None);
        container
    }

    fn plugin_command(&self, node: &Node, endpoint: &str) -> Result<Command> {
        let mut container = self.sidecar(node, self.container.clone());
        container.bind(node.binary(), FUSE_DAEMON.as_ref(), Propagation::None);
        for folder in &self.kubelet_folders {
            let folder = Path::new(KUBELET_ROOT).join(folder);
            fs::create_dir_all(&folder)?;
            container.bind(&folder, &folder, self.propagation);
        }
        let (program, args) = self.implementation.program(node)?;
        let inside = match self.implementation {
            Implementation::Tonic => Path::new(PLUGIN),
            Implementation::GrpcCore => &program,
            Implementation::GrpcGo => {
                let inside = Path::new("/app/go-plugin");
                container.bind(&program, inside, Propagation::None);
                inside
            }
        };
        let mut command = container.command(node)?;
        command.envs(self.search_path.map(|path| ("PATH", path)));
        if self.has_own_network {
            command.args(["unshare", "--net"]);
        }
        if !self.privileged {
            command.args(["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]);
        }
        command.arg(inside).args(args).args(["plugin", &self.name, endpoint]);
        command.args((!self.stages).then_some("--no-staging"));
        command.args(self.controller.then_some("--controller"));
        Ok(command)
    }

    fn serve(&self, node: &Node, endpoint: &str, command: &mut Command) -> Result<Process> {
        let socket = self.on_node(endpoint)?;
        if socket.exists() {
            fs::remove_file(&socket)?;
        }
        let mut process = node.spawn(&self.name, command)?;
        process.await_ready("the plugin's socket", || UnixStream::connect(&socket).is_ok())?;
        Ok(process)
    }

    fn on_node(&self, endpoint: &str) -> Result<PathBuf> {
        Ok(self.socket_folder.join(Path::new(endpoint).strip_prefix(SOCKET_FOLDER)?))
    }
}

/// A running plugin, killed on drop.
pub struct Driver {
    pub name: String,
    pub socket: PathBuf,
    pub process: Process,
    _proxy: Option<Process>,
}

impl Driver {
    pub fn kubelet(&self) -> Kubelet {
        Kubelet::new(KUBELET_ROOT.as_ref(), &self.name, &self.socket)
    }

    /// Kills the daemons of the plugin's FUSE volumes.
    pub fn kill_fuse_daemons(&self) -> Result<()> {
        let is_daemon = |stat: &Stat| {
            stat.ppid == self.process.pid().cast_signed() && FUSE_DAEMON.ends_with(&stat.comm)
        };
        let all: Vec<_> = all_processes()?
            .filter_map(|process| process.ok()?.stat().ok())
            .filter(is_daemon)
            .collect();
        ensure!(!all.is_empty(), "the plugin has no FUSE daemon");
        Ok(all.iter().try_for_each(|own| kill(Pid::from_raw(own.pid), Signal::SIGKILL))?)
    }

    /// Starts its registrar, which tells kubelet that the plugin's socket is at `endpoint`.
    pub fn register(&self, node: &Node, endpoint: &Path) -> Result<Process> {
        let mut command = Command::new(node.binary());
        command
            .arg("registrar")
            .args([&self.socket, endpoint])
            .arg(format!("{KUBELET_ROOT}/plugins_registry"));
        node.spawn("registrar", &mut command)
    }
}
