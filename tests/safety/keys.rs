//! Encryption ends only when that is asked for.

use crate::common::*;

/// Whether the text of a new message reaches the files, after an open with `options`.
fn writes_plaintext(spool: &Spool, options: Options) -> bool {
    let queue = spool.open_with(options);
    put(&queue, [77]);
    queue.close().unwrap();
    let text = message(77);
    spool.contents().values().any(|bytes| bytes.windows(text.len()).any(|window| window == text))
}

/// The seed of the one key that opens the queue once it is drained, or `None` if it needs no key.
fn stored_key(spool: &Spool) -> Option<u64> {
    let both = untimed().decryption_key(key(1)).decryption_key(key(2)).keep_encryption(true);
    spool.open_with(both).clear().unwrap();
    let opens = |options: Options| options.keep_encryption(true).open(spool.path(), "q").is_ok();
    if opens(untimed()) {
        return None;
    }
    Some([1, 2].into_iter().find(|&seed| opens(untimed().decryption_key(key(seed)))).unwrap())
}

#[test]
fn keep_encryption_decides_between_the_stored_key_and_the_given_one() {
    // The stored key, the `encryption_key`, and the result by default, with true and with false.
    let cases = [
        (None, None, [None, None, None]),
        (None, Some(2), [Some(2), None, Some(2)]),
        (Some(1), None, [Some(1), Some(1), None]),
        (Some(1), Some(1), [Some(1), Some(1), Some(1)]),
        (Some(1), Some(2), [Some(2), Some(1), Some(2)]),
    ];
    let with_key = |seed: Option<u64>| match seed {
        Some(seed) => untimed().encryption_key(key(seed)),
        None => untimed(),
    };
    for (stored, given, results) in cases {
        for (keep, expected) in [None, Some(true), Some(false)].into_iter().zip(results) {
            let (spool, queue) = filled(with_key(stored), 3);
            queue.close().unwrap();
            let mut options = with_key(given).decryption_key(key(1));
            if let Some(is_on) = keep {
                options = options.keep_encryption(is_on);
            }
            let case = format!("stored {stored:?}, given {given:?}, keep {keep:?}");
            assert_eq!(writes_plaintext(&spool, options), expected.is_none(), "{case}");
            assert_eq!(stored_key(&spool), expected, "{case}");
        }
    }
}

#[test]
fn a_decryption_key_alone_keeps_encryption_on_after_any_crash() {
    for (ending, count) in Ending::ALL.into_iter().flat_map(|it| [(it, 0), (it, 3)]) {
        let (spool, queue) = filled(untimed().encryption_key(key(1)), count);
        let spool = ending.leave(&spool, &queue);
        for loss in MetadataLoss::ALL {
            let spool = loss.strike(&spool);
            let options = untimed().decryption_key(key(1));
            assert!(!writes_plaintext(&spool, options), "{ending:?}, {count}, {loss:?}");
        }
    }
}
