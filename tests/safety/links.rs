//! Links and FIFOs in place of a queue's files. Root must not follow what another user has planted.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::common::*;

const EXISTING: [&str; 3] = ["q.diskq.lock", "q.diskq.meta", "q.diskq.000000.dat"];
/// The files that a queue creates while it runs.
const LATER: [&str; 4] =
    ["q.diskq.000001.dat", "q.diskq.000000.dat.bad", "q.diskq.compacting", "q.diskq.inflight"];

fn make_fifo(path: &Path) {
    assert!(std::process::Command::new("mkfifo").arg(path).status().unwrap().success());
}

/// Fails instead of hanging, as the open of a FIFO would.
fn promptly<T: Send + 'static>(dir: &Path, call: fn(&Path) -> T) -> T {
    let dir = dir.to_owned();
    let thread = std::thread::spawn(move || call(&dir));
    wait_until("the call returns", || thread.is_finished());
    thread.join().unwrap()
}

fn open(dir: &Path) -> diskq::Result<()> {
    Queue::open(dir, "q")?.put("through the link").map(drop)
}

fn export(dir: &Path) -> diskq::Result<()> {
    diskq::go::export(dir, "q", tempfile::tempdir().unwrap(), |_, _| ()).map(drop)
}

fn closed_queue() -> Spool {
    let (spool, queue) = filled(untimed(), 5);
    queue.close().unwrap();
    spool
}

#[test]
fn a_link_in_place_of_a_file_is_refused_and_its_target_is_untouched() {
    for name in EXISTING {
        let (spool, elsewhere) = (closed_queue(), Spool::new(untimed()));
        let (path, target) = (spool.path().join(name), elsewhere.path().join(name));
        fs::rename(&path, &target).unwrap();
        symlink(&target, &path).unwrap();
        for call in [open, export] {
            let result = assert_changes_nothing(&elsewhere, || call(spool.path()));
            assert_mentions(&assert_fails!(result, Io), &[&name, &"link"]);
        }
        fs::rename(&target, &path).unwrap();
        assert_drains(&spool.open(), 0..5);
    }
}

#[test]
fn a_link_that_leads_nowhere_creates_no_file() {
    for name in EXISTING {
        let (spool, elsewhere) = (Spool::new(untimed()), Spool::new(untimed()));
        symlink(elsewhere.path().join("target"), spool.path().join(name)).unwrap();
        assert_mentions(&assert_fails!(open(spool.path()), Io), &[&name]);
        assert!(elsewhere.files().is_empty(), "{name}");
    }
}

#[test]
fn a_fifo_in_place_of_a_file_is_refused_at_once() {
    for name in EXISTING {
        let (spool, elsewhere) = (closed_queue(), Spool::new(untimed()));
        let (path, kept) = (spool.path().join(name), elsewhere.path().join(name));
        fs::rename(&path, &kept).unwrap();
        make_fifo(&path);
        for call in [open, export] {
            let result = promptly(spool.path(), call);
            assert!(result.is_err(), "a FIFO in place of {name} is accepted");
            assert_mentions(&assert_fails!(result, Io), &[&name, &"not a regular file"]);
        }
        fs::rename(&kept, &path).unwrap();
        assert_drains(&spool.open(), 0..5);
    }
}

/// Makes an open queue want each of the [`LATER`] files. Any call may fail.
fn use_every_file(queue: Queue) {
    let (_dead_spool, dead) = fresh(untimed());
    _ = default(&queue).dead_letters(&dead, 100);
    let _stuck = queue.try_get();
    for nth in 0..100 {
        _ = queue.put(sized(nth, 1000));
        while let Ok(Some(delivery)) = queue.try_get() {
            ack(delivery);
        }
    }
    _ = queue.close();
}

#[test]
fn nothing_is_written_through_what_is_planted_while_the_queue_is_open() {
    for (name, is_fifo) in LATER.into_iter().flat_map(|name| [(name, false), (name, true)]) {
        let options = untimed().max_disk_bytes(64 * KIB);
        let (spool, queue) = fresh(options.when_full(WhenFull::Reject));
        put_sized(&queue, 0..5, 1000);
        let queue = spool.reopen(queue);
        edit(&spool.segment(0), |bytes| bytes[2500] ^= 1);
        let elsewhere = Spool::new(untimed());
        let target = elsewhere.path().join("target");
        fs::write(&target, "not the queue's").unwrap();
        if is_fifo {
            make_fifo(&spool.path().join(name));
        } else {
            symlink(&target, spool.path().join(name)).unwrap();
        }
        spawn(&queue, use_every_file).join();
        assert_eq!(fs::read(&target).unwrap(), b"not the queue's", "{name}");
    }
}

#[test]
fn the_directory_may_be_a_link() {
    let (spool, elsewhere) = (closed_queue(), Spool::new(untimed()));
    let link = elsewhere.path().join("link");
    symlink(spool.path(), &link).unwrap();
    export(&link).unwrap();
    let queue = small_segments().durability(Durability::Synced).open(&link, "q").unwrap();
    put(&queue, 5..30);
    assert_fails!(spool.try_open(), Locked);
    assert_eq!(inspect::snapshot(&link, "q").unwrap().depth, 30);
    assert_drains(&spool.reopen(queue), 0..30);
}
