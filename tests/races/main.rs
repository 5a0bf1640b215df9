//! The engine on many threads, under a seeded scheduler. `src/sim/race` says how.
//!
//! Each test runs a fixed range of seeds. `DISKQ_SEEDS=17` replays one, and `DISKQ_SEEDS=0..5000`
//! searches further.

#![cfg(feature = "sim")]

mod compaction;
mod consumers;
mod faults;
mod queue;
mod regressions;
#[cfg(feature = "async")]
mod tasks;

use std::collections::BTreeMap;
use std::ops::Range;

use diskq::Durability;
use diskq::sim::race::{Event, Race};

/// The smallest cap. About a third of it is left for messages.
const CAP: Option<u64> = Some(16 << 10);

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("DISKQ_SEEDS").ok()?;
    let parse = |number: &str| {
        number.trim().parse::<u64>().expect("DISKQ_SEEDS is neither a number nor FIRST..END")
    };
    Some(match text.split_once("..") {
        Some((first, end)) => parse(first)..parse(end),
        None => parse(&text)..parse(&text) + 1,
    })
}

/// Runs `race` under so many seeds, the odd ones with `Synced`, and checks that the runs have
/// reached each of `expected`.
fn explore(seeds: u64, race: Race, expected: &[Event]) {
    let mut events = BTreeMap::<Event, u64>::new();
    for seed in chosen_seeds().unwrap_or(0..seeds) {
        let durability = if seed % 2 == 0 { Durability::Flushed } else { Durability::Synced };
        let outcome = Race { durability, ..race.clone() }.run(seed);
        let outcome = outcome.unwrap_or_else(|why| panic!("{why}\nreplay: DISKQ_SEEDS={seed}"));
        outcome.events.iter().for_each(|(&event, n)| *events.entry(event).or_default() += n);
    }
    events.retain(|_, count| *count > 0);
    println!("{events:?}");
    for event in [Event::Delivery, Event::Crash].iter().chain(expected) {
        assert!(events.contains_key(event) || chosen_seeds().is_some(), "no run reached {event:?}");
    }
}

/// Checks that a seed gives the same run each time, and that other seeds give other runs.
fn replay(race: Race) {
    let run =
        |seed| race.run(seed).unwrap_or_else(|why| panic!("{why}\nreplay: DISKQ_SEEDS={seed}"));
    let mut previous = None;
    for seed in chosen_seeds().unwrap_or(0..6) {
        let outcome = run(seed);
        assert_eq!(run(seed), outcome, "seed {seed} does not replay");
        assert_ne!(previous.replace(outcome.fingerprint), Some(outcome.fingerprint));
    }
}
