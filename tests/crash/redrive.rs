//! Strikes every I/O call of a redrive. A message may then be in both queues, but never in neither.

use std::collections::BTreeSet;

use diskq::sim::{Crash, Disk, Fault};
use diskq::{DeadLetter, Durability, Options, Queue};

use crate::{CRASHES, SECOND, drain, explained};

const MESSAGES: u8 = 12;

fn is_picked(number: u8) -> bool {
    number % 4 != 1
}

/// Returns a queue, and its dead-letter queue with a record of each message.
fn with_dead_letters(disk: &Disk, options: &Options) -> (Queue, Queue) {
    let (jobs, dead) = (disk.open(options).unwrap(), disk.at("dead").open(options).unwrap());
    jobs.consumer("default").unwrap().dead_letter_records(&dead, 1).unwrap();
    for number in 0..MESSAGES {
        jobs.put([number; 200]).unwrap();
        jobs.get().unwrap().with_reason("refused").nack();
    }
    disk.wait(2 * SECOND);
    assert_eq!((jobs.depth(), dead.depth()), (0, MESSAGES.into()));
    (jobs, dead)
}

/// Returns how many calls the redrive has made.
fn run(durability: Durability, fault: Option<(u64, Fault)>, seed: u64) -> u64 {
    let (disk, options) =
        (Disk::new(seed), Options::new().durability(durability).segment_bytes(1024));
    let (jobs, dead) = with_dead_letters(&disk, &options);
    let start = disk.calls();
    fault.into_iter().for_each(|(call, fault)| disk.inject(call, fault));
    let moved = dead.redrive(&jobs, |it| is_picked(DeadLetter::parse(it).unwrap().payload[0]));
    let (calls, crash) = (disk.calls() - start, disk.crashed());
    disk.at("dead").restart(Some(dead), Crash::Kill);
    disk.restart(Some(jobs), crash.unwrap_or(Crash::PowerCut));
    disk.heal();

    let arrived = Vec::from_iter(drain(&disk.open(&options).unwrap()).iter().map(|it| it[0]));
    let stayed = drain(&disk.at("dead").open(&options).unwrap());
    let stayed = Vec::from_iter(stayed.iter().map(|it| DeadLetter::parse(it).unwrap().payload[0]));
    assert!(arrived.is_sorted() && arrived.iter().copied().all(is_picked), "{arrived:?}");
    assert_eq!(BTreeSet::from_iter(arrived.iter().chain(&stayed)).len(), MESSAGES.into());
    if let (Ok(moved), None) = (moved, crash) {
        assert_eq!((moved, arrived.len(), &stayed[..]), (9, 9, &[1, 5, 9][..]));
    }
    calls
}

#[test]
fn no_fault_loses_a_message_and_a_redrive_that_succeeds_is_durable() {
    for durability in [Durability::Synced, Durability::Flushed] {
        let calls = run(durability, None, 0);
        assert!(calls > 20);
        for call in 0..calls {
            for (seed, fault) in (call..).zip(Fault::ERRORS.into_iter().chain(CRASHES)) {
                explained((durability, call, fault), || run(durability, Some((call, fault)), seed));
            }
        }
    }
}
