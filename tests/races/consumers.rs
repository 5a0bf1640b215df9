//! Several consumers: seeks, removals and dead letters.

use std::time::Duration;

use diskq::WhenFull;
use diskq::sim::race::Operation::*;
use diskq::sim::race::{Event, Race};

use crate::queue::at_the_cap;
use crate::{CAP, explore};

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

/// Channels take so many small messages at once that the metadata has to grow, if the cap lets it.
#[test]
fn many_records() {
    let race = Race {
        consumers: 3,
        has_channels: true,
        puts: 24,
        max_message_bytes: 8,
        operations: &[Stats, Sync, Remove],
        ..Race::default()
    };
    explore(12, race.clone(), &[Event::GrownMetadata]);
    explore(12, Race { cap: CAP, ..race }, &[Event::Stalled]);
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

#[cfg(feature = "encryption")]
#[test]
fn an_encrypted_queue() {
    let race = Race {
        encrypts: true,
        consumers: 2,
        max_failures: Some(2),
        segment_bytes: 2 << 10,
        max_message_bytes: 400,
        operations: &[Stats, Sync, Inspect, Inspect, Seek, Remove],
        ..Race::default()
    };
    explore(30, race, &[Event::DeadLetter, Event::Compaction]);
}
