//! Masking finds generated keys, and leaves what people have written. `--nocapture` prints the miss rates.

use std::collections::BTreeSet;

use mountscope::redact::Redactor;
use mountscope_core::ids::PluginId;
use mountscope_core::input::observation::{Observation, Stamped};
use mountscope_core::time::Moment;

const LOWER: &str = "abcdefghijklmnopqrstuvwxyz";
const UPPER: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const DIGITS: &str = "0123456789";
/// `@` stands for the key.
const LINES: [&str; 8] = [
    "login as admin with @ was refused",
    "+ vendorctl -x @",
    "+ vendorctl -k@ attach",
    "+ vendorctl --login=@",
    "the array says '@' is unknown.",
    r#"{"msg":"refused:\n@\n"}"#,
    "GET https://array.example.org/v1/@/volumes: 403",
    "[admin:@]",
];
const KEYS_PER_CELL: usize = 1000;

/// A key is missed if half of it, or twelve characters, can be read in one piece.
fn is_missed(key: &str, line: &str) -> bool {
    let masked = Redactor::default().mask(&line.replace('@', key));
    let telling = (key.len() / 2).min(12);
    (0..=key.len() - telling).any(|start| masked.contains(&key[start..start + telling]))
}

#[test]
fn few_generated_keys_are_missed() {
    let mut random = fastrand::Rng::with_seed(1);
    // For each length, the most that may be missed of a thousand.
    let lengths = [(12, 150), (16, 70), (20, 20), (24, 12), (32, 4), (40, 4), (64, 4)];
    let mut too_many = Vec::new();
    for (name, alphabet) in [
        ("hex", format!("{DIGITS}abcdef")),
        ("HEX", format!("{DIGITS}ABCDEF")),
        ("base64", format!("{LOWER}{UPPER}{DIGITS}+/")),
        ("base64url", format!("{LOWER}{UPPER}{DIGITS}-_")),
        ("a-zA-Z0-9", format!("{LOWER}{UPPER}{DIGITS}")),
        ("symbols", format!("{LOWER}{UPPER}{DIGITS}!#$%^&*")),
        ("a-zA-Z", format!("{LOWER}{UPPER}")),
        ("a-z0-9", format!("{LOWER}{DIGITS}")),
        ("base32", format!("{UPPER}234567")),
        ("a-z", LOWER.to_owned()),
    ] {
        let misses = lengths.map(|(length, most)| {
            let mut character = || char::from(alphabet.as_bytes()[random.usize(..alphabet.len())]);
            let lines = LINES.iter().cycle().take(KEYS_PER_CELL);
            let missed = lines
                .filter(|line| {
                    is_missed(&(0..length).map(|_| character()).collect::<String>(), line)
                })
                .count();
            too_many.extend((missed > most).then_some((name, length, missed)));
            (length, missed)
        });
        println!("{name:10} {misses:?}");
    }
    assert_eq!(too_many, []);
}

#[test]
fn keys_of_usual_forms_are_masked() {
    for key in [
        "AKIAQ3XZ7LW2MVJ5K6TB",
        "p9Lq/x2VbT+Rk0aZ/7mWcYd4HsN1e8UfGj3Ko5iB",
        "AQDk3vZlq0x8JhAAr7Tn2mYc5WbPz1sLf9eGuw==",
        "7c1f0e52-93ab-4d68-b7e4-0a5d3c29f861",
        "7C1F0E52-93AB-4D68-B7E4-0A5D3C29F861",
        "7c1f-0e52-93ab-4d68-b7e4",
        "K7QX2-9MZP4-W3JT8-B6VN5",
        "live_4hx9q2mz7kw0vb3nt8yc",
        "0x7c1f0e5293ab4d68b7e40a5d3c29f861",
        "839201748561029384756102",
        "4a:9f:c2:7e:b1:03:d8:65:ee:21:7c:90:5b:af:36:d4",
        "4A-9F-C2-7E-B1-03-D8-65-EE-21",
        "4a 9f c2 7e b1 03 d8 65 ee 21 7c 90 5b af 36 d4",
        "[81 119 55 122 75 57 ...]",
        "[81, 119, 5, 222, 75, 57, 0, 143]",
        "[]byte{0x51, 0x77, 0x7, 0x7a, 0x4b, 0xf9, 0x6d, 0x32}",
    ] {
        for line in LINES {
            assert!(!is_missed(key, line), "{key} in {line}");
        }
    }
}

#[test]
fn what_people_have_written_stays() {
    for line in [
        "E1225 10:00:00.000001 7 nodeserver.go:1042] NodeGetVolumeStats: DeadlineExceeded",
        "2026-12-25T10:00:00.123456789Z 20261225T100000Z 1798192800123456789 took 1h23m45.5s",
        "EOPNOTSUPP ENOTRECOVERABLE EKEYREJECTED NT_STATUS_LOGON_FAILURE 0xc000006d",
        "InvalidVolumeID.NotFound AWSEBSVolumeAttachment getISCSITargetIQN XMLHttpRequest",
        "lazy_itable_init=1,x-systemd.automount,projid32bit=1 ext2/ext3/ext4 aes-xts-plain64",
        "node.session.timeo.replacement_timeout xfs_log_force_lsn+0x8e/0xa0 sha256sum",
        "persistentvolumeclaims volumesnapshotcontents csistoragecapacities mount_linux.go:232",
        "k8s.io/mount-utils@v0.29.3 v1.28.3-eks-4f4795d 5.14.0-362.8.1.el9_3.x86_64 6.1.0-13-amd64",
        "10.0.0.1:3260 [fd00:1a2b:3c4d::7]:443 02:42:ac:11:00:02 ip-10-0-1-23 us-east-1a",
        "fs-0a1b2c3d4e5f67890.efs.us-east-1.amazonaws.com:/ nvme0c0n1 nvme12n1p3 dm-12",
        "iqn.2003-01.org.linux-iscsi.host.x8664:sn.4f9a1c7e02bd 36001405f3a9c1e7b2d04a68b5c7e9f01",
        "nqn.2014-08.org.nvmexpress:uuid:7c1f0e52-93ab-4d68-b7e4-0a5d3c29f861",
        "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_vol0a1b2c3d4e5f67890",
        r#"UUID="7c1f0e52-93ab-4d68-b7e4-0a5d3c29f861" Filesystem UUID: 7c1f0e52-93ab-4d68-b7e4-0a5d3c29f861"#,
        "Filesystem has duplicate UUID 7c1f0e52-93ab-4d68-b7e4-0a5d3c29f861 - can't mount",
        "20:00:00:25:b5:1a:7c:3f 50:06:01:60:3e:a0:12:9c 2001:db8:85a3:8d3:1319:8a2e:370:7348",
        "fe:80:1a:2b:3c:4d:5e:6f 60:01:40:5f:3a:9c:1e:7b:2d:04:a6:8b:5c:7e:9f:01",
        "wwn 62:4a:93:70:3a:9c:1e:7b:2d:04:a6:8b:5c:7e:9f:01",
        "CDB: Read(16) 88 00 00 00 00 00 1d 1c 59 70 00 00 00 08 00 00",
        "LUNs [40 41 42 43 50 51], acting [3,1,7,5,9,2], address [192 168 40 33]",
        "failed to stat: the pool is offline, file: driver.go",
    ] {
        assert_eq!(Redactor::default().mask(line), line);
    }
}

#[test]
fn a_files_name_goes_whole_and_the_error_after_it_stays() {
    let mut redactor = Redactor::default();
    redactor.learner(PluginId(1), Moment(0)).public("/stage/v");
    for name in [
        "Invoices: nina overdue.pdf",
        "a: b: nina",
        "letter to the bank.pdf",
        "Re: to be paid/nina (2).pdf",
        "[2026] nina.pdf",
    ] {
        for line in ["open @: input/output error", "read @: no such device; retrying in 5s"] {
            let masked = redactor.mask(&line.replace('@', &format!("/stage/v/{name}")));
            assert_eq!(masked, line.replace('@', "/stage/v/<redacted>"));
        }
    }
    for (name, line) in [
        ("Invoices: nina overdue.pdf", "verify @: checksum mismatch"),
        ("nina overdue.pdf", "skipping @ for now"),
        ("nina", "bind of @ failed: exit status 32: permission denied"),
        ("nina", "copying @ to /dev/sdc: no space left on device"),
        ("nina.pdf", "lock @: held by another client"),
    ] {
        let masked = redactor.mask(&line.replace('@', &format!("/stage/v/{name}")));
        assert_eq!(masked, line.replace('@', "/stage/v/<redacted>"));
    }
}

#[test]
fn the_ids_of_a_request_stay_in_any_spelling_and_others_go() {
    let mut redactor = Redactor::default();
    let names =
        ["0001-0009-rook-ceph-7c1f0e52-93ab-4d68-b7e4-0a5d3c29f861", "6000c29f3a9c1e7b2d04"];
    redactor.note_public(names.into_iter(), Moment(0));
    let line = "csi-vol-7c1f0e52-93ab-4d68-b7e4-0a5d3c29f861 7C1F0E5293AB4D68B7E40A5D3C29F861 \
                scsi-36000c29f3a9c1e7b2d04";
    assert_eq!(redactor.mask(line), line);
    assert_eq!(redactor.mask("csi-vol-8d2f0e52-93ab-4d68-b7e4-0a5d3c29f862"), "csi-vol-<redacted>");
}

#[test]
fn of_the_corpus_only_generated_names_are_masked() {
    let (mut texts, mut changed) = (BTreeSet::new(), BTreeSet::new());
    for file in glob::glob("../agent-core/tests/corpus/*/*.recording").unwrap().flatten() {
        let mut redactor = Redactor::default();
        for line in std::fs::read_to_string(&file).unwrap().lines() {
            let text = match serde_json::from_str(line).map(|line: Stamped| line.what) {
                Ok(Observation::CallBegan(call)) => {
                    let request = call.request;
                    let mut learner = redactor.learner(PluginId(1), Moment(0));
                    [&request.path, &request.staging].iter().for_each(|path| learner.public(path));
                    let names = request.clues.iter().map(|clue| &**clue);
                    redactor.note_public(names.chain([&*request.volume_id]), Moment(0));
                    continue;
                }
                Ok(Observation::StepEnded(step)) => step.output,
                Ok(Observation::Logged(line)) => line.text,
                Ok(Observation::KernelLine { text, .. }) => text,
                _ => continue,
            };
            // Masking comes before shortening, which leaves halves of paths.
            if !text.contains(" … ") && texts.insert(text.clone()) {
                let masked = redactor.mask(&text);
                changed.extend((masked != *text).then_some(masked));
            }
        }
    }
    println!("{} of {} texts change: {changed:#?}", changed.len(), texts.len());
    assert!(texts.len() > 1500 && changed.len() * 100 < texts.len(), "{changed:#?}");
}
