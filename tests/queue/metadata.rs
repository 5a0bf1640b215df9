//! Losing the metadata costs duplicates, never messages.

use std::fs;

use crate::support::*;

const SLOT_BYTES: usize = 4096;
/// More than a checkpoint of these queues takes. The rest of a slot is zeros.
const USED_BYTES: usize = 256;

/// The messages `0..25`, of which 0 to 2 and 4 to 12 are acked.
fn partly_acked(ending: Ending) -> Wreck {
    Wreck::of(ten_per_segment(), ending, |queue| {
        let ids = put(queue, 0..25);
        let _held = (ack_all(take(queue, 3)), next(queue), ack_all(take(queue, 9)));
        ids
    })
}

/// Returns whether the metadata was rebuilt.
#[track_caller]
fn assert_loses_nothing(wreck: &Wreck, case: &str, damage: impl FnOnce(&mut Vec<u8>)) -> bool {
    let spool = wreck.damaged(|spool| edit(&spool.metadata(), damage));
    let mut before = spool.contents();
    before.remove(&spool.metadata());

    let queue = spool.open();
    let depth = queue.depth();
    put(&queue, TEN_MORE);
    assert!(
        before.iter().all(|(path, bytes)| fs::read(path).unwrap().starts_with(bytes)),
        "{case}"
    );
    let mut delivered = drain(&queue);
    assert!(delivered.is_sorted_by(|earlier, later| earlier < later), "{case}: {delivered:?}");
    assert_eq!((delivered.len() as u64, queue.stats().damaged), (depth + 10, 0), "{case}");
    delivered.retain(|&number| number == 3 || number > 12);
    assert_eq!(delivered, Vec::from_iter([3].into_iter().chain(13..25).chain(TEN_MORE)), "{case}");
    queue.recovery().metadata_rebuilt
}

fn telling_offsets() -> impl Iterator<Item = usize> {
    (0..2 * SLOT_BYTES).filter(|offset| offset % SLOT_BYTES < USED_BYTES || offset % 512 == 511)
}

#[test]
fn deleted_metadata_is_rebuilt_with_the_same_uid_and_ids() {
    let delete = |spool: &Spool| fs::remove_file(spool.metadata()).unwrap();
    for ending in Ending::ALL {
        let wreck = Wreck::new(ten_per_segment(), 25, ending);
        let found = wreck.assert_keeps("deleted", delete, 0..25);
        assert!(found.recovery.metadata_rebuilt && found.recovery.rotated);
        assert_eq!((found.depth_at_open, found.damaged), (25, 0));

        let spool = wreck.damaged(delete);
        drop(spool.open());
        assert_mentions(&spool.only_warning(), &[&"metadata", &" 25 "]);
    }
}

#[test]
fn metadata_cut_to_any_prefix_loses_nothing() {
    let wreck = partly_acked(Ending::Closed);
    for len in telling_offsets() {
        assert_loses_nothing(&wreck, &format!("cut to {len}"), |bytes| bytes.truncate(len));
    }
}

#[test]
fn metadata_with_any_byte_changed_loses_nothing() {
    let wreck = partly_acked(Ending::KilledAfterSync);
    for offset in telling_offsets() {
        let flip = |bytes: &mut Vec<u8>| bytes[offset] ^= 1 << (offset % 8);
        let rebuilt = assert_loses_nothing(&wreck, &format!("changed at {offset}"), flip);
        assert!(!rebuilt, "the other slot is sound");
    }
}

#[test]
fn metadata_full_of_zeros_ones_or_noise_is_rebuilt() {
    let mut rng = fastrand::Rng::with_seed(2);
    for ending in Ending::ALL {
        let wreck = partly_acked(ending);
        assert!(assert_loses_nothing(&wreck, "zeros", |bytes| bytes.fill(0)));
        assert!(assert_loses_nothing(&wreck, "ones", |bytes| bytes.fill(0xFF)));
        assert!(assert_loses_nothing(&wreck, "noise", |bytes| rng.fill(bytes)));
        assert!(assert_loses_nothing(&wreck, "long", |bytes| *bytes = vec![7; 100_001]));
    }
}

#[test]
fn the_metadata_of_another_queue_is_not_believed() {
    let (other, queue) = filled(ten_per_segment(), 25);
    drain(&queue);
    queue.close().unwrap();
    let theirs = fs::read(other.metadata()).unwrap();
    assert!(assert_loses_nothing(&partly_acked(Ending::Closed), "theirs", |ours| *ours = theirs));
}

#[test]
fn a_drained_queue_without_metadata_uses_no_id_again() {
    let wreck = Wreck::of(ten_per_segment(), Ending::Closed, |queue| {
        let ids = put(queue, 0..25);
        queue.clear().unwrap();
        ids
    });
    let found = wreck.assert_keeps("drained", |spool| edit(&spool.metadata(), Vec::clear), []);
    assert_eq!(found.damaged, 0);
}
