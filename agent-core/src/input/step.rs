//! What a plugin does for a call: the programs it runs and the mount syscalls it makes.

use std::time::Duration;

use linux_errnos::x86_64::Errno;
use serde::{Deserialize, Serialize};

use crate::evidence::tools::{Role, Tool};
use crate::evidence::{self, Evidence, Signal};
use crate::filesystems::{is_network_filesystem, server_of};
use crate::ids::{Process, StepId};
use crate::input::orchestrator;
use crate::time::Moment;
use crate::words::{self, Text};
use crate::{is_default, paths};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Exec { program: Text, args: Vec<Text> },
    Syscall(Syscall),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Syscall {
    pub name: String,
    pub effect: Effect,
    #[serde(skip_serializing_if = "is_default")]
    pub source: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub target: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub fstype: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub options: Text,
    /// Whether the process had CAP_SYS_ADMIN, without which the kernel refuses to mount.
    #[serde(skip_serializing_if = "is_default")]
    pub is_privileged: Option<bool>,
}

/// What a syscall does, whichever mount API it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Works on a filesystem or a mount that is not attached yet.
    #[default]
    Prepare,
    /// Passes one option to a filesystem.
    SetOption,
    Mount,
    Bind,
    /// Changes a mount's flags or propagation.
    Change,
    Unmount,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(i32),
    Killed(i32),
    OomKilled,
    /// The process went on as another program, as nsenter does.
    Replaced,
    Returned,
    /// A syscall failed, or the execve that was to start a program.
    Errno(i32),
    /// The record of its end was lost.
    Unseen,
}

impl Ending {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Exited(0) | Self::Replaced | Self::Returned | Self::Unseen)
    }

    pub fn errno(self) -> Option<Errno> {
        // A signal leaves one of the kernel's own restart codes, which the process never sees.
        const RESTART: std::ops::RangeInclusive<i32> = 512..=516;
        match self {
            Self::Errno(number) if RESTART.contains(&number) => Some(Errno::EINTR),
            Self::Errno(number) => Some(Errno::new(number)),
            _ => None,
        }
    }

    pub fn errno_name(self) -> Option<String> {
        self.errno().map(|errno| errno.name().unwrap_or("UnknownErrno").to_owned())
    }

    pub fn signal_name(self) -> Option<String> {
        // In the order of Linux's numbers, which are not those of macOS.
        const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
            STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
        match self {
            Self::Killed(number) => {
                let name = (1..).zip(NAMES.split(' ')).find(|(own, _)| *own == number);
                Some(name.map_or_else(|| number.to_string(), |(_, name)| format!("SIG{name}")))
            }
            Self::OomKilled => Some("SIGKILL".to_owned()),
            _ => None,
        }
    }

    /// Completes "mkfs …".
    pub fn describe(self) -> String {
        match (self, self.errno(), self.signal_name()) {
            (Self::Exited(code), ..) => format!("exited with code {code}"),
            (_, Some(errno), _) => {
                format!("failed with {errno:?} ({})", errno.description().unwrap_or("unknown"))
            }
            (_, _, Some(signal)) => format!("was killed by {signal}"),
            _ => "ended".to_owned(),
        }
    }
}

impl Action {
    /// `None` for a syscall.
    pub fn role(&self) -> Option<Role> {
        self.syscall().is_none().then(|| Tool::of(self.name()).role_with(self.args()))
    }

    pub fn syscall(&self) -> Option<&Syscall> {
        match self {
            Self::Exec { .. } => None,
            Self::Syscall(syscall) => Some(syscall),
        }
    }

    pub fn unmounts(&self) -> bool {
        self.role() == Some(Role::Unmount)
            || self.syscall().is_some_and(|syscall| syscall.effect == Effect::Unmount)
    }

    /// The program's or the syscall's name.
    pub fn name(&self) -> &str {
        match self {
            Self::Exec { program, .. } => program,
            Self::Syscall(syscall) => &syscall.name,
        }
    }

    pub fn args(&self) -> &[Text] {
        match self {
            Self::Exec { args, .. } => args,
            Self::Syscall(_) => &[],
        }
    }

    /// The strings that say what the step acts on.
    pub fn operands(&self) -> impl Iterator<Item = &str> {
        let of_syscall = self.syscall().into_iter().flat_map(|s| [&s.source, &s.target]);
        self.args().iter().chain(of_syscall).map(|text| &**text).filter(|text| !text.is_empty())
    }

    /// The paths that the step names, also within a shell's command, the last one first.
    pub fn paths(&self) -> Vec<&str> {
        let commands = self.args().iter().filter(|arg| arg.contains([' ', '=']));
        let whole = self.operands().filter(|operand| operand.starts_with('/'));
        let mut paths: Vec<&str> =
            commands.flat_map(|arg| words::paths(arg)).chain(whole).collect();
        paths.reverse();
        paths
    }

    /// The path that a mount or an unmount acts on.
    pub fn target(&self) -> Option<&str> {
        match (self.syscall(), self.role()) {
            (Some(syscall), _) => Some(&*syscall.target).filter(|target| !target.is_empty()),
            (_, Some(Role::Mount | Role::Unmount)) => self.paths().first().copied(),
            _ => None,
        }
    }

    /// The devices that the step uses. Links to them need not be in `/dev`.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        let mut absolute = self.operands().filter(|operand| operand.starts_with('/'));
        let asks_for_bind = |arg: &Text| arg.contains("bind") || ["-B", "-R"].contains(&&**arg);
        let by_position = match (self.role(), self.syscall()) {
            (Some(Role::Probe | Role::Format | Role::Check), _) => absolute.last(),
            (Some(Role::Mount), _) if !self.args().iter().any(asks_for_bind) => {
                absolute.next().filter(|_| absolute.next().is_some())
            }
            (_, Some(syscall)) if syscall.uses_filesystem() => Some(&*syscall.source),
            _ => None,
        };
        let outside_dev = by_position.filter(|path| {
            path.starts_with('/')
                && !["//", "/dev/", "/proc/"].iter().any(|start| path.starts_with(start))
                && orchestrator::parse(path).is_none()
        });
        self.operands().filter(|operand| paths::is_device(operand)).chain(outside_dev)
    }
}

impl Syscall {
    fn uses_filesystem(&self) -> bool {
        !matches!(self.effect, Effect::Bind | Effect::Change)
            && !["", "none", "tmpfs", "overlay"].contains(&&*self.fstype)
            && !crate::filesystems::is_fuse(&self.fstype)
    }

    pub fn is_network(&self) -> bool {
        is_network_filesystem(&self.fstype)
    }

    pub fn server(&self) -> Option<&str> {
        server_of(&self.source).filter(|_| self.is_network())
    }

    /// libmount tests for the new mount API with calls that name nothing, and that must fail.
    pub fn is_feature_test(&self, ending: Ending) -> bool {
        let names_nothing = [&self.source, &self.target, &self.fstype].iter().all(|s| s.is_empty());
        let errno = ending.errno();
        names_nothing
            && match &*self.name {
                "fsopen" => errno == Some(Errno::EFAULT),
                "mount_setattr" => matches!(errno, Some(Errno::EINVAL | Errno::EBADF)),
                _ => false,
            }
    }
}

/// What ties a step to its call.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Link {
    #[strum(to_string = "it names the call's path")]
    Path,
    #[strum(to_string = "its goroutine named the call's path or volume")]
    Goroutine,
    #[strum(to_string = "its thread had just named the call's path or volume")]
    Thread,
    #[strum(to_string = "it uses the same device as another step of the call")]
    Device,
    #[strum(to_string = "it shares a name with the request or the reply")]
    Name,
    #[strum(to_string = "the reply quotes its output")]
    Quote,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub id: StepId,
    pub parent: Option<StepId>,
    /// The first step of the helper, or of the mount, that this one is part of.
    pub group: StepId,
    pub process: Process,
    pub action: Action,
    /// The action's, which is asked for often.
    pub role: Option<Role>,
    pub began: Moment,
    pub ended: Option<(Moment, Ending)>,
    pub output: Evidence,
    pub read_nothing: bool,
    /// `None` for a step that at most timing ties to a call.
    pub link: Option<Link>,
}

impl Step {
    pub fn end(&self) -> Option<Moment> {
        self.ended.map(|(at, _)| at)
    }

    pub fn ending(&self) -> Option<Ending> {
        self.ended.map(|(_, ending)| ending)
    }

    pub fn took(&self, now: Moment) -> Duration {
        self.end().unwrap_or(now) - self.began
    }

    pub fn errno(&self) -> Option<Errno> {
        self.ending()?.errno()
    }

    pub fn exit_code(&self) -> Option<i32> {
        match self.ending()? {
            Ending::Exited(code) => Some(code),
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        self.action.name()
    }

    pub fn syscall(&self) -> Option<&Syscall> {
        self.action.syscall()
    }

    pub fn is(&self, role: Role) -> bool {
        self.role == Some(role)
    }

    pub fn succeeded(&self) -> bool {
        matches!(self.ending(), Some(Ending::Exited(0) | Ending::Returned))
    }

    pub fn failed(&self) -> bool {
        self.ending().is_some_and(Ending::is_failure)
    }

    /// It has made a mount appear.
    pub fn attached(&self) -> bool {
        let effect = self.syscall().map(|syscall| syscall.effect);
        self.succeeded() && matches!(effect, Some(Effect::Mount | Effect::Bind))
    }

    pub fn unmounts(&self) -> bool {
        self.action.unmounts()
    }

    pub fn mounts(&self) -> bool {
        self.is(Role::Mount) || (self.syscall().is_some() && !self.unmounts())
    }

    /// It logs in, connects or maps, where other runs of its tool only keep records.
    pub fn makes_session(&self) -> bool {
        const WORDS: [&str; 7] =
            ["--login", "-l", "connect", "connect-all", "map", "up", "primary"];
        self.is(Role::Connect) && self.action.args().iter().any(|arg| WORDS.contains(&&**arg))
    }

    pub fn is_surely_the_calls(&self) -> bool {
        !matches!(self.link, None | Some(Link::Thread | Link::Quote))
    }

    pub fn is_quoted_in(&self, error: &Evidence) -> bool {
        error.signals.contains(&Signal::Quotes(self.id))
            || (self.failed()
                && evidence::quotable(&self.output.text).any(|line| error.text.contains(line)))
    }
}

#[derive(Clone, Debug)]
pub struct KernelLine {
    pub at: Moment,
    pub evidence: Evidence,
}
