//! Strikes every I/O call of a set of workloads, and every call of the recovery that follows.

mod features;

use diskq::sim::Crash::Kill;
use diskq::sim::Step::*;
use diskq::sim::{AtCap, Damage, Fault, Owner, Scenario, Setup, Step, Trace};

use crate::{CRASHES, explained};

/// Three of these fill a segment of 1 KiB.
const PUT: Step = Put { size: 64 };
const BATCH: Step = PutBatch { messages: 3, size: 50 };
const MARKED: Step = PutFrom { source: 0, is_replay: false, messages: 2, size: 40 };
const TICK: Step = Wait(10);

fn sweep(setup: Setup, steps: &[Step]) {
    [false, true]
        .into_iter()
        .for_each(|is_synced| sweep_after(Setup { is_synced, ..setup }, &[], steps, 1));
}

/// Strikes the calls of `steps`, and not those of the `prelude` that leads up to them. Of each
/// recovery it strikes one call in `stride`, and other ones each time.
fn sweep_after(setup: Setup, prelude: &[Step], steps: &[Step], stride: usize) {
    let mut runs = 0;
    let mut run = |faults: &[(u64, Fault)]| {
        runs += 1;
        let scenario = Scenario { seed: runs as u16, setup, steps: [prelude, steps].concat() };
        explained((&scenario, faults), || scenario.run_with(faults))
    };
    for call in trace(setup, prelude).calls..run(&[]).calls {
        Fault::ERRORS.into_iter().for_each(|fault| drop(run(&[(call, fault)])));
        for first in CRASHES.map(|crash| (call, crash)) {
            let opens = run(&[first]).opens;
            let recovery = opens.into_iter().find(|open| open.start > call).unwrap_or_default();
            for call in recovery.skip(call as usize % stride).step_by(stride) {
                CRASHES.into_iter().for_each(|crash| drop(run(&[first, (call, crash)])));
            }
        }
    }
    println!("{runs} runs");
}

/// What the steps do when no fault strikes.
fn trace(setup: Setup, steps: &[Step]) -> Trace {
    Scenario { seed: 0, setup, steps: steps.to_vec() }.run()
}

#[test]
fn a_new_queue_and_one_just_closed() {
    sweep(Setup::default(), &[PUT, Reopen(None), PUT, BATCH, Reopen(None), Consume(1)]);
}

#[test]
fn rolls_and_removals() {
    let steps = [PUT, PUT, PUT, PUT, Consume(3), TICK, BATCH, PUT, Consume(9), Sync, PUT];
    sweep(Setup::default(), &steps);
}

#[test]
fn acks_out_of_order_and_retries() {
    let held = GetBatch { messages: 4, size: 255 };
    let retry = RetryAfter { held: 0, tenths: 5 };
    let steps = [BATCH, PUT, PUT, held, Ack(3), Ack(1), retry, Sync, Nack(0), Get, TICK, Get, Sync];
    sweep(Setup::default(), &steps);
}

#[test]
fn source_marks() {
    let replay = PutFrom { source: 0, is_replay: true, messages: 1, size: 0 };
    let steps = [MARKED, MARKED, replay, TICK, MARKED, MARKED, MARKED, ForgetSource(0), MARKED];
    sweep(Setup::default(), &steps);
}

#[test]
fn a_cap_that_drops_and_an_age_limit() {
    let setup =
        Setup { cap: Some(0), at_cap: AtCap::DropOldest, max_age: Some(15), ..Setup::default() };
    let large = Put { size: 220 };
    sweep(setup, &[large, large, Get, large, TICK, PUT, TICK, Get, Sync]);
}

#[test]
fn a_put_at_the_cap_removes_what_is_acked() {
    let (setup, large) = (Setup { cap: Some(0), ..Setup::default() }, Put { size: 220 });
    sweep_after(setup, &[large, large, Consume(1)], &[large], 4);
}

#[test]
fn a_full_disk() {
    let full = FillDisk { size: Some(20) };
    sweep(Setup::default(), &[PUT, PUT, PUT, PUT, full, PUT, Consume(3), PUT, Crash(Kill), Get]);
}

#[test]
fn damage_and_lost_metadata() {
    let (frame, metadata) = (Damage::Frame { message: 1, bit: 40 }, Damage::Metadata(None));
    let steps = [PUT, PUT, PUT, Sync, Damage(frame), Consume(2), Damage(metadata), PUT];
    sweep(Setup::default(), &steps);
}

#[test]
fn clear_and_delete() {
    sweep(Setup::default(), &[BATCH, PUT, PUT, Get, Clear, PUT, Delete, PUT]);
}

#[test]
fn lost_metadata_behind_a_drained_segment() {
    let (held, metadata) = (GetBatch { messages: 1, size: 255 }, Damage::Metadata(Some(0)));
    let steps =
        [PUT, Crash(Kill), PUT, held, Ack(1), Sync, Crash(Kill), Sync, Damage(metadata), PUT];
    sweep(Setup::default(), &steps);
}

#[test]
fn a_missing_and_a_truncated_segment() {
    let truncated = Damage::Truncated { segment: 0, kept: 200, owner: Owner::Running };
    let missing = Damage::Missing { segment: 1, owner: Owner::Closed };
    let steps = [PUT, PUT, PUT, PUT, Damage(truncated), Damage(missing), TryGet];
    sweep(Setup::default(), &steps);
}

#[test]
fn a_message_over_the_read_window() {
    sweep(Setup::default(), &[PutLarge { size: 170 }, Get]);
}
