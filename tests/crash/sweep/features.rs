//! The workloads of consumers, retries, compaction and limits. Where a trace can, it shows that each
//! does what it is there for.

use diskq::sim::Crash::Kill;
use diskq::sim::Step::*;
use diskq::sim::{AtCap, Damage, DeadLetters, Extras, Setup, Step, Target, Trace};

use super::{BATCH, PUT, TICK, sweep_after, trace};

/// Values of `Extras::consumers`.
const A: Option<u8> = Some(0);
const A_AND_B: Option<u8> = Some(2);

/// These recoveries are long, and much the same after crashes at neighbouring calls.
const STRIDE: usize = 4;

fn with(extras: Extras) -> Setup {
    Setup { extras: Some(extras), ..Setup::default() }
}

/// Sweeps `steps`, and returns what the prelude alone and the whole story do with no fault.
fn sweep(setup: Setup, prelude: &[Step], steps: &[Step]) -> (Trace, Trace) {
    sweep_after(setup, prelude, steps, STRIDE);
    (trace(setup, prelude), trace(setup, &[prelude, steps].concat()))
}

#[test]
fn a_due_time_is_stored() {
    let steps = [RetryAt { held: 0, tenths: 50 }, Sync, Crash(Kill), Get];
    sweep(Setup::default(), &[PUT, PUT, Get], &steps);
}

#[test]
fn new_consumers_replace_the_default_one() {
    let named = with(Extras { consumers: A_AND_B, ..Extras::default() });
    let prelude = [PUT, PUT, PUT, PUT, Get, Consume(2)];
    let steps = [Reopen(Some(named)), Consume(1), Damage(Damage::Metadata(None))];
    sweep(Setup::default(), &prelude, &steps);
}

#[test]
fn a_consumer_is_added_and_another_removed() {
    let [one, other] = [A, Some(1)].map(|consumers| with(Extras { consumers, ..<_>::default() }));
    let prelude = [PUT, PUT, PUT, PUT, Consume(1)];
    sweep(one, &prelude, &[Reopen(Some(other)), Switch(1), Consume(2), RemoveConsumer(0), PUT]);
}

#[test]
fn seeks_in_retained_messages() {
    let setup = with(Extras { retain_acked: Some(200), ..Extras::default() });
    let prelude = [PUT, PUT, PUT, Wait(1), BATCH, PUT, Consume(5), Get];
    let by_id = Seek(Target::Id { message: 4, is_past: false });
    let by_time = Seek(Target::Time { message: 0, is_past: true });
    sweep(setup, &prelude, &[by_id, Ack(0), Seek(Target::End), by_time, Seek(Target::Oldest)]);
}

#[test]
fn a_seek_past_whole_segments() {
    let seek = Seek(Target::Id { message: 4, is_past: false });
    let removed = Seek(Target::Id { message: 1, is_past: false });
    sweep(Setup::default(), &[PUT; 5], &[seek, Seek(Target::Oldest), removed]);
}

#[test]
fn held_and_unread_messages_are_removed() {
    let steps = [Remove(0), Remove(1), Remove(3), Consume(2)];
    sweep(Setup::default(), &[PUT, PUT, PUT, PUT, PUT, Get], &steps);
}

#[test]
fn dead_letters_are_moved() {
    let dead_letters = Some(DeadLetters { max_failures: 1, ..DeadLetters::default() });
    let setup = with(Extras { dead_letters, key: Some(0), ..Extras::default() });
    let prelude = [PUT, PUT, PUT, Get, Nack(0), Get, Get];
    let (before, after) = sweep(setup, &prelude, &[Nack(0), Reject(0), TICK]);
    assert_eq!((before.dead_lettered, after.dead_lettered), (0, 2));
}

#[test]
fn a_message_that_kills_the_process_is_moved() {
    let setup = with(Extras { dead_letters: Some(<_>::default()), ..Extras::default() });
    let prelude = [&[PUT, PUT][..], &[Get, Crash(Kill)].repeat(4), &[Peek]].concat();
    let (before, after) = sweep(setup, &prelude, &[Get, TICK]);
    assert_eq!((before.dead_lettered, after.dead_lettered), (0, 1));
}

#[test]
fn a_pinned_segment_is_compacted() {
    let setup = with(Extras { compaction: true, key: Some(0), ..Extras::default() });
    let small = PutBatch { messages: 7, size: 30 };
    let prelude = [small, small, small, small, Get, Consume(8), Get, Consume(14)];
    let (before, after) = sweep(setup, &prelude, &[TICK, TICK, Nack(0), Get, Sync]);
    assert_eq!((before.compactions, after.compactions), (0, 1));
}

#[test]
fn a_put_at_the_cap_compacts_by_acks_that_no_checkpoint_holds() {
    let extras = Some(Extras { compaction: true, ..Extras::default() });
    let setup =
        Setup { cap: Some(0), at_cap: AtCap::Reject, segment_scale: 1, extras, ..<_>::default() };
    // Three batches fill a segment, and one message of each segment is held.
    let batches = [PutBatch { messages: 7, size: 60 }; 9];
    let prelude = [&batches[..], &[Sync], &[Get, Consume(20)].repeat(3)].concat();
    let (before, after) = sweep(setup, &prelude, &[PUT]);
    // The upkeep goes on to the second segment before the put's thread runs again.
    assert_eq!((before.compactions, after.compactions), (0, 2));
}

#[cfg(feature = "compression")]
#[test]
fn a_backlog_is_compressed_under_a_new_key() {
    let plain = Extras { is_compressible: true, key: Some(0), ..Extras::default() };
    let compressed = with(Extras { compression: true, key: Some(1), ..plain });
    let prelude = [PUT, BATCH, PUT, PUT, Reopen(Some(compressed))];
    let (before, after) = sweep(with(plain), &prelude, &[Wait(0), Consume(1), Sync]);
    assert!(before.compactions == 0 && after.compactions > 0 && after.compressed_bytes > 0);
}

#[test]
fn the_metadata_grows_for_its_records_and_shrinks_again() {
    let setup = Setup { segment_scale: 2, ..Setup::default() };
    let all = GetBatch { messages: u8::MAX, size: u8::MAX };
    let prelude = [PutBatch { messages: 7, size: 0 }; 21];
    sweep(setup, &prelude, &[all, Sync, ResetTo(Target::End), Sync]);
}

#[test]
fn a_new_cap_drops_the_start_of_a_large_segment() {
    let large = Setup { segment_scale: 3, ..Setup::default() };
    let capped = Setup { cap: Some(0), at_cap: AtCap::DropOldest, ..large };
    let (before, after) = sweep(large, &[Put { size: 128 }; 9], &[Reopen(Some(capped)), Get]);
    assert_eq!((before.compactions, after.compactions), (0, 1));
}

#[test]
fn a_put_at_the_floor_drops() {
    let setup =
        Setup { at_cap: AtCap::DropOldest, ..with(Extras { has_floor: true, ..<_>::default() }) };
    let large = PutLarge { size: 0 };
    sweep(setup, &[large, large, large, Neighbour(128), Reopen(None)], &[large, Get]);
}

#[test]
fn mapped_appends() {
    let extras = Extras { mapped_appends: true, ..Extras::default() };
    sweep(Setup { segment_scale: 2, ..with(extras) }, &[PUT], &[PUT, BATCH, Sync, PUT]);
}
