//! The work behind each call on a volume.

use std::collections::HashMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use tonic::Status;

use super::error::{Verbatim, go_style_error};
use super::helper::Exit;
use super::mounter::{Mount, unmount};
use super::prelude::Performer;
use super::{FUSE_DAEMON, Prelude, Probing, Quirks, Source, Staging, device, format};
use crate::csi::VolumeCapability;
use crate::csi::volume_capability::{self, AccessType};
use crate::mount_table::is_mounted;
use crate::process::Process;
use crate::services::fuse;
use crate::wait;

/// For a device whose request names no type.
const DEFAULT_FS_TYPE: &str = "ext4";
const DIRECT_VOLUMES: &str = "/run/kata-containers/shared/direct-volumes";

/// What a stage or publish request says about its volume.
#[derive(Default)]
pub(super) struct Description {
    pub publish_context: HashMap<String, String>,
    pub volume_context: HashMap<String, String>,
    pub secrets: HashMap<String, String>,
    pub capability: Option<VolumeCapability>,
}

impl Description {
    /// Replaces each `{secret:KEY}`.
    pub(super) fn fill_in(&self, text: &str) -> String {
        let secrets = self.secrets.iter();
        secrets.fold(text.into(), |text, (key, value)| {
            text.replace(&format!("{{secret:{key}}}"), value)
        })
    }
}

/// Outlives a call, because requests to unmount or expand describe nothing.
#[derive(Default)]
pub(super) struct Volume {
    id: String,
    description: Description,
    quirks: Quirks,
    companions: Vec<Process>,
    /// A FUSE connection that it holds open.
    connection: Option<fs::File>,
}

impl Volume {
    pub(super) fn new(id: &str) -> Self {
        Self { id: id.into(), ..Self::default() }
    }

    pub(super) fn describe(&mut self, mut description: Description) -> Result<()> {
        self.quirks = Quirks::take_from(&mut description.volume_context, &self.id)?;
        self.description = description;
        Ok(())
    }

    /// What the caller is told of an error: no more than real drivers tell.
    pub(super) fn status(&self, verb: &str, path: &str, error: &anyhow::Error) -> Status {
        match error.downcast_ref() {
            Some(Verbatim { code, text }) => Status::new(*code, text),
            None => Status::internal(self.excuse(verb, path, error)),
        }
    }

    fn excuse(&self, verb: &str, path: &str, error: &anyhow::Error) -> String {
        if self.quirks.vague_errors {
            return format!("could not {verb} the volume");
        }
        let lun = self.description.publish_context.get(device::LUN_KEY);
        if let (Some(lun), Ok(device), "stage") = (lun, self.device(), verb) {
            return format!("could not format {device}(lun: {lun}), and mount it at {path}");
        }
        let status = error.downcast_ref::<Exit>().map(|exit| format!(": {exit}"));
        format!("could not {verb} volume {}{}", self.id, status.unwrap_or_default())
    }

    pub(super) fn stage(&mut self, staging: &str) -> Result<()> {
        fs::metadata(staging)?;
        let path = self.staged_at(staging);
        if self.filesystem().is_none()
            || self.quirks.staging == Staging::Nothing
            || is_mounted(path.as_ref())?
        {
            return Ok(());
        }
        fs::create_dir_all(&path)?;
        self.mount_source(&path)
    }

    pub(super) fn publish(&mut self, staging: &str, target: &str) -> Result<()> {
        self.perform(|quirks| &quirks.before_publish)?;
        if is_mounted(target.as_ref())? && !self.quirks.publish_mounts_again {
            return Ok(());
        }
        let source = if self.filesystem().is_none() {
            fs::write(target, "")?;
            self.device()?
        } else {
            fs::create_dir_all(target)?;
            if self.quirks.publish_mounts_nothing {
                return Ok(());
            }
            if self.quirks.publishes_direct_volume {
                let record = Path::new(DIRECT_VOLUMES).join(URL_SAFE.encode(target));
                fs::create_dir_all(&record)?;
                return Ok(fs::write(record.join("mountInfo.json"), "{}")?);
            }
            if staging.is_empty() || self.quirks.staging == Staging::Nothing {
                return self.mount_source(target);
            }
            let staged = self.staged_at(staging);
            fs::metadata(&staged).map_err(|error| go_style_error("stat", &staged, &error))?;
            staged
        };
        Mount { source: &source, target, fs_type: "", options: &[] }.perform(&self.quirks)
    }

    pub(super) fn unpublish(&mut self, target: &str) -> Result<()> {
        self.perform(|quirks| &quirks.before_unpublish)?;
        self.unmount_and_remove(target.as_ref())?;
        self.perform(|quirks| &quirks.after_unpublish)
    }

    pub(super) fn unstage(&mut self, staging: &str) -> Result<()> {
        self.perform(|quirks| &quirks.before_unstage)?;
        match self.quirks.staging {
            Staging::BelowPath => self.unmount_and_remove(self.staged_at(staging).as_ref())?,
            Staging::AtPath | Staging::Nothing => self.unmount_all(staging.as_ref())?,
        }
        for mut companion in self.companions.drain(..) {
            // A FUSE daemon leaves by itself once its last mount is gone.
            if matches!(self.quirks.source, Source::Fuse | Source::Daemon(_)) {
                thread::spawn(move || companion.child.wait());
            }
        }
        self.perform(|quirks| &quirks.after_unstage)
    }

    pub(super) fn expand(&mut self, path: &str) -> Result<()> {
        self.perform(|quirks| &quirks.before_expand)?;
        match self.filesystem().map(|filesystem| filesystem.fs_type.as_str()) {
            None => Ok(()),
            Some(_) if self.quirks.expands_nothing => Ok(()),
            Some("xfs") => self.quirks.launcher.check("xfs_growfs", &["-d", path]),
            Some(_) => self.quirks.launcher.check("resize2fs", &[self.device()?]),
        }
    }

    /// What NodeGetVolumeStats is to run first, without the volume's lock.
    pub(super) fn probe_for_stats(&self) -> Option<impl FnOnce() -> Result<()> + use<>> {
        let (device, quirks) =
            self.quirks.probes_for_stats.then(|| (self.device(), self.quirks.clone()))?;
        Some(move || format::probe(&device?, &quirks).map(drop))
    }

    pub(super) fn statistics_code(&self) -> Option<i32> {
        self.quirks.statistics_code
    }

    pub(super) fn complaint(&self) -> Option<String> {
        fs::read_to_string(self.quirks.condition_file.as_ref()?).ok()
    }

    /// `None` for a raw block volume.
    fn filesystem(&self) -> Option<&volume_capability::Mount> {
        match self.description.capability.as_ref()?.access_type.as_ref()? {
            AccessType::Mount(filesystem) => Some(filesystem),
            AccessType::Block(_) => None,
        }
    }

    fn device(&self) -> Result<String> {
        match &self.quirks.device {
            Some(path) => Ok(path.display().to_string()),
            None => device::find(&self.id, &self.description.publish_context),
        }
    }

    fn staged_at(&self, staging: &str) -> String {
        match self.quirks.staging {
            Staging::BelowPath => format!("{staging}/{}", self.id),
            Staging::AtPath | Staging::Nothing => staging.into(),
        }
    }

    fn mount_source(&mut self, target: &str) -> Result<()> {
        let filesystem = self.filesystem().context("not a file system volume")?.clone();
        let own_flags = self.quirks.own_flags.iter().map(|flag| self.description.fill_in(flag));
        let options: Vec<_> = filesystem.mount_flags.into_iter().chain(own_flags).collect();
        let options = options.as_slice();
        let fs_type = match (filesystem.fs_type.as_str(), &self.quirks.source) {
            ("", Source::Device) => DEFAULT_FS_TYPE,
            (fs_type, _) => fs_type,
        };
        self.perform(|quirks| &quirks.prelude)?;
        let source = match &self.quirks.source {
            Source::Fuse => return self.start_fuse(target),
            Source::Daemon(argv) => return self.start_daemon(&argv.clone(), target),
            Source::FuseSidecar(socket) => {
                fuse::mount_and_pass(target, socket)?;
                // This returns once it is served.
                return Ok(fs::metadata(target).map(drop)?);
            }
            Source::FuseSidecarLater(socket) => {
                self.connection = Some(fuse::mount_and_pass(target, socket)?);
                return Ok(());
            }
            Source::Named(source) => source.clone(),
            Source::Device if self.quirks.probing == Probing::Mounting => {
                let device = self.device()?;
                let probe = Mount { source: &device, target, fs_type, options };
                if probe.perform(&self.quirks).is_ok() {
                    return Ok(());
                }
                format::make_filesystem(&device, fs_type, &self.quirks)?;
                device
            }
            Source::Device => {
                let device = self.device()?;
                let read_only = options.iter().any(|option| option == "ro");
                format::prepare(&device, fs_type, read_only, &self.quirks)?;
                device
            }
        };
        let mount = Mount { source: &source, target, fs_type, options };
        if let Some(flag) = &self.quirks.optional_flag {
            let options = &[options, std::slice::from_ref(flag)].concat();
            if (Mount { options, ..mount }).perform(&self.quirks).is_ok() {
                return Ok(());
            }
        }
        mount.perform(&self.quirks)
    }

    fn perform(&mut self, choose: fn(&Quirks) -> &Option<Prelude>) -> Result<()> {
        let flags = self.filesystem().map(|filesystem| filesystem.mount_flags.clone());
        let mut performer = Performer {
            launcher: self.quirks.launcher,
            description: &self.description,
            mount_flags: &flags.unwrap_or_default(),
            companions: &mut self.companions,
        };
        choose(&self.quirks).as_ref().map_or(Ok(()), |prelude| performer.perform(prelude))
    }

    fn start_daemon(&mut self, argv: &[String], target: &str) -> Result<()> {
        let args = argv[1..].iter().map(|arg| arg.replace("{target}", target));
        let mut command = self.quirks.launcher.command(&argv[0])?;
        command.args(args.map(|arg| self.description.fill_in(&arg))).stdin(Stdio::null());
        // Through a pipe, as in a container: the plugin's own log is a file.
        let (mut output, writer) = io::pipe()?;
        let mut daemon = Process::spawn(command.stdout(writer.try_clone()?).stderr(writer))?;
        thread::spawn(move || io::copy(&mut output, &mut io::stderr()));
        wait::until("the FUSE mount", || {
            // One that goes into the background exits with 0.
            if let Some(status) = daemon.child.try_wait()? {
                ensure!(status.success(), Exit(status));
            }
            Ok(is_mounted(target.as_ref())?)
        })?;
        // s3fs mounts first and then asks its server. This returns once it serves, or has given up.
        if fs::metadata(target).is_err() || !is_mounted(target.as_ref())? {
            bail!(Exit(daemon.await_exit()?));
        }
        self.companions.push(daemon);
        Ok(())
    }

    fn start_fuse(&mut self, target: &str) -> Result<()> {
        let mut command = Command::new(FUSE_DAEMON);
        self.companions.push(Process::spawn(command.args(["fuse", target]).stdin(Stdio::null()))?);
        wait::until("the FUSE mount", || Ok(is_mounted(target.as_ref())?))
    }

    fn unmount_all(&self, path: &Path) -> Result<()> {
        while !self.quirks.never_unmounts && is_mounted(path)? {
            unmount(path, &self.quirks)?;
        }
        Ok(())
    }

    fn unmount_and_remove(&self, path: &Path) -> Result<()> {
        self.unmount_all(path)?;
        if !self.quirks.never_unmounts && path.exists() {
            fs::remove_dir(path).or_else(|_| fs::remove_file(path))?;
        }
        Ok(())
    }
}
