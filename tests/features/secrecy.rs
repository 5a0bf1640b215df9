//! Neither payloads nor keys can be read from an encrypted queue's files or from what it prints.

use std::collections::BTreeSet;
use std::fs;

use crate::common::*;

const SECRET: &str = "the password is swordfish";

fn secret(number: u64) -> String {
    format!("{number:08} {SECRET}, {SECRET}")
}

/// The ways in which part of a payload or of a key might be written.
fn telltales() -> Vec<Vec<u8>> {
    let parts = [SECRET.as_bytes()[16..24].to_vec(), key(1)[..8].to_vec(), key(2)[..8].to_vec()];
    let spellings = parts.into_iter().flat_map(|part| {
        let decimal = format!("{part:?}").trim_matches(['[', ']']).to_owned();
        [hex::encode(&part).into(), hex::encode_upper(&part).into(), decimal.into(), part]
    });
    spellings.collect()
}

fn reveals_a_secret(bytes: &[u8]) -> bool {
    telltales()
        .iter()
        .any(|it| bytes.windows(it.len()).any(|window| window[0] == it[0] && window == it))
}

/// Searches every file and every log line, and returns the extensions of the files.
#[track_caller]
fn assert_keeps_secrets(spool: &Spool) -> BTreeSet<String> {
    for line in spool.log(log::Level::Trace) {
        assert!(!reveals_a_secret(line.as_bytes()), "{line}");
    }
    let search = |(path, bytes): (std::path::PathBuf, Vec<u8>)| {
        assert!(!reveals_a_secret(&bytes), "{}", path.display());
        path.extension().unwrap().to_string_lossy().into_owned()
    };
    spool.contents().into_iter().map(search).collect()
}

/// Acks all but one message in ten, so that compaction has work to do.
fn ack_most(queue: &Queue, count: usize) {
    let held = take(queue, count).into_iter().enumerate();
    held.filter(|(nth, _)| nth % 10 != 0).for_each(|(_, job)| job.ack().unwrap());
}

#[test]
fn the_search_finds_a_payload_in_a_plain_queue() {
    let (spool, queue) = fresh(untimed());
    queue.put(secret(0)).unwrap();
    assert!(spool.contents().values().any(|bytes| reveals_a_secret(bytes)));
    assert!(reveals_a_secret(format!("{:?}", key(1)).as_bytes()));
}

#[test]
fn no_file_and_no_log_line_shows_a_payload_or_a_key() {
    let options = small_segments().encryption_key(key(1)).decryption_key(key(2));
    let spool = Spool::new(options.clone());
    let (queue, dead) = (spool.open(), options.open(spool.path(), "dead").unwrap());
    (0..30).for_each(|n| _ = queue.put(secret(n)).unwrap());
    queue.put_batch((30..35).map(secret)).unwrap();
    queue.put_from("app.log", 1, (35..40).map(secret)).unwrap();
    corrupt(&spool.segments()[2]);

    default(&queue).dead_letters(&dead, 1).unwrap();
    let _in_flight = next(&queue);
    while queue.try_get().unwrap().is_some() {}
    wait_until("the dead letters move", || queue.depth() == 1);
    assert_eq!((queue.stats().damaged, dead.depth()), (1, 38));
    let searched = assert_keeps_secrets(&spool);
    assert!(searched.iter().eq(["bad", "dat", "inflight", "lock", "meta"]), "{searched:?}");
}

#[test]
fn compaction_never_writes_in_the_clear_what_was_encrypted() {
    let base = || untimed().segment_bytes(16 * KIB).decryption_key(key(1));
    let cases = [
        base().encryption_key(key(1)),
        base().encryption_key(key(2)),
        base(),
        // New puts are plain.
        base().keep_encryption(false),
        #[cfg(feature = "compression")]
        base().keep_encryption(false).compression(diskq::Compression::Zstd),
    ];
    let (spool, queue) = fresh(untimed().segment_bytes(16 * KIB).encryption_key(key(1)));
    (0..300).for_each(|n| _ = queue.put(secret(n)).unwrap());
    ack_most(&queue, 200);
    drop(queue);
    for options in cases {
        let spool = spool.killed();
        let queue = spool.open_with(options);
        // The temporary file becomes the segment, so the last search covers its bytes in any case.
        wait_until("a segment is compacted", || {
            if let Ok(bytes) = fs::read(spool.path().join("q.diskq.compacting")) {
                assert!(!reveals_a_secret(&bytes));
            }
            queue.stats().compactions > 0
        });
        assert_keeps_secrets(&spool);
        let found = default(&queue).drain_records().into_iter().map(|record| record.2);
        assert!(found.eq((0..200).step_by(10).chain(200..300).map(|n| secret(n).into_bytes())));
    }
}

#[test]
fn copies_of_a_queue_encrypt_the_same_put_differently() {
    let (spool, queue) = fresh(untimed().encryption_key(key(1)));
    drop(queue);
    let [first, second] = [spool.killed(), spool.killed()].map(|copy| {
        copy.open().put([0; 64]).unwrap();
        let bytes = fs::read(copy.segments().last().unwrap()).unwrap();
        bytes[bytes.len() - 80..].to_vec()
    });
    assert!(first.iter().zip(second).filter(|(a, b)| *a == b).count() < 16);
}

#[test]
fn debug_and_errors_show_neither() {
    let options = untimed().encryption_key(key(1)).decryption_key(key(2));
    let (spool, queue) = fresh(options.clone().max_message_bytes(100));
    queue.put_batch((0..3).map(secret)).unwrap();
    let inspecting = inspect::Options::new().decryption_key(key(1));
    let snapshot = inspecting.snapshot(spool.path(), "q").unwrap();
    let mut texts = vec![
        format!("{options:?} {options:#?} {inspecting:?} {queue:?} {:?}", default(&queue)),
        format!("{snapshot:?} {:?} {:?}", snapshot.messages(), queue.stats()),
        format!("{:?} {:?}", queue.peek(), queue.get_batch(BatchLimits::new(2))),
        format!("{:?} {:?}", queue.get(), queue.put(SECRET.repeat(10)).unwrap_err()),
    ];
    drop(queue);
    for refused in [untimed().encryption_key(key(2)), options.segment_bytes(0)] {
        let error = refused.open(spool.path(), "q").unwrap_err();
        texts.push(format!("{error} {error:?}"));
    }
    for text in texts {
        let on_one_line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(!reveals_a_secret(on_one_line.as_bytes()), "{text}");
    }
    assert_keeps_secrets(&spool);
}
