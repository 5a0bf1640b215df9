//! Inspection beside an owner that puts, gets, rolls and removes files all the while.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use diskq::inspect::{self, FindingKind};
use diskq::{Durability, Error, Options, Queue, Stats, WhenFull};

use crate::fixture::NAME;
use crate::flushed::flushed;

const MIN_ROUNDS: u64 = 200;
const MIN_PUTS: u64 = 4000;
/// Where the putter waits for the getter, so that a round stays short.
const MAX_DEPTH: u64 = 600;

/// It starts with its number, which fixes the rest.
fn payload(number: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(number);
    let mut bytes = vec![0; rng.usize(8..400)];
    rng.fill(&mut bytes);
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    bytes
}

fn put_until_closed(queue: &Queue, puts: &AtomicU64) -> diskq::Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    loop {
        let (first, count) = (puts.load(SeqCst), rng.u64(1..5));
        let count = if queue.depth() < MAX_DEPTH { count } else { 0 };
        queue.put_batch((first..first + count).map(payload))?;
        puts.fetch_add(count, SeqCst);
        if count == 0 || rng.u8(..100) == 0 {
            // Lets the getter catch up, so that drained segments are cut too.
            thread::sleep(Duration::from_millis(8));
        }
    }
}

fn ack_out_of_order_until_closed(queue: &Queue, pause: Duration) -> diskq::Result<()> {
    let (mut rng, mut held) = (fastrand::Rng::with_seed(2), Vec::new());
    loop {
        let delivery = queue.get_timeout(Duration::from_millis(1))?;
        let keep = if delivery.is_some() { 20 } else { 0 };
        held.extend(delivery);
        while held.len() > keep {
            held.swap_remove(rng.usize(..held.len())).ack()?;
        }
        thread::sleep(pause);
    }
}

fn ack_at_once(queue: &Queue) -> diskq::Result<()> {
    ack_out_of_order_until_closed(queue, Duration::ZERO)
}

/// Closes the queue when a failed assertion unwinds, so that the threads end.
struct Closer<'a>(&'a Queue);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        self.0.close().unwrap();
    }
}

/// Puts and runs `consume` until inspection is done, and returns the owner's figures.
fn inspect_under_load(options: Options, consume: fn(&Queue) -> diskq::Result<()>) -> Stats {
    let dir = tempfile::tempdir().unwrap();
    let queue = options.sync_interval(Duration::from_millis(2)).open(&dir, NAME).unwrap();
    let puts = AtomicU64::new(0);
    let is_closed = |result| assert!(matches!(result, Err(Error::Closed)), "{result:?}");
    thread::scope(|scope| {
        let _closer = Closer(&queue);
        let putter = scope.spawn(|| is_closed(put_until_closed(&queue, &puts)));
        scope.spawn(|| is_closed(consume(&queue)));
        let (mut rounds, mut seen) = (0, 0);
        while (rounds < MIN_ROUNDS || puts.load(SeqCst) < MIN_PUTS) && !putter.is_finished() {
            seen += inspect_once(dir.path(), &queue);
            rounds += 1;
        }
        assert!(seen > 0);
    });
    queue.stats()
}

fn gone(stats: &Stats) -> u64 {
    stats.acks + stats.dropped + stats.cleared
}

/// Returns how many messages it saw.
fn inspect_once(dir: &std::path::Path, queue: &Queue) -> usize {
    let before = queue.stats();
    let snapshot = inspect::snapshot(dir, NAME).unwrap();
    let after = queue.stats();
    assert_eq!(snapshot.uid, Some(queue.uid()));
    assert_eq!((snapshot.is_metadata_lost(), snapshot.missing()), (false, 0));
    // Those that were there before it, and had not left after it.
    let stayed = before.puts.saturating_sub(gone(&after));
    assert!(snapshot.depth >= stayed, "{snapshot:?}, but {stayed} stayed");

    let mut last = None;
    let messages = snapshot.messages().map(Result::unwrap).inspect(|message| {
        let number = u64::from_le_bytes(message[..8].try_into().unwrap());
        assert_eq!(message[..], payload(number));
        assert!(last.is_none_or(|(id, previous)| id < message.id() && previous < number));
        last = Some((message.id(), number));
    });
    let seen = messages.count();
    let after = queue.stats();
    assert!(seen as u64 >= before.puts.saturating_sub(gone(&after)));

    // A write that is under way is all that may show.
    let findings = snapshot.verify(|_, _| ()).unwrap();
    assert!(findings.iter().all(|finding| finding.kind == FindingKind::Torn), "{findings:?}");
    seen
}

#[test]
fn a_busy_flushed_queue_shows_no_error_and_no_damage() {
    let stats = inspect_under_load(flushed().segment_bytes(2048), ack_at_once);
    assert!(stats.acks > MIN_PUTS / 2);
}

#[test]
fn a_busy_synced_queue_with_zeros_ahead_shows_no_error_and_no_damage() {
    let options = flushed().segment_bytes(16 << 10).durability(Durability::Synced);
    assert!(inspect_under_load(options, ack_at_once).acks > MIN_PUTS / 2);
}

#[test]
fn a_queue_that_drops_its_oldest_shows_no_error_and_no_damage() {
    let options = flushed().max_disk_bytes(32 << 10).when_full(WhenFull::DropOldest);
    let ack_slowly = |queue: &Queue| ack_out_of_order_until_closed(queue, Duration::from_millis(1));
    assert!(inspect_under_load(options, ack_slowly).dropped > 0);
}

#[test]
fn a_queue_that_is_cleared_again_and_again_shows_no_error_and_no_damage() {
    let clear_until_closed = |queue: &Queue| loop {
        thread::sleep(Duration::from_millis(5));
        queue.clear()?;
    };
    assert!(inspect_under_load(flushed().segment_bytes(4096), clear_until_closed).cleared > 0);
}
