//! The mode and the owner of new files.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use rustix::fs::Mode;
use rustix::process::{getegid, geteuid, getgroups, umask};

use crate::support::*;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o777
}

/// Makes an empty queue create new segments, a `.bad` file and a compacted segment.
fn create_files(spool: &Spool, options: Options) {
    let queue = spool.open_with(options.sync_interval(MOMENT));
    let first = put(&queue, 0..35)[0] >> 24;
    edit(&spool.segment(first + 1), |bytes| *bytes.last_mut().unwrap() ^= 1);
    next(&queue).retry_after(HOUR);
    drain(&queue);
    wait_until("a segment is compacted", || queue.stats().compactions > 0);
    queue.close().unwrap();
    assert_eq!(spool.files_ending("bad").len(), 1);
}

#[test]
fn file_mode_applies_to_every_file_whatever_the_umask() {
    alone(|| {
        umask(Mode::RWXG | Mode::RWXO);
        let spool = Spool::new(untimed());
        create_files(&spool, ten_per_segment().file_mode(0o664));
        spool.files().iter().for_each(|path| assert_eq!(mode(path), 0o664, "{path:?}"));
    });
}

#[test]
fn file_mode_overrides_the_mode_of_existing_files_only_for_new_ones() {
    let (spool, queue) = filled(ten_per_segment(), 10);
    queue.close().unwrap();
    put(&spool.open_with(ten_per_segment().file_mode(0o640)), [10]);
    let modes = [spool.metadata(), spool.segment(0), spool.segment(1)].map(|path| mode(&path));
    assert_eq!(modes, [0o600, 0o600, 0o640]);
}

#[test]
fn a_mode_that_would_lock_the_owner_out_or_is_no_mode_is_refused() {
    let spool = Spool::new(untimed());
    for mode in [0, 0o400, 0o266, 0o4600, 644] {
        let result = untimed().file_mode(mode).open(spool.path(), "q");
        assert_mentions(&assert_fails!(result, InvalidOptions), &[&"file_mode"]);
    }
    assert!(spool.files().is_empty());
}

/// An owner that this process may give files to. An ordinary user can choose only the group.
fn another_owner() -> (u32, u32) {
    if can_act_as_nobody() {
        return (NOBODY, NOBODY);
    }
    // In a user namespace, the groups from outside it appear as `NOBODY`.
    let mut groups = getgroups().unwrap().into_iter();
    let other = groups.find(|&group| group != getegid() && group.as_raw() != NOBODY);
    (geteuid().as_raw(), other.unwrap_or(getegid()).as_raw())
}

#[test]
fn new_files_take_the_mode_and_owner_of_the_existing_ones() {
    let (user, group) = another_owner();
    for missing in [None, Some(Spool::lock as fn(&Spool) -> _), Some(Spool::metadata)] {
        let spool = Wreck::new(untimed(), 0, Ending::Killed).damaged(|spool| {
            for path in spool.files() {
                chown(&path, Some(user), Some(group)).unwrap();
                fs::set_permissions(&path, fs::Permissions::from_mode(0o660)).unwrap();
            }
            missing.iter().for_each(|path| fs::remove_file(path(spool)).unwrap());
        });
        create_files(&spool, ten_per_segment());
        for path in spool.files() {
            let file = path.metadata().unwrap();
            assert_eq!((file.uid(), file.gid(), mode(&path)), (user, group, 0o660), "{path:?}");
        }
    }
}
