//! Several consumers: seeks, removals and dead letters.

use std::time::Duration;

use diskq::WhenFull;
use diskq::sim::race::Operation::*;
use diskq::sim::race::{Event, Race};

use crate::explore;
use crate::queue::at_the_cap;

#[test]
fn seeks_and_removed_messages() {
    let race = Race {
        consumers: 2,
        retain_acked: Duration::from_secs(1),
        operations: &[Seek, Seek, Seek, Remove, Remove, Stats, Sync, Inspect, Clear],
        ..Race::default()
    };
    explore(40, race, &[Event::Rewound]);
}

#[test]
fn consumers_that_are_removed_at_the_cap() {
    let operations = &[RemoveConsumer, Stats, Sync, Inspect, Seek];
    let race = Race { consumers: 3, operations, ..at_the_cap(WhenFull::Block) };
    explore(30, race, &[Event::RemovedConsumer, Event::BlockedPut]);
}

#[test]
fn dead_letters() {
    let race = Race {
        consumers: 2,
        max_failures: Some(2),
        operations: &[Stats, Sync, Sync, Inspect, Inspect, Seek, Remove, Clear],
        ..Race::default()
    };
    explore(40, race, &[Event::DeadLetter]);
}
