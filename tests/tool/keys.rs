//! `--key-file` and `--old-key-file`.

use std::fs;

use crate::sandbox::*;

const KEY: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

/// Every command that reads or writes messages.
const NEEDING_KEYS: [&str; 9] = [
    "put spool q",
    "get spool q",
    "pipe spool q",
    "dump spool q",
    "seek spool q end",
    "remove spool q --id 0",
    "clear spool q",
    "export-go spool q out",
    "import-go . q spool",
];

/// With the key files `a.key`, `b.key` and `c.key`.
fn with_keys() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, digits) in [("a.key", KEY), ("b.key", &"b".repeat(64)), ("c.key", &"c".repeat(64))] {
        fs::write(sandbox.path(name), format!("{digits}\n")).unwrap();
    }
    sandbox
}

fn encrypted() -> Sandbox {
    let sandbox = with_keys();
    sandbox.feed("put spool q --key-file a.key", "a secret\n").text();
    sandbox
}

#[test]
fn a_key_hides_the_payloads_and_stat_and_verify_do_not_need_it() {
    let sandbox = encrypted();
    let spool =
        sandbox.files().into_iter().filter(|(path, _)| path.starts_with(sandbox.path("spool")));
    let stored: Vec<u8> = spool.flat_map(|(_, content)| content.unwrap_or_default()).collect();
    for secret in [b"a secret", KEY.as_bytes(), &hex::decode(KEY).unwrap()] {
        assert!(!stored.windows(secret.len()).any(|window| window == secret));
    }
    assert_eq!(sandbox.stat()["encrypted"], true);
    assert_has(&sandbox.run("stat spool q").text(), &["encrypted     yes"]);
    assert_has(&sandbox.run("stat spool").text(), &["encrypted"]);
    for args in ["verify spool q", "verify spool q --key-file a.key"] {
        assert_has(&sandbox.run(args).text(), &["no damage, 1 message"]);
    }

    assert_eq!(sandbox.run("dump spool q --key-file a.key").text(), "a secret\n");
    sandbox.run("export-go spool q go --key-file a.key").text();
    sandbox.run("import-go go q back --key-file b.key").text();
    sandbox.assert_refused("get back q", &["cannot decrypt"]);
    assert_eq!(sandbox.run("pipe back q --key-file b.key").text(), "a secret\n");
}

#[test]
fn the_library_reads_the_same_key_from_the_digits() {
    let (sandbox, key) = (encrypted(), hex::decode(KEY).unwrap().try_into().unwrap());
    let queue = diskq::Options::new().encryption_key(key).open(sandbox.path("spool"), "q").unwrap();
    assert_eq!(&queue.get().unwrap()[..], b"a secret");
}

#[test]
fn a_missing_wrong_or_malformed_key_changes_nothing() {
    let sandbox = encrypted();
    fs::write(sandbox.path("short.key"), &KEY[1..]).unwrap();
    fs::write(sandbox.path("q.diskqueue.000000.dat"), b"\0\0\0\x02go").unwrap();
    let mistakes = [
        (" --key-file b.key", "is missing or wrong"),
        (" --key-file none.key", "cannot read the key file none.key"),
        (" --key-file a.key --old-key-file short.key", "short.key: it has 63 hex digits"),
    ];
    for args in NEEDING_KEYS {
        sandbox.assert_refused(args, &["cannot decrypt", "--key-file"]);
    }
    for args in NEEDING_KEYS.into_iter().chain(["verify spool q"]) {
        for (flags, complaint) in mistakes {
            sandbox.assert_refused(&format!("{args}{flags}"), &[complaint]);
        }
    }
    sandbox.assert_refused("put new q --key-file short.key", &["63 hex digits"]);
}

#[test]
fn a_key_is_rotated_by_giving_the_old_ones_until_their_messages_are_gone() {
    let sandbox = encrypted();
    sandbox.feed("put spool q --key-file b.key --old-key-file a.key", "b\n").text();
    let all = "--key-file c.key --old-key-file a.key --old-key-file b.key";
    sandbox.feed(&format!("put spool q {all}"), "c\n").text();
    sandbox.assert_refused("get spool q --key-file c.key --old-key-file b.key", &["decrypt"]);
    assert_eq!(sandbox.run(&format!("get spool q {all}")).text(), "a secret\nb\nc\n");
    assert_eq!(sandbox.feed("pipe spool q --key-file c.key", "d\n").text(), "d\n");
    sandbox.assert_refused("put spool q", &["cannot decrypt"]);

    sandbox.feed("put spool q --old-key-file c.key --stop-encrypting", "plain\n").text();
    assert_eq!(sandbox.run("get spool q --old-key-file c.key").text(), "plain\n");
    assert_eq!(sandbox.stat()["encrypted"], false);
}

#[test]
fn a_command_that_does_not_put_leaves_a_plain_queue_plain() {
    let sandbox = with_keys();
    sandbox.feed("put spool q", "a\nb\n").text();
    for args in ["get spool q -n 1", "seek spool q end", "clear spool q"] {
        sandbox.run(&format!("{args} --key-file a.key")).text();
    }
    assert!(!sandbox.snapshot().encrypted);
}

#[test]
fn a_command_that_does_not_put_keeps_the_queues_key() {
    let sandbox = encrypted();
    for flags in ["--old-key-file a.key", "--key-file b.key --old-key-file a.key"] {
        sandbox.run(&format!("get spool q {flags}")).text();
        sandbox.assert_refused("put spool q", &["cannot decrypt"]);
        sandbox.assert_refused("put spool q --key-file b.key", &["cannot decrypt"]);
    }
}

#[test]
fn a_key_file_may_be_saved_in_any_usual_way() {
    let (sandbox, windows) = (encrypted(), format!("\u{feff}{KEY}\r\n"));
    let contents: [Vec<u8>; 6] = [
        KEY.into(),
        KEY.to_uppercase().into(),
        format!("\n  {KEY}\t\n\n").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ];
    for content in contents {
        fs::write(sandbox.path("saved.key"), content).unwrap();
        assert_eq!(sandbox.run("dump spool q --key-file saved.key").text(), "a secret\n");
    }
}

#[test]
fn an_error_names_the_cause_and_never_shows_the_key() {
    let sandbox = encrypted();
    let contents = [
        (Vec::new(), "it has 0 hex digits instead of 64"),
        (format!("{KEY}00").into(), "it has 66 hex digits"),
        (format!("0x{KEY}").into(), "character 2 is not a hex digit"),
        (format!("{KEY}\n{KEY}\n").into(), "more than one line"),
        (hex::decode(KEY).unwrap(), "32 bytes that are not hex"),
        (KEY.repeat(17).into(), "longer than 1024 bytes"),
    ];
    let refuse = |flag: &str, complaint| {
        let run = sandbox.run(&format!("get spool q {flag}"));
        assert!(!run.stderr.contains(&KEY[8..16]), "{}", run.stderr);
        run.says(2, &[complaint]);
    };
    for (content, complaint) in contents {
        fs::write(sandbox.path("bad.key"), content).unwrap();
        refuse("--key-file bad.key", complaint);
    }
    refuse(&format!("--key-file {KEY}"), "was given a key");
    refuse(&format!("--key={KEY}"), "--key-file");
    refuse("--key-file spool", "cannot read the key file spool");
    if cfg!(unix) {
        refuse("--key-file /dev/zero", "longer than 1024 bytes");
    }
}

#[test]
fn an_old_key_alone_keeps_the_queue_encrypted() {
    let sandbox = encrypted();
    fs::write(sandbox.path("q.diskqueue.000000.dat"), b"\0\0\0\x09go secret").unwrap();
    for args in ["pipe spool q", "put spool q", "import-go . q spool"] {
        sandbox.feed(&format!("{args} --old-key-file a.key"), "new secret\n").says(0, &[]);
    }
    for entry in fs::read_dir(sandbox.path("spool")).unwrap() {
        let stored = fs::read(entry.unwrap().path()).unwrap();
        assert!(!stored.windows(6).any(|window| window == b"secret"));
    }
    sandbox.assert_refused("put spool q", &["cannot decrypt"]);
    sandbox.assert_refused("put spool q --stop-encrypting", &["cannot decrypt"]);
    assert_eq!(sandbox.run("get spool q --key-file a.key").text(), "new secret\ngo secret\n");
}
