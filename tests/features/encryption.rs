//! Which keys open a queue, and how they are rotated.

use std::fs;

use diskq::go;

use crate::common::*;
use crate::inspection::numbers_in_go_queue;

fn encrypted(seed: u64) -> Options {
    small_segments().encryption_key(key(seed))
}

#[track_caller]
fn assert_refused(spool: &Spool, options: Options) {
    let result = assert_changes_nothing(spool, || options.open(spool.path(), "q"));
    assert_mentions(&assert_fails!(result, Key), &[&spool.path().display(), &"key"]);
}

#[test]
fn every_kind_of_put_is_read_back_after_any_ending() {
    for ending in Ending::ALL {
        let (spool, queue) = fresh(encrypted(1));
        let payloads = [0, 1, 63, 64, 65, 0, 100_000, 7].map(|len| vec![len as u8; len]);
        payloads[..3].iter().for_each(|payload| _ = queue.put(payload).unwrap());
        queue.put_batch(&payloads[3..6]).unwrap();
        queue.put_from("app.log", 9, &payloads[6..]).unwrap();
        queue.put_from("idle.log", 4, [""; 0]).unwrap();
        drop(take(&queue, 8));
        assert!(take(&queue, 8).iter().map(|job| &job[..]).eq(&payloads));

        let spool = ending.leave(&spool, &queue);
        let queue = spool.open();
        assert_eq!(["app.log", "idle.log"].map(|name| queue.source_mark(name)), [Some(9), Some(4)]);
        assert!(default(&queue).drain_records().into_iter().map(|record| record.2).eq(payloads));
    }
}

#[test]
fn a_missing_or_wrong_key_is_refused_and_changes_nothing() {
    for (ending, messages) in Ending::ALL.into_iter().flat_map(|it| [(it, 0), (it, 25)]) {
        let (spool, queue) = filled(encrypted(1), messages);
        let spool = ending.leave(&spool, &queue);
        for loss in MetadataLoss::ALL {
            let spool = loss.strike(&spool);
            assert_refused(&spool, untimed());
            assert_refused(&spool, untimed().consumers(["a"]).max_age(Duration::from_millis(1)));
            assert_refused(&spool, encrypted(2));
            assert_refused(&spool, untimed().decryption_key(key(2)).decryption_key(key(3)));
            assert_drains(&spool.open(), 0..messages);
        }
    }
}

#[test]
fn a_drained_or_cleared_queue_still_needs_its_key() {
    let (spool, queue) = filled(encrypted(1), 25);
    drain(&queue);
    assert_refused(&Ending::KilledAfterSync.leave(&spool, &queue), untimed());
    queue.clear().unwrap();
    assert_refused(&Ending::Closed.leave(&spool, &queue), untimed());
}

#[test]
fn without_any_header_or_metadata_the_frames_still_name_their_key() {
    let (spool, queue) = filled(encrypted(1), 25);
    drop(queue);
    let spool = MetadataLoss::File.strike(&spool);
    spool.segments().iter().for_each(|path| edit(path, |bytes| bytes[..64].fill(0)));
    assert_refused(&spool, untimed());
    assert_refused(&spool, encrypted(2));
    let queue = spool.open();
    assert_drains(&queue, 0..25);
    assert_eq!(queue.stats().damaged, 0);
}

#[test]
fn an_earlier_key_is_needed_until_its_last_segment_is_gone() {
    let (spool, queue) = filled(encrypted(1), 20);
    drop(queue);
    put(&spool.open_with(encrypted(2).decryption_key(key(1))), 20..40);
    assert_refused(&spool, encrypted(1));
    assert_refused(&spool, encrypted(2));
    assert_refused(&spool, encrypted(3).decryption_key(key(2)));

    let queue = spool.open_with(encrypted(3).decryption_key(key(1)).decryption_key(key(2)));
    put(&queue, 40..60);
    assert_eq!(ack_all(take(&queue, 20)), range(0..20));
    drop(queue);
    assert_refused(&spool, encrypted(3));
    let queue = spool.open_with(encrypted(3).decryption_key(key(2)));
    assert_eq!(ack_all(take(&queue, 20)), range(20..40));
    drop(queue);
    assert_drains(&spool.open_with(encrypted(3)), 40..60);
}

#[test]
fn an_empty_queue_needs_its_earlier_key_only_for_the_rotation() {
    let (spool, queue) = filled(encrypted(1), 3);
    drain(&queue);
    drop(queue);
    let _queue = spool.open_with(encrypted(2).decryption_key(key(1)));
    for loss in MetadataLoss::ALL {
        let spool = loss.strike(&spool);
        assert_refused(&spool, encrypted(1));
        assert_drains(&spool.open_with(encrypted(2)), []);
    }
}

#[test]
fn a_retained_segment_keeps_its_key_in_use() {
    let (spool, queue) = filled(encrypted(1).retain_acked(HOUR), 20);
    drain(&queue);
    drop(queue);
    let both = encrypted(2).decryption_key(key(1));
    drop(spool.open_with(both.clone()));
    assert_refused(&spool, encrypted(2));
    spool.open_with(both).clear().unwrap();
    assert_drains(&spool.open_with(encrypted(2)), []);
}

#[test]
fn a_plain_backlog_stays_readable_when_encryption_is_turned_on_and_off() {
    let (spool, queue) = filled(small_segments(), 15);
    drop(queue);
    put(&spool.open_with(encrypted(1)), 15..30);
    let queue = spool.open_with(small_segments().decryption_key(key(1)).keep_encryption(false));
    put(&queue, 30..45);
    drop(queue);
    let is_plain = |&n: &u64| {
        let files = spool.contents().into_values();
        files.into_iter().any(|bytes| bytes.windows(message(n).len()).any(|it| it == message(n)))
    };
    assert!((0..45).filter(is_plain).eq(all_but(45, 15..30)));
    assert_refused(&spool, untimed());

    let queue = spool.open_with(small_segments().decryption_key(key(1)));
    assert_eq!(ack_all(take(&queue, 30)), range(0..30));
    drop(queue);
    assert!(!snapshot(&spool).encrypted);
    assert_drains(&spool.open(), 30..45);
}

#[test]
fn a_frame_that_fails_authentication_is_damage() {
    let (spool, queue) = filled(untimed().encryption_key(key(1)), 5);
    drop(queue);
    // Adding a multiple of the CRC-32 polynomial changes the ciphertext and leaves its checksum.
    edit(spool.segments().last().unwrap(), |bytes| {
        let last_payload = bytes.len() - 50;
        let polynomial = [0x41, 0x06, 0x71, 0xDB, 0x01];
        bytes[last_payload..].iter_mut().zip(polynomial).for_each(|(byte, term)| *byte ^= term);
    });
    assert_eq!(snapshot(&spool).verify(|_, _| ()).unwrap(), []);
    let with_key = inspect::Options::new().decryption_key(key(1)).snapshot(spool.path(), "q");
    let findings = with_key.unwrap().verify(|_, _| ()).unwrap();
    assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding.lost)), [1]);

    let queue = spool.open();
    assert_drains(&queue, 0..4);
    assert_eq!(queue.stats().damaged, 1);
}

#[test]
fn a_snapshot_and_verify_need_no_key_but_the_messages_do() {
    let (spool, queue) = filled(encrypted(1), 25);
    let live = snapshot(&spool);
    assert_eq!((live.depth, live.encrypted, live.verify(|_, _| ()).unwrap()), (25, true, vec![]));
    drop(queue);
    for options in [inspect::Options::new(), inspect::Options::new().decryption_key(key(2))] {
        let snapshot = options.snapshot(spool.path(), "q").unwrap();
        assert_fails!(snapshot.messages().next().unwrap(), Key);
        assert_eq!(snapshot.verify(|_, _| ()).unwrap(), []);
    }
    let with_key = inspect::Options::new().decryption_key(key(1)).snapshot(spool.path(), "q");
    assert!(records(&with_key.unwrap()).iter().map(|record| number(&record.2)).eq(0..25));

    corrupt(&spool.segments()[0]);
    let findings = snapshot(&spool).verify(|_, _| ()).unwrap();
    assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding.lost)), [1]);
}

#[test]
fn the_go_export_needs_the_key_and_is_plain() {
    let ((spool, queue), go_dir) = (filled(encrypted(1), 25), tempfile::tempdir().unwrap());
    drop(queue);
    let export = |seed| {
        let options = inspect::Options::new().decryption_key(key(seed));
        go::export_with(&options, spool.path(), "q", &go_dir, |_, _| ())
    };
    assert_fails!(go::export(spool.path(), "q", &go_dir, |_, _| ()), Key);
    assert_fails!(export(2), Key);
    assert_eq!(fs::read_dir(&go_dir).unwrap().count(), 0);
    assert_eq!(export(1).unwrap().messages, 25);
    assert_eq!(numbers_in_go_queue(go_dir.path()), range(0..25));
}

#[test]
fn the_dead_letters_of_an_encrypted_queue_must_be_encrypted() {
    let (spool, queue) = filled(encrypted(1), 1);
    let [(_plain_spool, plain), (_reading_spool, only_decrypting), (_dead_spool, dead)] =
        [untimed(), untimed().decryption_key(key(1)), encrypted(2)].map(fresh);
    for target in [&plain, &only_decrypting] {
        let error = assert_fails!(default(&queue).dead_letters(target, 1), InvalidOptions);
        assert_mentions(&error, &[&"encrypted"]);
    }
    drop(queue);

    // Its backlog is encrypted, although new puts are not.
    let queue = spool.open_with(untimed().decryption_key(key(1)).keep_encryption(false));
    assert_fails!(default(&queue).dead_letters(&plain, 1), InvalidOptions);
    default(&queue).dead_letters(&dead, 1).unwrap();
    next(&queue).nack();
    assert_eq!(ack(default(&dead).awaited()), 0);
}

#[test]
fn keep_encryption_leaves_the_stored_key_as_it_is() {
    let tool = || untimed().decryption_key(key(1)).decryption_key(key(2)).keep_encryption(true);
    for (options, is_encrypted) in [(untimed(), false), (encrypted(2), true)] {
        let (spool, queue) = fresh(options);
        drop(queue);
        put(&spool.open_with(tool()), 0..3);
        assert_eq!(snapshot(&spool).encrypted, is_encrypted);
        assert_eq!(snapshot(&spool).messages().next().unwrap().is_err(), is_encrypted);
        assert_drains(&spool.open(), 0..3);
    }
}
