//! A message that kills a real process becomes a dead letter, and no other of its consumer does.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::{env, thread};

use crate::common::*;

const DIR: &str = "DISKQ_TEST_DIR";
const POISON: &str = "DISKQ_TEST_POISON";
const MAX_FAILURES: &str = "DISKQ_TEST_MAX_FAILURES";
const BATCH: &str = "DISKQ_TEST_BATCH";
const STALLS_AT: &str = "DISKQ_TEST_STALLS_AT";
const WORKERS: u64 = 8;
const POISONED: i32 = 66;

/// A service with eight workers for each consumer. It never calls `sync`.
#[derive(Clone, Copy, Debug)]
struct Service {
    /// The number of the message that kills it.
    poison: u64,
    max_failures: u32,
    batch: usize,
}

impl Service {
    /// Its workers never finish a message from the number `stalls_at` on.
    fn start(self, spool: &Spool, stalls_at: u64) -> Child {
        let mut command = rerun("poison::service");
        command.env(STALLS_AT, stalls_at.to_string());
        command.arg("--ignored").env(DIR, spool.path()).env(POISON, self.poison.to_string());
        command.env(MAX_FAILURES, self.max_failures.to_string()).env(BATCH, self.batch.to_string());
        command.stdout(Stdio::piped()).spawn().unwrap()
    }

    /// Starts it until it drains the queue. Returns how many starts that took, and the messages done.
    fn supervise(self, spool: &Spool) -> (u32, BTreeSet<u64>) {
        let mut done = BTreeSet::new();
        for starts in 1..=self.max_failures + 20 {
            let mut child = self.start(spool, u64::MAX);
            done.extend(reports(&mut child));
            match child.wait().unwrap().code() {
                Some(0) => return (starts, done),
                code => assert_eq!(code, Some(POISONED)),
            }
        }
        panic!("{self:?} is still crashing");
    }

    /// Only the consumer `default` dies of the poison, and reports what it has done.
    fn work(self, consumer: &Consumer, worker: u64, stalls_at: u64) {
        let mut rng = fastrand::Rng::with_seed(worker);
        while let Ok(batch) = consumer.get_batch(BatchLimits::new(self.batch)) {
            thread::sleep(Duration::from_micros(rng.u64(..2000)));
            for number in numbers(&batch).into_iter().filter(|_| consumer.name() == "default") {
                if number >= stalls_at {
                    thread::sleep(HOUR);
                }
                let line = format!("\ndone {number}\n");
                if number == self.poison || std::io::stdout().write_all(line.as_bytes()).is_err() {
                    std::process::exit(POISONED);
                }
            }
            batch.ack().unwrap();
        }
    }
}

fn reports(child: &mut Child) -> impl Iterator<Item = u64> + use<> {
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.filter_map(|line| line.strip_prefix("done ")?.parse().ok())
}

fn dead_letters(spool: &Spool) -> Vec<u64> {
    drain(&Queue::open(spool.path(), "dead").unwrap())
}

#[test]
#[ignore = "the child process of the other tests in this file"]
fn service() {
    let Ok(dir) = env::var(DIR) else { return };
    let setting = |name| env::var(name).unwrap().parse::<u64>().unwrap();
    let (max_failures, batch) = (setting(MAX_FAILURES) as u32, setting(BATCH) as usize);
    let service = Service { poison: setting(POISON), max_failures, batch };
    let (jobs, dead) = (Queue::open(&dir, "q").unwrap(), Queue::open(&dir, "dead").unwrap());
    let all = Vec::from_iter(jobs.consumers().iter().map(|name| jobs.consumer(name).unwrap()));
    all.iter().for_each(|consumer| consumer.dead_letters(&dead, max_failures).unwrap());
    jobs.finish();
    thread::scope(|scope| {
        for (consumer, worker) in all.iter().flat_map(|it| (0..WORKERS).map(move |nth| (it, nth))) {
            scope.spawn(move || service.work(consumer, worker, setting(STALLS_AT)));
        }
    });
    jobs.close().unwrap();
}

#[track_caller]
fn assert_only_the_poison_dies(options: Options, service: Service) {
    assert_eq!(dead_letters_of(options, service), [service.poison], "{service:?}");
}

/// Supervises a service until it has done every message but the poison.
#[track_caller]
fn dead_letters_of(options: Options, service: Service) -> Vec<u64> {
    let spool = Spool::fast(options);
    put(&spool.open(), 0..200);
    let (starts, done) = service.supervise(&spool);
    assert!(done.into_iter().eq(all_but(200, service.poison..service.poison + 1)), "{service:?}");
    // It takes at least three crashes, and a last start that does not crash.
    assert!(
        (4..=service.max_failures.max(2) + 3).contains(&starts),
        "{service:?}: {starts} starts"
    );
    assert_eq!(snapshot(&spool).depth, 0);
    dead_letters(&spool)
}

#[test]
fn of_eight_workers_messages_only_the_poison_becomes_a_dead_letter() {
    for (poison, max_failures) in [(100, 3), (0, 5), (199, 2), (57, 1)] {
        assert_only_the_poison_dies(untimed(), Service { poison, max_failures, batch: 1 });
    }
}

#[test]
fn a_poison_message_does_not_take_its_batch_with_it() {
    assert_only_the_poison_dies(
        small_segments(),
        Service { poison: 90, max_failures: 3, batch: 20 },
    );
}

#[test]
fn one_consumers_poison_is_blamed_on_at_most_one_message_of_another() {
    let options = untimed().consumers(["default", "other"]);
    let dead = dead_letters_of(options, Service { poison: 100, max_failures: 3, batch: 1 });
    assert!(dead.contains(&100) && dead.len() <= 2, "{dead:?}");
}

#[test]
fn fifty_kills_at_random_moments_make_no_dead_letter() {
    const MESSAGES: u64 = 8000;
    let spool = Spool::fast(untimed());
    put(&spool.open(), 0..MESSAGES);
    let service = Service { poison: u64::MAX, max_failures: 3, batch: 1 };
    let (mut rng, mut done) = (fastrand::Rng::with_seed(13), BTreeSet::new());
    for life in 0..50 {
        let highest = done.last().copied().unwrap_or(0);
        let mut child = service.start(&spool, highest + 150);
        let mut reports = reports(&mut child);
        // Some die during their startup, some among the suspects, and some at full speed.
        done.extend(reports.by_ref().take(rng.usize(..60)));
        // Three kills that each find the same suspect alone make a dead letter, by design. So every
        // third life gets past all its suspects first.
        while life % 3 == 2 && done.last() < Some(&(highest + 64)) {
            done.insert(reports.next().expect("the service has ended"));
        }
        thread::sleep(Duration::from_micros(rng.u64(..5000)));
        child.kill().unwrap();
        assert_ne!(child.wait().unwrap().code(), Some(101), "the service panicked");
        done.extend(reports);
    }
    assert!(snapshot(&spool).depth > 0, "the kills fell outside the work");
    done.extend(service.supervise(&spool).1);
    assert_eq!(dead_letters(&spool), []);
    assert!(done.into_iter().eq(0..MESSAGES));
}

#[test]
fn after_a_crash_suspects_are_handed_out_one_at_a_time_and_after_a_close_none_is() {
    let ((spool, queue), (_dead_spool, dead)) = (filled(untimed(), 10), fresh(untimed()));
    default(&queue).dead_letters(&dead, 3).unwrap();
    let _in_flight = take(&queue, 3);
    for (ending, batches) in [(Ending::Killed, &[1, 1, 1, 7][..]), (Ending::Closed, &[10])] {
        let spool = ending.leave(&spool, &queue);
        let consumer = default(&spool.open());
        consumer.dead_letters(&dead, 3).unwrap();
        for &len in batches {
            let batch = consumer.get_batch(BatchLimits::new(10).timeout(PATIENCE)).unwrap();
            assert_eq!(batch.len(), len, "{ending:?}");
            consumer.assert_nothing_is_ready();
            batch.ack().unwrap();
        }
    }
}
