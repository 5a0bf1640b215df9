//! Going back to go-diskqueue.

use diskq::go::{Exported, export};

use super::*;

use crate::flushed::flushed;

impl Site {
    /// With a closed queue of ours.
    fn with_backlog(messages: &[impl AsRef<[u8]>]) -> Self {
        let site = Self::new();
        let queue = site.queue(flushed().segment_bytes(1024));
        for message in messages {
            queue.put(message).unwrap();
        }
        queue.close().unwrap();
        site
    }

    fn export(&self) -> Result<Exported> {
        let before = contents(self.ours.path());
        let result = export(&self.ours, "q", &self.go, |_, _| ());
        assert!(contents(self.ours.path()) == before, "the export changed its source");
        result
    }

    #[track_caller]
    fn assert_export_is_refused(&self) {
        let before = contents(self.go.path());
        assert_eq!(kind(self.export().unwrap_err()), io::ErrorKind::AlreadyExists);
        assert_eq!(contents(self.go.path()), before);
    }
}

/// The real go-diskqueue has opened these very bytes, with this depth and these messages.
#[test]
fn an_export_is_the_unacked_messages_in_these_bytes() {
    let site = Site::with_backlog(&[&b"held"[..], b"acked", b"", b"\xFF\0unread"]);
    let queue = site.queue(flushed());
    let _held = queue.get().unwrap();
    queue.get().unwrap().ack().unwrap();
    queue.close().unwrap();

    let exported = site.export().unwrap();
    assert_eq!((exported.messages, exported.bytes, exported.damaged), (3, 12, 0));
    assert_eq!(exported.message_bytes, Some(0..=8));
    let files = [
        ("q.diskqueue.000001.dat", &b"\0\0\0\x04held\0\0\0\0\0\0\0\x08\xFF\0unread"[..]),
        ("q.diskqueue.meta.dat", b"3\n1,0\n2,0\n"),
    ];
    assert_eq!(contents(site.go.path()), files.map(|(n, bytes)| (n.into(), bytes.into())).into());
}

#[test]
fn an_empty_queue_exports_as_metadata_alone() {
    let site = Site::with_backlog(&[""; 0]);
    assert_eq!(site.export().unwrap(), Exported::default());
    let metadata = ("q.diskqueue.meta.dat".into(), b"0\n1,0\n1,0\n".into());
    assert_eq!(contents(site.go.path()), [metadata].into());
}

#[test]
fn an_export_imports_as_the_same_messages() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut all: Messages = (0..20).map(|_| vec![random.u8(..2); random.usize(..90_000)]).collect();
    all.extend(vec![Vec::new(); 200]);
    let site = Site::with_backlog(&all);
    site.export().unwrap();
    let (got, imported) = site.outcome();
    assert!(got == all && imported.passed_over.is_empty() && imported.salvaged == 0);
}

#[test]
fn a_file_rolls_before_the_record_that_would_take_it_past_100_mib() {
    let mut all = vec![vec![7; (10 << 20) - 4]; 10];
    all.push(b"next".into());
    let site = Site::with_backlog(&all);
    let mut last_call = None;
    export(&site.ours, "q", &site.go, |done, total| last_call = Some((done, total))).unwrap();

    assert_eq!(last_call, Some((11, 11)));
    assert_eq!(fs::metadata(site.data(1)).unwrap().len(), 100 << 20);
    assert_eq!(fs::read(site.data(2)).unwrap(), records(&["next"]));
    assert_eq!(fs::read(site.path("meta.dat")).unwrap(), b"11\n1,0\n3,0\n");
}

#[test]
fn no_file_of_a_go_queue_is_overwritten() {
    for suffix in ["meta.dat", "000000.dat", "000001.dat", "000009.dat.bad"] {
        let site = Site::with_backlog(&["a"]);
        fs::write(site.path(suffix), "theirs").unwrap();
        site.assert_export_is_refused();
    }
}

#[test]
fn other_queues_in_the_go_directory_are_left_alone() {
    let site = Site { go: Site::with_sample("two-queues").go, ..Site::with_backlog(&["a"]) };
    site.export().unwrap();
    let mut others = contents(site.go.path());
    others.retain(|name, _| !name.starts_with("q."));
    assert!(others == contents(&samples().join("two-queues")));
}

#[test]
fn a_half_finished_export_is_no_queue_and_can_be_run_again() {
    let site = Site::with_backlog(&["a", "b"]);
    let check = || {
        assert!(!site.path("meta.dat").exists());
        assert_eq!(kind(Source::open(&site.go, "q").unwrap_err()), io::ErrorKind::InvalidData);
        site.export().unwrap();
        assert_eq!(contents(site.go.path()).len(), 2);
        assert_eq!(site.outcome().0, messages(&["a", "b"]));
    };
    interrupt(1, |progress| export(&site.ours, "q", &site.go, progress));
    assert!(!site.data(1).exists());
    check();

    // Between the renames, and with more files than the next run needs.
    fs::remove_file(site.path("meta.dat")).unwrap();
    fs::write(site.path("meta.dat.export"), "4\n1,0\n4,0\n").unwrap();
    site.write(2, &records(&["c"]));
    fs::write(site.path("000003.dat.export"), records(&["d"])).unwrap();
    check();
}

#[test]
fn what_go_diskqueue_wrote_after_a_half_finished_export_is_not_overwritten() {
    let site = Site::with_backlog(&["a"]);
    interrupt(1, |progress| export(&site.ours, "q", &site.go, progress));
    site.write(0, &records(&["theirs"]));
    site.assert_export_is_refused();
}

#[test]
fn staged_files_beside_a_real_queue_do_not_make_it_an_exports_own() {
    let cases = [("", 1), ("1\n1,0\n", 1), ("1\n1,0\n2,0\n", 2), ("2\n1,0\n4,0\n", 3)];
    for (staged_metadata, number) in cases {
        let site = Site::with_backlog(&["a"]);
        site.write(number, &records(&["theirs"]));
        fs::write(site.path("meta.dat.export"), staged_metadata).unwrap();
        fs::write(site.path("000003.dat.export"), "").unwrap();
        site.assert_export_is_refused();
        let error = Source::open(&site.go, "q").unwrap_err().to_string();
        assert!(error.contains("beside a real queue, remove them"), "{error}");
    }
}

#[test]
fn a_failed_export_removes_its_files() {
    let site = Site::with_backlog(&["a"]);
    fs::create_dir(site.path("meta.dat")).unwrap();
    assert!(matches!(site.export(), Err(Error::Io { operation: "rename", .. })));
    assert_eq!(fs::read_dir(&site.go).unwrap().count(), 1);
}

#[test]
fn an_export_and_the_owner_of_its_source_keep_each_other_out() {
    let site = Site::with_backlog(&["a"]);
    let owner = site.queue(flushed());
    assert!(matches!(site.export(), Err(Error::Locked { .. })));
    owner.close().unwrap();

    let mut opened = None;
    export(&site.ours, "q", &site.go, |_, _| opened = Some(Queue::open(&site.ours, "q"))).unwrap();
    assert!(matches!(opened, Some(Err(Error::Locked { .. }))));
}

#[test]
fn a_copy_without_its_lock_file_exports() {
    let site = Site::with_backlog(&["a"]);
    fs::remove_file(site.ours.path().join("q.diskq.lock")).unwrap();
    assert_eq!(site.export().unwrap().messages, 1);
}

#[cfg(unix)]
#[test]
fn a_directory_that_nsqd_has_locked_is_refused() {
    let site = Site::with_backlog(&["a"]);
    let _nsqd = site.start_nsqd().unwrap();
    assert!(matches!(site.export(), Err(Error::Locked { .. })));
    assert!(contents(site.go.path()).is_empty());
}

#[test]
fn the_go_directory_is_created_only_for_a_queue_that_exists() {
    let site = Site::with_backlog(&["a"]);
    let go_dir = site.go.path().join("new/dir");
    let error = export(&site.ours, "typo", &go_dir, |_, _| ()).unwrap_err();
    assert_eq!((kind(error), go_dir.exists()), (io::ErrorKind::NotFound, false));
    export(&site.ours, "q", &go_dir, |_, _| ()).unwrap();
    assert_eq!(diskq::go::queues(&go_dir).unwrap(), ["q"]);
}

#[test]
fn messages_that_damage_keeps_out_are_counted() {
    // One to a segment.
    let mut all = numbered(5, 900);
    let site = Site::with_backlog(&all);
    let segment = |number: u32| site.ours.path().join(format!("q.diskq.{number:06}.dat"));
    let mut bytes = fs::read(segment(1)).unwrap();
    bytes[500] ^= 1;
    fs::write(segment(1), bytes).unwrap();
    fs::remove_file(segment(3)).unwrap();

    let exported = site.export().unwrap();
    assert_eq!((exported.messages, exported.damaged), (3, 2));
    all = all.into_iter().step_by(2).collect();
    assert_eq!(site.outcome().0, all);
}
