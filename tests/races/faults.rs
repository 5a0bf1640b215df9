//! I/O calls that fail, on whichever thread makes them.

use diskq::WhenFull;
use diskq::sim::race::Operation::*;
use diskq::sim::race::{Event, Race};

use crate::queue::at_the_cap;
use crate::{explore, replay};

/// `inspect` is left out, because it reports a failed read as damage.
fn failing(race: Race) -> Race {
    Race { io_errors: 4, operations: &[Stats, Stats, Sync, Sync, Seek, Remove, Clear], ..race }
}

#[test]
fn a_seed_replays_its_run() {
    replay(Race { has_channels: true, logger_puts: true, ..failing(Race::default()) });
}

#[test]
fn errors_beside_a_logger_that_puts() {
    let race = Race { logger_puts: true, ..failing(Race::default()) };
    explore(60, race, &[Event::FailedCall, Event::FailedSync, Event::LoggedPut]);
}

#[test]
fn errors_at_the_cap() {
    explore(40, failing(at_the_cap(WhenFull::Block)), &[Event::FailedCall, Event::BlockedPut]);
}

#[test]
fn errors_beside_dead_letters_and_channels() {
    let race = Race { max_failures: Some(2), has_channels: true, ..Race::default() };
    explore(30, failing(race), &[Event::FailedCall, Event::DeadLetter]);
}

#[cfg(feature = "async")]
#[test]
fn errors_in_tasks() {
    let race = Race { has_tasks: true, ..Race::default() };
    explore(40, failing(race), &[Event::FailedCall, Event::KeptFuture]);
}
