//! Secrets that no request has carried reach no observation, and so no event and no recording.

use bytemuck::Zeroable;
use mountscope::capture::{Capture, Output};
use mountscope::kernel::records::{Body, Record};
use mountscope_core::ids::ProcessId;
use mountscope_core::time::Moment;
use mountscope_ebpf::record::{Executed, Exited, Header, Printed};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// `@` stands for the secret.
const ARGUMENTS: [&str; 12] = [
    "@",
    "--flag @",
    "--flag=@",
    "-x @",
    "-x@",
    "-flag=@",
    "KEY=@",
    "login admin @",
    "user:@",
    "https://host/?k=@",
    "/dev/sdc @",
    r#"{"k":"@"}"#,
];
/// `%` stands for the command.
const WRAPPERS: [&[&str]; 9] = [
    &[],
    &["env"],
    &["env", "TOKEN=@"],
    &["nsenter", "--mount=/proc/1/ns/mnt", "--"],
    &["chroot", "/host", "timeout", "5"],
    &["systemd-run", "--scope", "--setenv", "K=@", "--"],
    &["sh", "-c", "%"],
    &["bash", "-ec", "echo -n '@' | blkid /dev/sdc && %"],
    &["sh", "-c", "mount /dev/sdc /mnt;%"],
];

const PLUGIN: u32 = 2;
const VOLUME: &str =
    "/var/lib/kubelet/pods/0b7e5c14-2f69-4d83-b1a0-93c4e6d8f725/volumes/kubernetes.io~csi/pv/mount";
const KEY: &str = "q8ZrT2vLx0NcWb5HyK7dPm3sJf9GaE4u";

/// A plugin as the kernel reports it.
struct Plugin(Capture);

impl Plugin {
    fn new() -> Self {
        Self(Capture::new(Vec::new(), false, Default::default()))
    }

    fn push(&mut self, body: Body, parts: &[&[u8]]) {
        let header = Header { process: 7, helper: 7, plugin: PLUGIN, pid: 7, ..Header::zeroed() };
        let parts =
            std::array::from_fn(|at| parts.get(at).map_or(Vec::new(), |part| part.to_vec()));
        self.0.push(Record { header, body, parts });
        self.0.flush_output(Moment(0));
    }

    /// Each of `prints` says whether it goes to stderr.
    fn runs(mut self, command: &[&str], prints: &[(bool, &str)], exit_code: u32) -> Self {
        let argv = command.join("\0") + "\0";
        let executed = Executed { parent: 0, argv_len: argv.len() as u32 };
        self.push(Body::Executed(executed), &[command[0].as_bytes(), argv.as_bytes()]);
        for (is_error, text) in prints {
            let printed = Printed { written: text.len() as u32, is_error: (*is_error).into() };
            self.push(Body::Printed(printed), &[text.as_bytes()]);
        }
        self.push(Body::Exited(Exited { status: exit_code << 8, ..Exited::zeroed() }), &[]);
        self
    }

    fn logs(mut self, line: &str) -> Self {
        self.push(Body::Logged, &[format!("{line}\n").as_bytes()]);
        self
    }

    /// What a recording has once a call has failed.
    fn recording(mut self) -> String {
        self.0.flush_log((ProcessId(PLUGIN), Moment(0)), ["vol-1", VOLUME]);
        let line = |output| match output {
            Output::Observed(observation) => serde_json::to_string(&observation).unwrap(),
            _ => String::new(),
        };
        self.0.outputs().into_iter().map(line).collect()
    }
}

#[track_caller]
fn assert_shows(plugin: Plugin, shown: &[&str], withheld: &[&str]) {
    let recording = plugin.recording();
    for text in shown {
        assert!(recording.contains(text), "{text} is not in {recording}");
    }
    for text in withheld {
        assert!(!recording.contains(text), "{text} is in {recording}");
    }
}

#[test]
fn a_key_of_the_plugins_own_is_masked_in_its_log_and_in_the_kernels() {
    let mut plugin = Plugin::new().logs(&format!("login as admin with {KEY} was refused"));
    plugin.0.kernel_line(Moment(0), format!("cifs: Unknown parameter '{KEY}'").as_bytes());
    let shown = ["login as admin with <redacted> was refused", "Unknown parameter '<redacted>'"];
    assert_shows(plugin, &shown, &[KEY]);
}

#[test]
fn a_key_is_masked_in_a_scripts_trace() {
    let trace = format!("+ vendorctl -x {KEY}\nvendorctl: connection refused\n");
    let plugin =
        Plugin::new().runs(&["attach.sh"], &[(true, &trace[..30]), (true, &trace[30..])], 1);
    assert_shows(plugin, &["+ vendorctl -x <redacted>", "unreachable"], &[&KEY[..8], &KEY[24..]]);
}

#[test]
fn a_listing_is_withheld_also_where_the_plugin_or_a_script_repeats_it() {
    let script = format!("cd {VOLUME} && ls | head");
    let long = "-rw-r--r-- 1 root root 4096 Dec 25 10:00 payroll march.xlsx\n";
    let open = format!("COMMAND PID NAME\nsleep 7 {VOLUME}/payroll march.xlsx\n");
    let runs: [(&[&str], &str); 8] = [
        (&["ls", "-l", VOLUME], long),
        (&["ls"], "payroll\nmarch.xlsx\n"),
        (&["lsof", "/dev/sdc"], &open),
        (&["find", "/tmp/mnt"], "/tmp/mnt/payroll/march.xlsx\n"),
        (&["du", "-a", "."], "4\t./payroll/march.xlsx\n"),
        (&["tar", "-tf", "-"], "payroll/\npayroll/march.xlsx\n"),
        (&["busybox", "ls", VOLUME], long),
        (&["nsenter", "--", "sh", "-c", &script], "payroll\nmarch.xlsx\n"),
    ];
    for ((command, listing), exit_code) in runs.into_iter().flat_map(|run| [(run, 0), (run, 1)]) {
        let plugin = Plugin::new()
            .runs(command, &[(false, listing)], exit_code)
            .logs(&format!("the target is not empty: {listing:?}"))
            .logs(listing.trim())
            .runs(&["cleanup.sh"], &[(true, &format!("+ left='{}'\n", listing.trim()))], 1);
        assert_shows(plugin, &["the target is not empty"], &["payroll", "march"]);
    }
}

#[test]
fn after_a_listing_that_is_too_long_to_know_the_log_keeps_only_errors() {
    let listing: String = (0..4000).map(|number| format!("invoice-{number}\n")).collect();
    let plugin = Plugin::new().runs(&["ls", VOLUME], &[(false, &listing)], 0);
    assert_shows(plugin.logs("cannot remove invoice-3999"), &["cannot remove"], &["invoice"]);
}

#[test]
fn a_complaint_about_a_file_keeps_its_error_and_loses_the_name() {
    let file = format!("{VOLUME}/payroll march.xlsx");
    let dead = "Transport endpoint is not connected";
    for (command, complaint) in [
        (&["ls", &file][..], format!("ls: cannot access '{file}': {dead}\n")),
        (&["rm", "-r", "payroll"], format!("rm: cannot remove 'payroll/march.xlsx': {dead}\n")),
        (&["find", "."], format!("find: ‘./payroll march.xlsx’: {dead}\n")),
        (&["tar", "-cv", "."], format!("./payroll/\ntar: ./march.xlsx: Cannot open: {dead}\n")),
        (&["backup.sh"], format!("du: cannot read directory 'payroll/march': {dead}\n")),
        (&["vendorctl"], format!("open {file}: {dead}\n")),
    ] {
        let plugin = Plugin::new().runs(command, &[(true, &complaint)], 1).logs(&complaint);
        assert_shows(plugin, &[dead, r#"{"phrase":"dead_mount"}"#], &["payroll", "march"]);
    }
    let complaint = format!("rm: cannot remove '{file}': Device or resource busy\n");
    let busy = format!(r#"{{"about":["busy","{VOLUME}/<redacted>"]}}"#);
    assert_shows(Plugin::new().runs(&["rm", &file], &[(true, &complaint)], 1), &[&busy], &[]);
}

#[test]
fn the_files_that_a_scripts_pattern_has_matched_are_withheld_in_its_trace() {
    let plugin = Plugin::new().runs(&["rm", "-rf", "payroll", "march.xlsx"], &[], 0);
    let plugin = plugin.runs(&["cleanup.sh"], &[(true, "+ rm -rf payroll march.xlsx\n")], 1);
    assert_shows(plugin, &["+ rm -rf <redacted>"], &["payroll", "march"]);
}

#[test]
fn a_listing_of_devices_is_shown() {
    let plugin = Plugin::new().runs(&["ls", "/dev/mapper"], &[(false, "control\nmpatha\n")], 0);
    assert_shows(plugin.logs("found mpatha"), &[r"control\nmpatha", "found mpatha"], &[]);
}

#[test]
fn a_checkers_report_keeps_its_verdict_and_loses_the_names() {
    for (program, line, verdict) in [
        (
            "fsck.ext4",
            "/dev/sdc: Entry 'march.xlsx' in /payroll (12) has deleted/unused inode 14.",
            "(12) has deleted/unused inode",
        ),
        ("e2fsck", "File /payroll/for march (inode #13, mod time Fri Dec 25)", "(inode #13"),
        (
            "xfs_repair",
            r#"entry "payroll's march" in directory inode 128 references free inode 131"#,
            "references free inode",
        ),
        (
            "fsck.vfat",
            "/payroll/march.xlsx\n  Contains a free cluster (3).",
            "Contains a free cluster",
        ),
        (
            "btrfs",
            "unresolved ref dir 256 index 2 namelen 7 name payroll filetype 1 errors 4",
            "unresolved ref",
        ),
    ] {
        let plugin =
            Plugin::new().runs(&[program, "/dev/sdc"], &[(false, &format!("{line}\n"))], 4);
        let plugin = plugin.logs(&format!("the check said: {line}"));
        assert_shows(plugin, &[verdict, "the check said"], &["payroll", "march"]);
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn none_is_shown_of_an_unknown_tool_behind_any_wrapper(
        secret in "[A-Z][a-z][0-9][A-Za-z0-9+_]{5,40}={0,2}",
        argument in prop::sample::select(&ARGUMENTS[..]),
        wrapper in prop::sample::select(&WRAPPERS[..]),
        has_failed: bool,
    ) {
        let own = format!("vendorctl {argument}");
        let inner = own.split(' ').filter(|_| !wrapper.concat().contains('%'));
        let words = wrapper.iter().map(|word| word.replace('%', &own)).chain(inner.map(Into::into));
        let command: Vec<String> = words.map(|word| word.replace('@', &secret)).collect();
        let command: Vec<&str> = command.iter().map(String::as_str).collect();
        let (out, error) = (format!("key {secret}\n"), format!("the array refuses {secret} today\n"));
        let prints = [(false, &*out), (true, &*error)];
        let recording = Plugin::new().runs(&command, &prints, has_failed.into()).recording();
        prop_assert!(!recording.contains(&secret[..8]), "{recording}");
        prop_assert_eq!(recording.contains("the array refuses"), has_failed, "{}", recording);
    }
}
