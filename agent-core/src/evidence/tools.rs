//! One entry for each program that the agent understands.

use super::Sign;
use crate::words::{REDACTED, Text};

/// What a run of a program is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Says what is on a device.
    Probe,
    Format,
    Check,
    Resize,
    Mount,
    Unmount,
    /// Talks to a storage server, to get a device.
    Connect,
    /// Undoes earlier work, as a plugin does after a failure.
    CleanUp,
    /// Answers a question, and any exit code is an answer.
    Query,
    /// Runs another program, and passes its exit code on.
    Wrapper,
    Other,
}

/// Which of a program's arguments are known to be no secret.
#[derive(Clone, Copy, PartialEq)]
pub enum Safe {
    All,
    /// The values of these options, and the words that follow no option.
    OperandsAnd(&'static str),
    /// Only what is safe for any program: options' names, devices and volumes' paths.
    Nothing,
}

/// How a program names the files that it works on, which may be a tenant's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileNames {
    /// Those at and below its operands, on stdout and in its complaints.
    OfOperands,
    /// The same for any that a process has open.
    Open,
}

impl FileNames {
    pub fn of(program: &str) -> Option<Self> {
        const OF_OPERANDS: &str = "ls dir vdir find tree du ncdu stat file realpath tar bsdtar cpio \
            zip unzip rsync cp mv rm shred chown chgrp chmod chcon chattr lsattr restorecon setfiles \
            getfacl setfacl getfattr setfattr filefrag md5sum sha1sum sha256sum sha512sum debugfs \
            xfs_ncheck xfsdump xfsrestore";
        match program {
            "lsof" | "fuser" | "lsfd" | "lslocks" => Some(Self::Open),
            _ => OF_OPERANDS.split(' ').any(|name| name == program).then_some(Self::OfOperands),
        }
    }
}

/// Lists of words are divided by spaces.
pub struct Tool {
    /// Programs' names, up to the first dot.
    names: &'static str,
    role: Role,
    /// Its runs are traced on the whole node, and not only below plugins.
    is_traced: bool,
    /// The first entry with a word among the arguments gives the run another role.
    modes: &'static [(&'static str, Role)],
    /// Exit codes that only answer a question, with a word that must be among the arguments.
    answers: &'static [(&'static str, &'static [i32])],
    meanings: &'static [(i32, &'static str)],
    /// Exit codes that show as much as words would.
    signs: &'static [(i32, Sign)],
    /// Other arguments that rules read.
    keywords: &'static str,
    /// The options whose values are its server's address and port.
    server_options: &'static str,
    /// How the kernel's lines about its work start.
    kernel_prefixes: &'static str,
    /// It serves a FUSE mount, when it is given a mount point.
    pub serves_fuse: bool,
    pub safe_arguments: Safe,
    /// With one of these among its arguments, it prints no key on stdout.
    safe_stdout: Option<&'static str>,
}

const fn tool(names: &'static str, role: Role) -> Tool {
    Tool {
        names,
        role,
        is_traced: false,
        modes: &[],
        answers: &[],
        meanings: &[],
        signs: &[],
        keywords: "",
        server_options: "",
        kernel_prefixes: "",
        serves_fuse: false,
        safe_arguments: Safe::Nothing,
        safe_stdout: None,
    }
}

/// It takes no key in its arguments, and prints none.
const fn keyless(names: &'static str, role: Role) -> Tool {
    Tool { safe_arguments: Safe::All, safe_stdout: Some(ALWAYS), ..tool(names, role) }
}

const fn traced(names: &'static str, role: Role) -> Tool {
    Tool { is_traced: true, ..keyless(names, role) }
}

/// In place of a word, for any run.
const ALWAYS: &str = "";
static UNKNOWN: Tool = tool("", Role::Other);

static TOOLS: &[Tool] = &[
    Tool {
        // 2 is for a blank device, and also for one that could not be read.
        answers: &[(ALWAYS, &[2])],
        meanings: &[
            (4, "wrong usage, or another error"),
            (8, "the device has conflicting signatures"),
        ],
        keywords: "-p --probe TYPE -sTYPE PTTYPE -sPTTYPE value -ovalue",
        ..traced("blkid", Role::Probe)
    },
    Tool { modes: &[("FSTYPE NAME,FSTYPE", Role::Probe)], ..traced("lsblk", Role::Query) },
    traced("mkfs mke2fs", Role::Format),
    Tool {
        // 1 to 3: errors were repaired. A dry run gives 8 for a device with no filesystem.
        answers: &[(ALWAYS, &[1, 2, 3]), ("-n", &[8])],
        meanings: &[(4, "errors were left uncorrected"), (8, "it could not check the device")],
        ..traced("fsck e2fsck", Role::Check)
    },
    Tool {
        meanings: &[(2, "the log must be replayed first")],
        ..traced("xfs_repair", Role::Check)
    },
    traced("resize2fs xfs_growfs", Role::Resize),
    Tool { keywords: "bind --bind --rbind", ..traced("mount", Role::Mount) },
    traced("umount", Role::Unmount),
    Tool {
        modes: &[("-u -uz -zu -uq -uqz --unmount", Role::Unmount)],
        ..traced("fusermount fusermount3", Role::Mount)
    },
    Tool {
        serves_fuse: true,
        ..tool(
            "s3fs rclone geesefs goofys mount-s3 gcsfuse blobfuse blobfuse2 ossfs cosfs obsfs \
             juicefs weed ceph-fuse glusterfs sshfs cvmfs2 alluxio-fuse mfsmount",
            Role::Other,
        )
    },
    Tool {
        modes: &[("--logout -u delete", Role::CleanUp)],
        // 15: the session exists already. 21: there is no such session or record.
        answers: &[(ALWAYS, &[15]), ("session", &[21]), ("show", &[21])],
        meanings: &[
            (4, "a transport error"),
            (5, "the login failed"),
            (6, "its node database cannot be read or written"),
            (7, "an argument is invalid"),
            (8, "the connection timed out"),
            (11, "the target did not answer in time"),
            (12, "a kernel module is not loaded"),
            (13, "it must run as root"),
            (15, "the session exists already"),
            (18, "iscsid does not answer"),
            (19, "the target refused the login"),
            (20, "it cannot connect to iscsid"),
            (21, "it found no such record, session or target"),
            (24, "authentication failed"),
        ],
        signs: &[
            (8, Sign::Unreachable),
            (12, Sign::NoSuchModule),
            (15, Sign::AlreadyDone),
            (18, Sign::ServiceDown),
            (20, Sign::ServiceDown),
            (24, Sign::Unauthorized),
        ],
        keywords: "--login -l discovery",
        server_options: "-p --portal",
        kernel_prefixes: "connection session iscsi",
        safe_arguments: Safe::OperandsAnd(
            "-m --mode -T --targetname -p --portal -I --interface -o --op -t --type -n --name -r --sid -P --print",
        ),
        // Other modes print the node's record, which has its CHAP secrets.
        safe_stdout: Some("--login -l --logout -u discovery"),
        ..traced("iscsiadm", Role::Connect)
    },
    Tool {
        modes: &[
            ("disconnect", Role::CleanUp),
            ("list list-subsys id-ctrl id-ns version", Role::Query),
        ],
        // Before version 2 its exit code is an errno.
        signs: &[(110, Sign::Unreachable), (111, Sign::Unreachable), (114, Sign::AlreadyDone)],
        keywords: "tcp rdma fc connect connect-all discover",
        server_options: "-a --traddr -s --trsvcid",
        kernel_prefixes: "nvme",
        safe_arguments: Safe::OperandsAnd(
            "-t --transport -a --traddr -s --trsvcid -n --nqn -q --hostnqn -d --device -o --output-format -l --ctrl-loss-tmo",
        ),
        safe_stdout: Some("connect connect-all discover disconnect list list-subsys"),
        ..traced("nvme", Role::Connect)
    },
    Tool {
        modes: &[("unmap", Role::CleanUp), ("showmapped list-mapped list", Role::Query)],
        meanings: &[
            (2, "the image, its pool or a monitor's address is not found"),
            (6, "the kernel cannot map it"),
            (13, "the cluster refused its key"),
            (16, "the image is in use"),
            // rbd passes on any failure of rbd-nbd as 22. rbd-nbd itself only gives 1.
            (22, "an argument or a map option is invalid, or rbd-nbd has failed"),
            (108, "this client is on the cluster's blocklist"),
            (110, "the cluster did not answer in time"),
        ],
        signs: &[(13, Sign::Unauthorized), (110, Sign::Unreachable)],
        server_options: "-m",
        kernel_prefixes: "rbd libceph",
        keywords: "map",
        safe_arguments: Safe::OperandsAnd(
            "-m --id --user -p --pool --namespace --image -t --device-type --format",
        ),
        safe_stdout: Some("map unmap showmapped list-mapped list"),
        ..traced("rbd rbd-nbd", Role::Connect)
    },
    Tool {
        modes: &[("secondary down", Role::CleanUp), ("status role cstate dstate", Role::Query)],
        meanings: &[
            (11, "the change of state was refused"),
            (17, "no up-to-date data is available"),
        ],
        kernel_prefixes: "drbd",
        safe_arguments: Safe::OperandsAnd("--"),
        safe_stdout: Some("status role cstate dstate"),
        ..tool("drbdadm drbdsetup", Role::Connect)
    },
    Tool {
        modes: &[("close luksClose", Role::CleanUp)],
        answers: &[("isLuks", &[1]), ("status", &[4])],
        meanings: &[
            (2, "the key is wrong, or it lacks a permission"),
            (4, "no such device"),
            (5, "it is open or busy"),
        ],
        signs: &[(2, Sign::KeyRejected)],
        keywords: "open luksOpen resize",
        kernel_prefixes: "device-mapper",
        safe_stdout: Some("open luksOpen resize close luksClose status"),
        ..traced("cryptsetup", Role::Other)
    },
    Tool {
        modes: &[("-d --detach", Role::CleanUp), ("-j --associated -l --list -a", Role::Query)],
        ..traced("losetup", Role::Other)
    },
    Tool {
        modes: &[("remove", Role::CleanUp), ("info ls status table deps", Role::Query)],
        // A table or a message can have the key of an encrypted device.
        keywords: "create reload suspend resume message",
        safe_arguments: Safe::Nothing,
        safe_stdout: Some("info ls status deps"),
        ..traced("dmsetup", Role::Other)
    },
    Tool {
        modes: &[("-f -F", Role::CleanUp), ("-l -ll -c", Role::Query)],
        ..traced("multipath", Role::Other)
    },
    Tool { modes: &[("-n --no-act", Role::Query)], ..traced("wipefs", Role::Other) },
    Tool { modes: &[("list get", Role::Query)], ..traced("zfs", Role::Other) },
    Tool { modes: &[("resize", Role::Resize)], ..traced("btrfs", Role::Other) },
    Tool {
        kernel_prefixes: "device-mapper",
        ..keyless("lvm lvchange vgchange lvcreate lvextend lvresize", Role::Other)
    },
    Tool { modes: &[("show list", Role::Query)], ..keyless("multipathd", Role::Other) },
    keyless("modprobe", Role::Other),
    traced("blockdev dumpe2fs sfdisk tune2fs xfs_admin xfs_io", Role::Other),
    keyless("rm rmdir", Role::CleanUp),
    tool("findmnt grep egrep pgrep test [ dmesg", Role::Query),
    keyless("mountpoint pidof which stat ls readlink lsof fuser lsmod df", Role::Query),
    keyless("selinuxenabled udevadm lvs vgs pvs lvdisplay", Role::Query),
    Tool {
        // mount-utils tests for systemd by running true.
        modes: &[("true", Role::Query)],
        ..tool("systemd-run", Role::Wrapper)
    },
    tool(
        "sh bash dash ash env nsenter chroot sudo timeout nice ionice busybox toybox",
        Role::Wrapper,
    ),
];

fn has_word(words: &str, args: &[Text]) -> bool {
    words == ALWAYS || args.iter().any(|arg| words.split(' ').any(|word| word == &**arg))
}

impl Tool {
    pub fn of(program: &str) -> &'static Self {
        let stem = program.split('.').next().unwrap_or(program);
        TOOLS.iter().find(|tool| tool.names.split(' ').any(|name| name == stem)).unwrap_or(&UNKNOWN)
    }

    /// The programs that are traced on the whole node, by their names up to the first dot.
    pub fn storage_helpers() -> impl Iterator<Item = &'static str> {
        TOOLS.iter().filter(|tool| tool.is_traced).flat_map(|tool| tool.names.split(' '))
    }

    /// Whether the program checks a filesystem, and so reports on its damaged files by name.
    pub fn checks_files(program: &str) -> bool {
        Self::of(program).role == Role::Check
            || program.ends_with("fsck")
            || ["btrfs", "btrfsck", "ntfsfix", "xfs_scrub", "xfs_db"].contains(&program)
    }

    pub fn is_known(&self) -> bool {
        !self.names.is_empty()
    }

    pub fn role_with(&self, args: &[Text]) -> Role {
        let mode = self.modes.iter().find(|(words, _)| has_word(words, args));
        mode.map_or(self.role, |(_, role)| *role)
    }

    pub fn is_answer(&self, args: &[Text], code: i32) -> bool {
        // A shell's codes for a program that it could not start.
        let is_query = self.role_with(args) == Role::Query && ![126, 127].contains(&code);
        is_query
            || self.answers.iter().any(|(word, own)| own.contains(&code) && has_word(word, args))
    }

    /// Whether these arguments make the run a question.
    pub fn asks(&self, args: &[Text]) -> bool {
        self.answers.iter().any(|(word, _)| *word != ALWAYS && has_word(word, args))
    }

    pub fn has_safe_stdout(&self, args: &[Text]) -> bool {
        self.safe_stdout.is_some_and(|words| has_word(words, args))
    }

    /// A wrapper's stderr is that of whatever it runs.
    pub fn has_safe_stderr(&self) -> bool {
        self.is_known() && self.role != Role::Wrapper
    }

    pub fn meaning(&self, code: i32) -> Option<&'static str> {
        self.meanings.iter().find(|(own, _)| *own == code).map(|(_, meaning)| *meaning)
    }

    pub fn sign(&self, code: i32) -> Option<Sign> {
        self.signs.iter().find(|(own, _)| *own == code).map(|(_, sign)| *sign)
    }

    /// The server that its arguments name, with the port if they give one.
    pub fn server(&self, args: &[Text]) -> Option<String> {
        let value = |option: &str| {
            let joined = args.iter().find_map(|arg| arg.strip_prefix(option)?.strip_prefix('='));
            joined.or_else(|| Some(&*args.windows(2).find(|pair| *pair[0] == *option)?[1]))
        };
        let parts: Vec<&str> = self.server_options.split_whitespace().filter_map(value).collect();
        Some(parts.join(":")).filter(|server| !server.is_empty() && !server.contains(REDACTED))
    }

    /// Whether a line of the kernel's log is from the part of the kernel that it drives.
    pub fn drives(&self, line: &str) -> bool {
        self.kernel_prefixes.split_whitespace().any(|start| line.trim_start().starts_with(start))
    }

    /// Whether rules read this argument, so that redaction has to leave it.
    pub fn reads(&self, arg: &str) -> bool {
        let modes = self.modes.iter().map(|(words, _)| *words);
        let lists = modes.chain(self.answers.iter().map(|(word, _)| *word)).chain([self.keywords]);
        !arg.is_empty() && lists.flat_map(|words| words.split(' ')).any(|word| word == arg)
    }
}
