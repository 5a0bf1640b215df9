//! An import that is run again.

use diskq::WhenFull;

use super::*;

use crate::flushed::flushed;

#[test]
fn a_second_import_adds_nothing_even_after_a_drain_and_a_restart() {
    let site = Site::with_sample("closed");
    let queue = site.queue(flushed());
    site.import(&queue).unwrap();
    assert_eq!(drain(&queue), expected("closed", "q"));
    queue.close().unwrap();

    let queue = site.queue(flushed());
    let again = site.import(&queue).unwrap();
    assert_eq!((again.messages, again.already_imported, queue.depth()), (0, 103, 0));
}

#[test]
fn an_import_that_is_killed_again_and_again_ends_with_each_message_once() {
    let all = numbered(1000, 1000);
    let mut site = Site::with_files(&[&records(&all[..400]), &records(&all[400..])]);
    let source = Source::open(&site.go, "q").unwrap();
    for limit in [1, 200_000, 401_600, 401_601, 900_000] {
        let queue = site.queue(flushed());
        interrupt(limit, |progress| source.import(&queue, progress));
        assert_eq!(queue.stats().unsynced_bytes, 0, "a power cut could reorder the batches");

        let killed = TempDir::new().unwrap();
        for (name, bytes) in contents(site.ours.path()) {
            fs::write(killed.path().join(name), bytes).unwrap();
        }
        queue.close().unwrap();
        site.ours = killed;
    }
    let queue = site.queue(flushed());
    let last = site.import(&queue).unwrap();
    assert!(last.already_imported > 700 && last.already_imported + last.messages == 1000);
    assert!(drain(&queue) == all);
}

#[test]
fn a_source_that_only_grew_is_continued() {
    let site = Site::with_files(&[&records(&["a", "b"])]);
    let queue = site.queue(flushed());
    site.import(&queue).unwrap();
    site.write(0, &records(&["a", "b", "c"]));
    site.write(1, &records(&["d"]));

    let again = site.import(&queue).unwrap();
    assert_eq!((again.already_imported, again.messages), (2, 2));
    assert_eq!(drain(&queue), messages(&["a", "b", "c", "d"]));
}

#[test]
fn a_source_that_changed_otherwise_is_refused_until_it_is_forgotten() {
    let cases: [(&[&str], &str, &[&str]); 4] = [
        (&["x", "y", "z"], "3\n0,0\n0,15\n", &["x", "y", "z"]),
        (&["x"], "1\n0,0\n0,5\n", &["x"]),
        (&["x", "x"], "0\n0,10\n0,10\n", &[]),
        // The same messages as before, but one of them is new.
        (&["x", "x", "x"], "2\n0,5\n0,15\n", &["x", "x"]),
    ];
    for (stored, metadata, unread) in cases {
        let site = Site::with_files(&[&records(&["x", "x"])]);
        let queue = site.queue(flushed());
        site.import(&queue).unwrap();
        site.write(0, &records(stored));
        site.set_metadata(metadata);

        let error = site.import(&queue).unwrap_err();
        assert!(error.to_string().contains(r#"forget the source "go-diskqueue:q""#), "{error}");
        assert_eq!(kind(error), io::ErrorKind::InvalidData);
        assert_eq!(drain(&queue), messages(&["x", "x"]));

        queue.forget_source(Source::open(&site.go, "q").unwrap().source_name()).unwrap();
        site.import(&queue).unwrap();
        assert_eq!(drain(&queue), messages(unread));
    }
}

#[test]
fn a_message_of_a_refused_size_stops_the_import_until_the_limit_is_changed() {
    let site = Site::with_files(&[&records(&["ab", "long", "", "cd"])]);
    let limits = [flushed().max_message_bytes(3), flushed().min_message_bytes(1)];
    for (options, depth) in limits.into_iter().zip(1..) {
        let queue = site.queue(options);
        assert!(matches!(site.import(&queue), Err(Error::MessageSize { .. })));
        assert_eq!(queue.depth(), depth);
    }
    let queue = site.queue(flushed());
    site.import(&queue).unwrap();
    assert_eq!(drain(&queue), messages(&["ab", "long", "", "cd"]));
}

#[test]
fn a_full_queue_stops_the_import_until_it_is_drained() {
    let all = numbered(200, 100);
    let site = Site::with_files(&[&records(&all)]);
    let queue = site.queue(flushed().max_disk_bytes(16 << 10).when_full(WhenFull::Reject));
    let mut got = Vec::new();
    while let Err(error) = site.import(&queue) {
        assert!(matches!(error, Error::Full) && queue.depth() > 0, "{error}");
        got.extend(drain(&queue));
    }
    assert!(!got.is_empty());
    got.extend(drain(&queue));
    assert_eq!(got, all);
}

#[test]
fn an_import_that_another_has_overtaken_fails_and_adds_nothing() {
    let site = Site::with_files(&[&records(&["a", "b"])]);
    let (source, queue) = (Source::open(&site.go, "q").unwrap(), site.queue(flushed()));
    let error = source.import(&queue, |_, _| drop(site.import(&queue).unwrap())).unwrap_err();
    assert_eq!(kind(error), io::ErrorKind::ResourceBusy);
    assert_eq!(drain(&queue), messages(&["a", "b"]));
}

#[test]
fn a_queue_that_refuses_empty_messages_passes_over_zero_tails_and_a_rerun_judges_alike() {
    let site = Site::with_files(&[&records(&["a", "", ""]), &records(&["b"])]);
    site.set_metadata("4\n0,0\n1,5\n");
    let cases: [(_, &[&str], &[_]); 2] =
        [([1, 0], &["a", "b"], &[(0, 5, 8, Reason::Zeros)]), ([0, 1], &["a", "", "", "b"], &[])];
    for (minimums, texts, passed_over) in cases {
        let (dir, mut got) = (TempDir::new().unwrap(), Vec::new());
        for min in minimums {
            let queue = flushed().min_message_bytes(min).open(&dir, "q").unwrap();
            assert_eq!(stretches(&site.import(&queue).unwrap()), passed_over);
            got.extend(drain(&queue));
        }
        assert_eq!(got, messages(texts));
    }
}
