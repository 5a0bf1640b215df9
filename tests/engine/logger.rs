//! A logger may put or panic. The logger is global, so each test has a process of its own.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use crate::machine::*;

struct Logger<F>(F);

impl<F: Fn(String) + Send + Sync> log::Log for Logger<F> {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.0(record.args().to_string());
    }

    fn flush(&self) {}
}

fn install(log: impl Fn(String) + Send + Sync + 'static) {
    log::set_logger(Box::leak(Box::new(Logger(log)))).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
}

/// What a logger's puts have returned, or `None` for a call from inside such a put.
type Outcomes = Arc<Mutex<Vec<Option<diskq::Result<u64>>>>>;

/// Makes the logger put a message of `size` bytes for each line.
fn log_into(queue: &Queue, size: u64) -> Outcomes {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    let (queue, outcomes) = (queue.clone(), Outcomes::default());
    let shared = outcomes.clone();
    install(move |_| {
        let is_nested = IS_INSIDE.replace(true);
        let outcome = (!is_nested).then(|| queue.put(sized(0, size)));
        IS_INSIDE.set(is_nested);
        shared.lock().unwrap().push(outcome);
    });
    outcomes
}

fn capped(options: Options, when_full: WhenFull) -> Options {
    options.max_disk_bytes(64 * KIB).when_full(when_full)
}

fn overflow_with_a_logger_that_puts(options: Options) {
    let queue = threaded().open(&capped(options, WhenFull::DropOldest)).unwrap();
    let outcomes = log_into(&queue, 4 * KIB);
    gather(spawn_many(&queue, 3, |queue, _| put_sized(&queue, 0..300, KIB)));
    wait_until("the logger has put", || !outcomes.lock().unwrap().is_empty());
    spawn(&queue, |queue| queue.close().unwrap()).join();
    assert!(queue.stats().dropped > 0);
    let outcomes = outcomes.lock().unwrap();
    assert!(matches!(outcomes[0], Some(Ok(_))), "{outcomes:?}");
    let is_expected = |it| matches!(it, &Some(Ok(_) | Err(Error::Closed)));
    assert!(outcomes.iter().all(is_expected), "{outcomes:?}");
}

#[test]
fn a_logger_may_put_into_a_queue_that_drops() {
    alone(|| overflow_with_a_logger_that_puts(plain()));
}

#[test]
fn a_logger_may_put_into_a_synced_queue_that_drops() {
    alone(|| overflow_with_a_logger_that_puts(Options::new()));
}

#[test]
fn a_put_from_the_logger_is_full_rather_than_wait() {
    alone(|| {
        let disk = threaded();
        let queue = disk.open(&capped(plain(), WhenFull::Reject)).unwrap();
        let ids = fill(&queue, KIB);
        let queue = reopened(&disk, queue, &capped(plain(), WhenFull::Block));
        let outcomes = log_into(&queue, 4 * KIB);
        let count = ids.len() as u64;
        // A removal is logged. The second one has a blocked put ahead of the logger's.
        let remove = |id| spawn(&queue, move |queue| default(&queue).remove(id).unwrap()).join();
        assert!(remove(ids[1]));
        let blocked = park(&queue, move |queue| put_sized(&queue, [count], 4 * KIB));
        assert!(remove(ids[2]));

        let outcomes = std::mem::take(&mut *outcomes.lock().unwrap());
        assert!(outcomes.len() >= 2);
        assert!(outcomes.iter().all(|it| matches!(it, Some(Err(Error::Full)))), "{outcomes:?}");
        log::set_max_level(log::LevelFilter::Off);
        queue.clear().unwrap();
        blocked.join();
    });
}

#[test]
fn a_logger_may_use_the_queue_while_it_reports_damage_or_errors() {
    alone(|| {
        let disk = threaded();
        let queue = disk.open(&plain().sync_interval(10 * MILLISECOND)).unwrap();
        put(&queue, 0..3);
        disk.corrupt(&newest_segment(&disk), |bytes| bytes[frame_at(2) - 1] ^= 1);
        let (inner, (sender, receiver)) = (queue.clone(), std::sync::mpsc::channel());
        install(move |line| {
            let worked = inner.put(message(7)).and_then(|_| inner.sync());
            _ = sender.send((line, inner.stats().damaged, worked));
        });
        let numbers = spawn(&queue, |queue| ack_all(take(&queue, 3))).join();
        assert_eq!(numbers, [0, 2, 7]);
        let (_, _, worked) = receiver.recv_timeout(PATIENCE).unwrap();
        worked.unwrap();

        disk.impose(diskq::sim::Condition::NoDevice);
        spawn(&queue, |queue| _ = queue.put(message(8))).join();
        let lines = std::iter::repeat_with(|| receiver.recv_timeout(PATIENCE).unwrap());
        let failures = lines.filter_map(|(_, damaged, worked)| Some((damaged, worked.err()?)));
        assert!(matches!({ failures }.next(), Some((1, Error::SyncFailed { .. }))));
    });
}

#[test]
fn a_logger_that_panics_stops_nothing() {
    alone(|| {
        let (sender, lines) = std::sync::mpsc::channel();
        install(move |line| {
            _ = sender.send(line);
            panic!("a logger panics");
        });
        let options = capped(plain(), WhenFull::DropOldest).sync_interval(10 * MILLISECOND);
        let queue = threaded().open(&options).unwrap();
        spawn(&queue, |queue| put_sized(&queue, 0..300, KIB)).join();
        while !lines.recv_timeout(PATIENCE).unwrap().contains("dropped") {}
        wait_until("it syncs", || queue.stats().unsynced_bytes == 0);
        assert_drains(&queue, queue.stats().dropped..300);
        queue.close().unwrap();
    });
}
