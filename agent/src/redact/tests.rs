use std::time::Duration;

use proptest::prelude::*;

use super::*;

fn knowing(teach: impl FnOnce(&mut Learner)) -> Redactor {
    let mut redactor = Redactor::default();
    teach(&mut redactor.learner(PluginId(1), Moment(0)));
    redactor
}

fn prose(redactor: &Redactor, text: &str) -> String {
    redactor.prose(text.as_bytes(), 4096).to_string()
}

#[test]
fn secrets_are_told_by_form_alone() {
    for (text, expected) in [
        ("-o ro,password=hunter2,vers=3", "-o ro,password=<redacted>,vers=3"),
        ("pass=a,,b,vers=3", "pass=<redacted>,vers=3"),
        (r#"{"secretAccessKey": "a \" b"} x"#, r#"{"secretAccessKey": "<redacted>"} x"#),
        ("GET https://bob:p@ss@host/x", "GET https://bob:<redacted>@host/x"),
        ("user=bob%hunter2 x", "user=bob%<redacted> x"),
        ("rbd --key AQBx== map", "rbd --key <redacted> map"),
        ("-n node.session.auth.password -v abc x", "-n node.session.auth.password -v <redacted> x"),
        ("got eyJhbGc.eyJzdWI.c2ln.", "got <redacted>"),
        ("url?sv=1&sig=abc&x=1", "url?sv=1&sig=<redacted>&x=1"),
        ("passphrase => 'a b' x", "passphrase => '<redacted>' x"),
        ("Authorization: SharedKey acct:abc= x", "Authorization: <redacted> x"),
        (r#"args=["--secret-key", "abc", "x"]"#, r#"args=["--secret-key", "<redacted>", "x"]"#),
        (r#"{"name": "pw", "value": "abc"} x"#, r#"{"name": "pw", "value": "<redacted>"} x"#),
        ("{Name:S3_SECRET Value:abc x}", "{Name:S3_SECRET Value:<redacted>}"),
        ("map[passphrase:correct horse staple] x", "map[passphrase:<redacted>] x"),
        ("map[a:b password:two words user:bob]", "map[a:b password:<redacted> user:bob]"),
        ("&{Secrets:map[a:b c d:e] Path:/x}", "&{Secrets:<redacted> Path:/x}"),
        ("map[pw:cut off", "map[pw:<redacted>"),
        ("map[a:b] token:abc was refused", "map[a:b] token:<redacted> was refused"),
        (r#"{"token":7, "a b": 1}"#, r#"{"token":<redacted>, "a b": 1}"#),
        ("- name: token\n  value: abc x", "- name: token\n  value: <redacted> x"),
        ("['--key','abc','x']", "['--key','<redacted>','x']"),
        ("-----BEGIN PRIVATE KEY-----\nMIIE", "-----BEGIN PRIVATE KEY-----<redacted>"),
    ] {
        assert_eq!(prose(&Redactor::default(), text), expected);
    }
}

#[test]
fn evidence_is_left_alone() {
    for text in [
        "PTTYPE=gpt",
        "mount -t ext4 -o ro,defaults /dev/sdc /mnt",
        "open /etc/ceph/secret: no such file or directory",
        "secretfile=/etc/ceph/admin.key,bypass=1",
        r#"{"name": "pool", "value": "fast"}"#,
        "invalid key value: 7",
    ] {
        assert_eq!(prose(&Redactor::default(), text), text);
    }
}

#[test]
fn a_known_secret_is_found_in_each_spelling() {
    let redactor = knowing(|learner| learner.secret(b"p\"ss w/rd,9x"));
    for spelling in ["p\"ss w/rd,9x", "p\\\"ss w/rd,9x", "p%22ss%20w%2Frd%2C9x", "cCJzcyB3L3JkLDl4"]
    {
        assert_eq!(prose(&redactor, &format!("<{spelling}>")), "<<redacted>>");
    }
}

#[test]
fn a_known_secret_is_found_under_any_mix_and_depth_of_escapes() {
    let redactor = knowing(|learner| learner.secret("p&s\"s#\\wö<rd".as_bytes()));
    for spelling in [
        "p&s%22s%23%5Cw%C3%B6%3Crd",
        r#"p&s\\\\\\\"s#\\\\\\\\\\\\\\\\wö<rd"#,
        r#"p\\\\u0026s\\\\\\\"s#\\\\\\\\wö<rd"#,
        r"p&amp;s&quot;s#\wö&lt;rd",
        r"p&#38;s&#x22;s#\wö&#60;rd",
    ] {
        assert_eq!(prose(&redactor, &format!("é%20 {spelling} x")), "é%20 <redacted> x");
    }
}

#[test]
fn tokens_inside_a_context_are_secret_and_locations_are_not() {
    let redactor = knowing(|learner| {
        learner.public("/k/pvc-1234abcd/mount");
        let tokens = r#"{"aud":{"token":"t0k3n-value"}}"#;
        assert!(!learner.context("csi.storage.k8s.io/serviceAccount.tokens", tokens));
        assert!(!learner.context("conn", "Zx81-opaque"));
        assert!(learner.context("server", "nfs-1.example.org"));
        assert!(learner.context("claim", "pvc-1234abcd"));
    });
    assert_eq!(
        prose(&redactor, "t0k3n-value Zx81-opaque nfs-1.example.org /dev/disk/by-id/Zx81-opaque"),
        "<redacted> <redacted> nfs-1.example.org /dev/disk/by-id/Zx81-opaque"
    );
}

#[test]
fn values_of_unknown_mount_options_are_secret() {
    let redactor = knowing(|learner| learner.mount_flag("noatime,magic=Sw0rdf1sh,data=journal"));
    assert_eq!(prose(&redactor, "noatime Sw0rdf1sh journal"), "noatime <redacted> journal");
}

#[test]
fn a_requests_own_path_survives_a_secret_that_it_contains() {
    let redactor = knowing(|learner| {
        learner.public("/var/lib/kubelet/x");
        learner.secret(b"kubelet");
    });
    assert_eq!(prose(&redactor, "kubelet: /var/lib/kubelet/x"), "<redacted>: /var/lib/kubelet/x");
}

#[test]
fn secrets_expire() {
    let mut redactor = knowing(|learner| learner.secret(b"short-lived"));
    redactor.forget_expired(Moment(0) + Duration::from_hours(1));
    assert_eq!(prose(&redactor, "short-lived"), REDACTED);
    redactor.forget_expired(Moment(0) + Duration::from_hours(7));
    assert_eq!(prose(&redactor, "short-lived"), "short-lived");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_limit_or_cut_leaves_part_of_a_secret(
        secret in "[A-Z0-9]{12,60}", before in "[a-z =:,\"é]{0,80}", after in "[a-z =:,\"é]{0,80}",
        limit in 8..200usize, cut in 0..220usize,
    ) {
        let redactor = knowing(|learner| learner.secret(secret.as_bytes()));
        let text = format!("{before}{secret}{after}").into_bytes();
        let cut_off = redactor.prose(without_last_word(&text[..cut.min(text.len())]), limit);
        for redacted in [redactor.prose(&text, limit), cut_off] {
            prop_assert!(!redacted.contains(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit()), "{redacted}");
        }
    }

    #[test]
    fn any_bytes_are_redacted_within_the_limit(
        pieces in prop::collection::vec("password|user|[=:\"'\\\\%@, é]|//|eyJ|--key|\\PC", 0..40),
        stray in prop::collection::vec(any::<u8>(), 0..8),
    ) {
        let bytes = [pieces.concat().as_bytes(), &stray].concat();
        let redactor = knowing(|learner| {
            learner.secret(&bytes[bytes.len() / 2..]);
            learner.mount_flag(&pieces.concat());
        });
        prop_assert!(redactor.prose(&bytes, 64).len() <= 64);
    }
}

#[test]
fn a_secret_that_matches_everywhere_ends_the_search_and_hides_the_rest() {
    let redactor = knowing(|learner| learner.secret(&[b'A'; 40]));
    assert_eq!(prose(&redactor, &format!("key {} end", "A".repeat(50))), "key <redacted> end");
    assert_eq!(prose(&redactor, &format!("key {} end", "A".repeat(30_000))), "key <redacted>");
}

#[test]
fn options_nested_without_end_are_taken_for_a_secret() {
    let nested = format!("{}Zq7xK2mW9pLr", "opts=".repeat(20_000));
    let redactor = knowing(|learner| assert!(!learner.context("opts", &nested)));
    assert_eq!(prose(&redactor, "said Zq7xK2mW9pLr"), "said <redacted>");
}

#[test]
fn values_nested_without_end_hide_the_rest() {
    let nested = |depth| prose(&Redactor::default(), &format!("{}x end", "pw=".repeat(depth)));
    assert_eq!((&*nested(3), &*nested(10_000)), ("pw=<redacted> end", "pw=<redacted>"));
}

fn shown(redactor: &Redactor, command: &[&str]) -> String {
    let arguments: Vec<&[u8]> = command[1..].iter().map(|word| word.as_bytes()).collect();
    let (shown, _) = redactor.arguments(command[0], &arguments);
    shown.iter().map(|word| &**word).collect::<Vec<_>>().join(" ")
}

#[test]
fn only_what_an_entry_vouches_for_is_shown_of_a_command() {
    let mut redactor = Redactor::default();
    redactor.note_public(["vol-1"].into_iter(), Moment(0));
    for (command, expected) in [
        (&["mkfs.ext4", "-F", "-m0", "-L", "data", "/dev/sdc"][..], "-F -m0 -L data /dev/sdc"),
        (
            &["iscsiadm", "-m", "node", "--name", "node.session.auth.password", "--value=hunter"],
            "-m node --name node.session.auth.password --value=<redacted>",
        ),
        (
            &["env", "A=b", "nvme", "connect", "-a", "10.0.0.1", "-S", "hunter"],
            "A=<redacted> nvme connect -a 10.0.0.1 -S <redacted>",
        ),
        (
            &["sh", "-c", "echo -n hunter | cryptsetup open /dev/sdc data"],
            "-c echo -n <redacted> | cryptsetup open /dev/sdc data",
        ),
        (&["sh", "-c", "blkid /dev/sdc;vendor hunter"], "-c blkid <redacted>"),
        (
            &["dmsetup", "create", "x", "--table", "0 8 crypt aes 00ff 0 8:1 0"],
            "create <redacted> --table <redacted>",
        ),
        (
            &["vendor", "login", "-phunter", "--id=vol-1", "pool/vol-1", "/dev/sdc"],
            "<redacted> -p<redacted> --id=vol-1 <redacted> vol-1 /dev/sdc",
        ),
        (
            &["mount", "-t", "cifs", "-o", "ro,vers=3.0,uid=7,magic=hunter", "//h/s", "/mnt"],
            "-t cifs -o ro,vers=3.0,uid=7,magic=<redacted> //h/s /mnt",
        ),
    ] {
        assert_eq!(shown(&redactor, command), expected);
    }
}

#[test]
fn credentials_in_an_address_are_secret_and_the_rest_of_it_is_not() {
    for (text, expected) in [
        ("s3://KEY:a/b+c@bucket/x", "s3://KEY:<redacted>@bucket/x"),
        ("s3://KEY:/ab@bucket", "s3://KEY:<redacted>@bucket"),
        ("dsn=root:hunter2@tcp(db:3306)/meta", "dsn=root:<redacted>@tcp(db:3306)/meta"),
        ("<Login><password>hunter2</password>", "<Login><password><redacted></password>"),
        ("curl -u bob:hunter2 x", "curl -u <redacted> x"),
    ] {
        assert_eq!(prose(&Redactor::default(), text), expected);
    }
    for text in ["pool/image@snap", "nas:/export/a@b", "https://host:443/a@b", "admin@fsid.fs=/dir"]
    {
        assert_eq!(prose(&Redactor::default(), text), text);
    }
}
