//! What to ask the node before a work is judged.

use nix::errno::Errno;

use super::Engine;
use super::work::Work;
use crate::diagnose::{Case, State, Step};
use crate::model::csi::{Operation, Outcome};
use crate::model::facts::{LeakSearch, Survey};
use crate::model::layout;
use crate::model::signs::Sign;

const MAX_DEVICES: usize = 64;
const MAX_RUNNING: usize = 16;

impl Engine {
    pub(super) fn survey_for(&self, work: &Work, state: State) -> Survey {
        let plugin = self
            .plugins
            .get(work.plugin)
            .or_else(|| self.plugins.of_driver(&work.driver).map(|(_, plugin)| plugin));
        // A volume that outlives its plugin's process is the next one's.
        let running = plugin.and_then(|plugin| plugin.process);
        let plugin = plugin.filter(|_| !work.method.is_empty() || state == State::Succeeded);
        let mut survey = Survey {
            caller: Some(work.caller),
            plugin: if plugin.is_some() {
                running
            } else {
                work.method.is_empty().then_some(work.caller)
            },
            backends: plugin.map(|plugin| plugin.backends.clone()).unwrap_or_default(),
            path: work.request.path.clone(),
            staging: work.request.staging.clone(),
            folders: work.pod_folder().into_iter().collect(),
            ..Survey::default()
        };
        let trail = self.likely_trail(work.id);
        let message = work.outcome.as_ref().map_or("", Outcome::message);
        let used = trail.devices().map(|(path, step)| (path, Some(step.process)));
        let named = Case::named_devices(&work.request, message).map(|path| (path, None));
        // An unclaimed step may have reached the same device by a link.
        let unclaimed =
            self.candidates(work).into_iter().flat_map(|family| self.steps.members(family));
        let links = unclaimed
            .flat_map(|step| step.action.devices())
            .filter(|path| layout::parent(path) != "/dev");
        for (path, user) in used.chain(named).chain(links.map(|path| (path, None))) {
            if survey.devices.len() < MAX_DEVICES
                && survey.devices.iter().all(|(known, _)| known != path)
            {
                survey.devices.push((path.to_owned(), user));
            }
        }

        if state == State::Succeeded {
            if work.operation.mounts() {
                survey.check_metadata = work
                    .after
                    .unwanted_since
                    .is_some_and(|since| self.now - since >= self.settings.stall_after);
                survey.find_bare_binds =
                    work.method.is_empty() && work.operation == Operation::Publish;
                survey.find_daemons = self.daemon_hints(work, trail.steps());
            } else if work.is_judged {
                survey.find_leaks = Some(LeakSearch {
                    mount: work.after.mount.clone(),
                    suspects: work.after.leaked_to.clone(),
                });
            }
            return survey;
        }
        let failed_with = |errno| trail.steps().any(|step| step.errno() == Some(errno));
        survey.find_users = failed_with(Errno::EBUSY)
            || trail.steps().any(|step| step.failed() && Sign::Busy.is_in(&step.output));
        survey.count_mounts = failed_with(Errno::ENOSPC);
        survey.running = trail
            .blocking()
            .rev()
            .take(MAX_RUNNING)
            .map(|step| (step.id, step.process.pid, step.syscall().is_some()))
            .collect();
        // Where helpers run in another namespace, the plugin's own files say nothing.
        let own_namespace = survey.plugin.map(|process| process.mount_namespace);
        if trail.steps().all(|step| Some(step.process.mount_namespace) == own_namespace) {
            let mounted =
                trail.steps().rev().filter_map(Step::syscall).map(|syscall| &*syscall.fstype);
            let fs_type = mounted
                .chain([&*work.request.fs_type])
                .find(|name| !name.is_empty())
                .unwrap_or("ext4");
            let stem = fs_type.split(['.', '/']).next().unwrap_or_default();
            survey.programs = vec![
                "blkid".into(),
                "mount".into(),
                format!("mkfs.{stem}"),
                format!("mount.{stem}"),
            ];
        }
        survey
    }

    /// `None` for a bind of a staged mount, whose daemon is followed there.
    fn daemon_hints<'a>(
        &self,
        work: &Work,
        steps: impl Iterator<Item = &'a Step>,
    ) -> Option<Vec<u32>> {
        let staged = self
            .works
            .settled_at(&work.request.staging)
            .and_then(|stage| stage.after.mount.as_ref());
        let mut pids: Vec<u32> = work.after.daemons.iter().map(|daemon| daemon.pid).collect();
        let mut mounted_fuse = false;
        for step in steps {
            mounted_fuse |=
                step.syscall().is_some_and(|syscall| syscall.fstype.starts_with("fuse"));
            pids.push(step.process.pid);
        }
        (mounted_fuse
            || !work.after.daemons.is_empty()
            || !staged.is_some_and(|mount| mount.is_fuse()))
        .then_some(pids)
    }
}
