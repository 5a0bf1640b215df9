//! What was held at a crash is tried alone, and holds up only its own consumer.

use crate::machine::*;

const NAMES: [&str; 2] = ["a", "b"];

/// Opens the queue with two consumers that have dead letters.
fn open(disk: &Disk) -> (Queue, [Consumer; 2]) {
    let options = plain().sync_interval(HOUR);
    let dead = disk.open_named(&options, "dead").unwrap();
    let queue = disk.open(&options.consumers(NAMES)).unwrap();
    let consumers = consumers(&queue, NAMES);
    for consumer in &consumers {
        consumer.dead_letters(&dead, 3).unwrap();
    }
    (queue, consumers)
}

/// Puts the messages `0..count`, and is killed while both consumers hold the first `held`.
fn crash_holding(disk: &Disk, count: u64, held: usize) {
    let (queue, consumers) = open(disk);
    queue.put_batch((0..count).map(message)).unwrap();
    let _held = consumers.map(|consumer| consumer.hold(held));
    disk.restart(Some(queue), Crash::Kill);
}

fn batch(consumer: &Consumer) -> diskq::Batch {
    consumer.get_batch(BatchLimits::new(100).timeout(Duration::ZERO)).unwrap()
}

#[test]
fn two_consumers_with_many_suspects_drain_on_two_threads() {
    let disk = threaded();
    crash_holding(&disk, 6000, 5000);
    let (queue, _) = open(&disk);
    let drain = |name| {
        spawn(&queue, move |queue| {
            let consumer = queue.consumer(name).unwrap();
            Vec::from_iter((0..6000).map(|_| ack(consumer.awaited())))
        })
    };
    for task in NAMES.map(drain) {
        assert_eq!(task.join(), range(0..6000));
    }
    assert_eq!((queue.depth(), queue.stats().dead_lettered), (0, 0));
}

#[test]
fn messages_that_were_acked_between_two_suspects_are_no_suspects() {
    let disk = stepped();
    let (queue, [a, _]) = open(&disk);
    put(&queue, 0..12);
    let first = a.ready();
    assert_eq!(ack_all(a.hold(8)), range(1..9));
    let _held = [first, a.ready()];
    disk.restart(Some(queue), Crash::Kill);

    let (_queue, [a, _]) = open(&disk);
    for expected in [0..1, 1..9, 9..10, 10..12] {
        let batch = batch(&a);
        assert_eq!(numbers(&batch), range(expected));
        batch.ack().unwrap();
    }
}

#[test]
fn a_failure_makes_a_suspect_only_until_a_checkpoint_has_recorded_it() {
    for (is_recorded, expected) in [(false, 0..1), (true, 0..3)] {
        let disk = stepped();
        let (queue, [a, _]) = open(&disk);
        put(&queue, 0..3);
        a.ready().nack();
        if is_recorded {
            queue.sync().unwrap();
        }
        disk.restart(Some(queue), Crash::Kill);
        let (_queue, [a, _]) = open(&disk);
        assert_eq!(numbers(&batch(&a)), range(expected));
    }
}

#[test]
fn a_message_that_is_blamed_for_another_consumers_crash_is_not_lost() {
    let disk = stepped();
    crash_holding(&disk, 2, 1);
    for _ in 0..3 {
        let (queue, consumers) = open(&disk);
        let held = consumers.map(|consumer| consumer.ready());
        assert_eq!(numbers(&held), [0, 0]);
        disk.restart(Some(queue), Crash::Kill);
    }
    let (queue, consumers) = open(&disk);
    assert_eq!(consumers.map(|consumer| consumer.drain()), [[1], [1]]);
    queue.close().unwrap();
    assert_drains(&disk.open_named(&plain(), "dead").unwrap(), [0, 0]);
}

#[test]
fn consumers_that_have_come_and_gone_leave_room_for_the_notes_of_a_new_one() {
    let disk = stepped();
    let dead = disk.open_named(&plain(), "dead").unwrap();
    for name in (0..40).map(|nth| format!("gone-{nth}")) {
        let queue = disk.open(&plain().consumers(["a", &name])).unwrap();
        let consumer = queue.consumer(&name).unwrap();
        consumer.dead_letters(&dead, 3).unwrap();
        put(&queue, [0]);
        assert_eq!(consumers(&queue, ["a", &name]).map(|it| it.drain()), [[0], [0]]);
        queue.remove_consumer(&name).unwrap();
        disk.restart(Some(queue), Crash::Kill);
    }
    drop(dead);
    crash_holding(&disk, 3, 2);
    let (_queue, consumers) = open(&disk);
    assert_eq!(consumers.map(|it| numbers(&batch(&it))), [[0], [0]]);
}
