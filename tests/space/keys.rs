//! A key is needed only for as long as some message that it covers is.

use crate::common::*;

const OLD: [u8; 32] = [1; 32];
const NEW: [u8; 32] = [2; 32];

/// The old key covers the messages up to 100, of which `acked` are acked and kept. The new one
/// covers `newer` more.
fn rotated(acked: u64, newer: u64, crash: Option<Crash>) -> Disk {
    let (disk, options) = (Disk::new(1), flushed().segment_bytes(4 * KIB).retain_acked(DAY));
    let queue = disk.open(&options.clone().encryption_key(OLD)).unwrap();
    put_each(&queue, 0..100, 100);
    queue.close().unwrap();
    let queue = disk.open(&options.encryption_key(NEW).decryption_key(OLD)).unwrap();
    put_each(&queue, 100..100 + newer, 100);
    (0..acked).for_each(|_| next(&queue).ack().unwrap());
    queue.sync().unwrap();
    match crash {
        Some(crash) => disk.restart(Some(queue), crash),
        None => queue.close().unwrap(),
    }
    disk
}

#[test]
fn a_key_that_covers_only_retained_messages_is_not_needed_once_they_are_let_go() {
    for newer in [0, 10] {
        for crash in [None, Some(Crash::PowerCut)] {
            let (disk, options) = (rotated(100, newer, crash), flushed().encryption_key(NEW));
            assert!(matches!(disk.open(&options), Err(Error::Key { .. })));

            let queue = disk.open(&options.clone().retain_acked(Duration::ZERO)).unwrap();
            let sought = queue.consumer("default").unwrap().seek(diskq::Seek::Oldest).unwrap();
            assert_eq!(sought.depth, newer);
            disk.restart(Some(queue), Crash::PowerCut);
            assert_drains(&disk.open(&options).unwrap(), 100..100 + newer);
        }
    }
}

#[test]
fn a_key_that_covers_one_unacked_message_is_still_needed() {
    let disk = rotated(99, 10, None);
    let before = disk.files();
    let options = flushed().encryption_key(NEW).retain_acked(Duration::ZERO);
    assert!(matches!(disk.open(&options), Err(Error::Key { .. })));
    assert!(disk.files() == before);
}
