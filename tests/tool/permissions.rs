//! The mode and the owner of the files that the tool creates.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use crate::sandbox::*;

/// The different modes, users and groups among the queue's files.
fn permissions(sandbox: &Sandbox) -> BTreeSet<(u32, u32, u32)> {
    let entries = fs::read_dir(sandbox.path("spool")).unwrap();
    let files = entries.map(|entry| entry.unwrap().metadata().unwrap());
    files.map(|file| (file.mode() & 0o777, file.uid(), file.gid())).collect()
}

#[test]
fn file_mode_overrides_the_umask_and_later_commands_keep_it() {
    for (flag, expected) in [("", 0o600), ("--file-mode 640", 0o640), ("--file-mode 0660", 0o660)] {
        let sandbox = Sandbox::new();
        sandbox.shell(&format!("umask 077; echo a | \"$DISKQ\" put spool q {flag}")).text();
        sandbox.feed("put spool q --segment-bytes 1KiB", numbered(0..30)).text();
        assert!(sandbox.snapshot().segments > 2);
        assert_eq!(Vec::from_iter(permissions(&sandbox).iter().map(|it| it.0)), [expected]);
    }
}

/// Only root can give files to another user. For anyone else, the files stay their own.
#[test]
fn new_files_belong_to_the_queues_owner_even_if_root_runs_the_tool() {
    let sandbox = Sandbox::with(["a", "b"]);
    // A torn write, as after a crash, makes the next open start a new segment.
    sandbox.edit_segment(|bytes| bytes.extend(b"half a frame"));
    if rustix::process::geteuid().is_root() {
        for entry in fs::read_dir(sandbox.path("spool")).unwrap() {
            // In a user namespace there may be no such user.
            _ = chown(entry.unwrap().path(), Some(65_534), Some(65_533));
        }
    }
    let (before, files) = (permissions(&sandbox), sandbox.files().len());
    sandbox.feed("put spool q", "c\n").says(0, &["not closed cleanly"]);
    assert!(sandbox.files().len() > files);
    fs::remove_file(sandbox.path("spool/q.diskq.lock")).unwrap();
    for args in ["remove spool q --id 1", "put spool q --consumers one", "seek spool q end"] {
        assert_eq!(permissions(&sandbox), before);
        sandbox.run(args).text();
    }
    assert_eq!(permissions(&sandbox), before);
}
