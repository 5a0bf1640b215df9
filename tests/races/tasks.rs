//! The async calls beside the blocking ones, their cancellation, and futures that are polled once and kept.

use diskq::WhenFull;
use diskq::sim::race::{Event, Race};

use crate::queue::at_the_cap;
use crate::{explore, replay};

#[test]
fn a_seed_replays_its_run() {
    replay(Race { has_tasks: true, ..at_the_cap(WhenFull::Block) });
}

#[test]
fn cancelled_calls() {
    explore(
        60,
        Race { has_tasks: true, ..Race::default() },
        &[Event::CancelledCall, Event::KeptFuture],
    );
}

#[test]
fn cancelled_calls_at_the_cap() {
    let race = Race { has_tasks: true, ..at_the_cap(WhenFull::Block) };
    explore(60, race, &[Event::CancelledCall, Event::KeptFuture, Event::BlockedPut]);
}
