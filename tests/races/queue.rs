//! Puts, gets, the background work, `sync`, `clear`, `finish` and `close`, with one consumer.

use std::time::Duration;

use diskq::WhenFull;
use diskq::sim::race::Operation::*;
use diskq::sim::race::{Event, Race};

use crate::{CAP, explore, replay};

pub fn at_the_cap(when_full: WhenFull) -> Race {
    Race { cap: CAP, when_full, max_message_bytes: 900, ..Race::default() }
}

#[test]
fn a_seed_replays_its_run() {
    replay(at_the_cap(WhenFull::Block));
}

#[test]
fn puts_gets_and_syncs() {
    explore(100, Race::default(), &[]);
}

/// A later fsync hides what an earlier one has missed. With so few puts, the crash comes first.
#[test]
fn the_last_puts_before_a_crash() {
    let race = Race {
        segment_bytes: 8 << 10,
        puts: 1,
        has_retries: false,
        calls_per_sync: 2,
        operations: &[Sync, Stats],
        ..Race::default()
    };
    explore(200, race, &[]);
}

#[test]
fn clears_and_few_in_flight() {
    let operations = &[Stats, Sync, Inspect, Clear];
    explore(60, Race { max_in_flight: Some(3), operations, ..Race::default() }, &[]);
}

#[test]
fn a_cap_that_blocks() {
    let operations = &[Stats, Stats, Sync, Sync, Inspect, Inspect, Clear];
    explore(60, Race { operations, ..at_the_cap(WhenFull::Block) }, &[Event::BlockedPut]);
}

#[test]
fn a_cap_without_compaction() {
    explore(20, Race { compacts: false, ..at_the_cap(WhenFull::Block) }, &[Event::BlockedPut]);
}

#[test]
fn a_cap_that_refuses() {
    let timeout = Duration::from_millis(300);
    explore(20, at_the_cap(WhenFull::BlockFor(timeout)), &[Event::RefusedPut]);
    explore(20, at_the_cap(WhenFull::Reject), &[Event::RefusedPut]);
}

#[test]
fn a_cap_that_drops() {
    explore(60, at_the_cap(WhenFull::DropOldest), &[Event::Dropped]);
}

#[test]
fn an_age_limit() {
    let max_age = Some(Duration::from_millis(700));
    explore(40, Race { max_age, ..at_the_cap(WhenFull::Block) }, &[Event::Expired]);
}

#[test]
fn buffered_channels() {
    let operations = &[Stats, Stats, Sync, Inspect, Clear, Seek];
    let race = Race { has_channels: true, operations, ..Race::default() };
    explore(30, race, &[Event::DroppedChannel]);
    let race = Race { has_channels: true, ..at_the_cap(WhenFull::Block) };
    explore(20, race, &[Event::DroppedChannel, Event::BlockedPut]);
}

#[test]
fn a_logger_that_puts() {
    let operations = &[Stats, Sync, Inspect, Clear, Seek, Remove];
    let logging =
        |when_full| Race { logger_puts: true, consumers: 2, operations, ..at_the_cap(when_full) };
    explore(20, logging(WhenFull::DropOldest), &[Event::LoggedPut, Event::Dropped]);
    explore(20, logging(WhenFull::Block), &[Event::LoggedPut, Event::BlockedPut]);
}

/// A checkpoint reclaims the active segment only if that is drained and not small.
#[test]
fn a_drained_active_segment() {
    let race = Race {
        segment_bytes: 512 << 10,
        max_message_bytes: 40 << 10,
        puts: 8,
        has_retries: false,
        calls_per_sync: 2,
        operations: &[Sync],
        ..Race::default()
    };
    // Some of its races show in only one seed in 150.
    explore(600, race, &[]);
}

#[test]
fn segments_that_are_prepared_in_the_background() {
    let race = Race {
        segment_bytes: 1 << 20,
        max_message_bytes: 120 << 10,
        operations: &[Stats, Sync, Sync, Inspect, Clear],
        ..Race::default()
    };
    explore(16, race, &[Event::SpareSegment]);
}
