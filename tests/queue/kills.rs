//! Real processes, killed at random moments, one after another on one directory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::{env, thread};

use crate::support::*;

const DIR: &str = "DISKQ_TEST_DIR";
const LIFE: &str = "DISKQ_TEST_LIFE";
const BATCH: u64 = 3;

/// Tells the parent what has happened, and ends this process if the parent is gone.
fn report(event: &str, number: u64, id: u64) {
    if std::io::stdout().write_all(format!("\n{event} {number} {id}\n").as_bytes()).is_err() {
        std::process::exit(1);
    }
}

/// The child: two threads put batches, and one gets, acks and syncs, until it is killed.
fn live(dir: &str, life: u64) -> ! {
    let durability = [Durability::Flushed, Durability::Synced][life as usize % 2];
    let options = defaults().segment_bytes(8 * KIB).sync_interval(Duration::from_millis(5));
    report("opening", 0, 0);
    let queue = options.durability(durability).open(dir, "q").unwrap();
    queue.consumer("default").unwrap().retry_now().unwrap();
    spawn_many(&queue, 2, move |queue, putter| {
        let mut rng = fastrand::Rng::with_seed(life * 2 + putter);
        for first in ((life * 2 + putter) * 900_000..).step_by(BATCH as usize) {
            let numbers = first..first + BATCH;
            let batch = numbers.clone().map(|number| sized(number, rng.u64(8..600)));
            let ids = queue.put_batch(batch).unwrap();
            numbers.zip(ids).for_each(|(number, id)| report("put", number, id));
        }
    });
    let mut rng = fastrand::Rng::with_seed(life);
    loop {
        let delivery = queue.get().unwrap();
        if rng.u8(..10) == 0 {
            delivery.retry_after(HOUR);
        } else {
            report("acking", number(&delivery), delivery.id());
            delivery.ack().unwrap();
        }
        if rng.u8(..30) == 0 {
            queue.sync().unwrap();
            report("synced", 0, 0);
        }
    }
}

/// What the children have reported.
#[derive(Default)]
struct History {
    /// The number under each id that was ever seen.
    numbers: BTreeMap<u64, u64>,
    put: BTreeSet<u64>,
    maybe_acked: BTreeSet<u64>,
    surely_acked: BTreeSet<u64>,
}

impl History {
    fn add_life(&mut self, lines: &[String]) {
        let mut acked = Vec::new();
        for line in lines {
            let [event, number, id] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
            let (Ok(number), Ok(id)) = (number.parse(), id.parse()) else { continue };
            match event {
                "put" => _ = self.put.insert(number),
                "acking" => {
                    assert!(!self.surely_acked.contains(&number), "{number} has come back");
                    self.maybe_acked.insert(number);
                    acked.push(number);
                }
                _ => {
                    self.surely_acked.extend(acked.drain(..));
                    continue;
                }
            }
            self.see(id, number);
        }
    }

    fn see(&mut self, id: u64, number: u64) {
        assert_eq!(*self.numbers.entry(id).or_insert(number), number, "two messages have id {id}");
    }

    fn check(&mut self, queue: &Queue) {
        queue.consumer("default").unwrap().retry_now().unwrap();
        let depth = queue.depth();
        let (ids, numbers) = drain_with_ids(queue);
        assert_eq!((ids.len() as u64, queue.stats().damaged), (depth, 0));
        assert!(ids.is_sorted());
        ids.iter().zip(&numbers).for_each(|(&id, &number)| self.see(id, number));

        let delivered = BTreeSet::from_iter(numbers);
        assert_eq!(delivered.len(), ids.len(), "a message is stored twice");
        assert_eq!(delivered.intersection(&self.surely_acked).next(), None, "an ack is forgotten");
        let stored = &delivered | &self.maybe_acked;
        assert_eq!(self.put.difference(&stored).next(), None, "a returned put is lost");
        for number in &delivered {
            let first = number - number % BATCH;
            assert!((first..first + BATCH).all(|other| stored.contains(&other)), "half a batch");
        }
        assert_drains(queue, []);
    }
}

#[test]
fn no_returned_put_is_lost_over_many_killed_lives() {
    if let (Ok(dir), Ok(life)) = (env::var(DIR), env::var(LIFE)) {
        live(&dir, life.parse().unwrap());
    }
    let spool = Spool::new(untimed());
    let (mut history, mut rng) = (History::default(), fastrand::Rng::with_seed(3));
    for life in 0..30 {
        let mut command = rerun("kills::no_returned_put_is_lost_over_many_killed_lives");
        command.env(DIR, spool.path()).env(LIFE, life.to_string()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut output = output.skip_while(|line| !line.starts_with("opening"));

        // One life in three ends during its startup, or soon after.
        let wanted = if life % 3 == 2 { 1 } else { rng.usize(10..1000) };
        let mut lines: Vec<_> = output.by_ref().take(wanted).collect();
        assert_eq!(lines.len(), wanted, "the child ended by itself");
        if wanted > 1 {
            assert_fails!(spool.try_open(), Locked);
        }
        thread::sleep(Duration::from_micros(rng.u64(..3000)));
        child.kill().unwrap();
        child.wait().unwrap();
        lines.extend(output);

        history.add_life(&lines);
        // A copy, so that the next child finds the files as this one left them.
        history.check(&spool.killed().open());
    }
    history.check(&spool.open());
    assert!(history.put.len() > 1000 && !history.surely_acked.is_empty());
    assert!(spool.files_ending("bad").is_empty());
}
