//! After a crash, the messages that were in flight are suspects, and are handed out one at a time.

use std::thread;
use std::time::Duration;

use diskq::sim::{Crash, Disk};
use diskq::{BatchLimits, Consumer, Delivery, Queue};

use crate::SECOND;
use crate::flushed::flushed;

/// A queue with two consumers, both with dead letters. No timer records their acks.
struct Service {
    queue: Queue,
    dead: Queue,
    first: Consumer,
    second: Consumer,
}

impl Service {
    fn start(disk: &Disk) -> Self {
        let options = flushed().consumers(["first", "second"]).sync_interval(Duration::MAX);
        let queue = disk.open(&options).unwrap();
        let dead = Disk::new(2).open(&flushed()).unwrap();
        let [first, second] = ["first", "second"].map(|name| queue.consumer(name).unwrap());
        [&first, &second].iter().for_each(|it| it.dead_letters(&dead, 2).unwrap());
        Self { queue, dead, first, second }
    }

    /// Five messages, after a kill while each consumer had so many in flight.
    fn after_a_kill(disk: &Disk, in_flight: [usize; 2]) -> Self {
        let service = Self::start(disk);
        service.queue.put_batch(["a", "b", "c", "d", "e"]).unwrap();
        let consumers = [&service.first, &service.second].into_iter().zip(in_flight);
        let held = consumers.flat_map(|(consumer, count)| (0..count).map(|_| ready(consumer)));
        let _held = Vec::from_iter(held);
        service.restart(disk)
    }

    fn restart(self, disk: &Disk) -> Self {
        assert_eq!(self.dead.depth(), 0);
        disk.restart(Some(self.queue), Crash::Kill);
        Self::start(disk)
    }
}

#[track_caller]
fn ready(consumer: &Consumer) -> Delivery {
    consumer.try_get().unwrap().expect("no message is ready")
}

fn is_held_up(consumer: &Consumer) -> bool {
    consumer.try_get().unwrap().is_none()
}

/// Acks every batch, and returns their sizes.
fn batches(consumer: &Consumer) -> Vec<usize> {
    let limits = BatchLimits::new(10).timeout(Duration::ZERO);
    let batches = std::iter::repeat_with(|| consumer.get_batch(limits).unwrap());
    let sizes = batches.map(|batch| (batch.len(), batch.ack().unwrap()).0);
    sizes.take_while(|&size| size > 0).collect()
}

#[test]
fn each_consumer_has_its_own_suspects() {
    let service = Service::after_a_kill(&Disk::new(1), [1, 3]);
    assert_eq!(batches(&service.first), [1, 4]);
    assert_eq!(batches(&service.second), [1, 1, 1, 2]);
}

#[test]
fn a_suspect_holds_up_only_its_own_consumer() {
    let service = Service::after_a_kill(&Disk::new(1), [1, 0]);
    let (_other, suspect) = (ready(&service.second), ready(&service.first));
    assert!(is_held_up(&service.first));
    assert_eq!(batches(&service.second), [4]);
    assert_eq!(suspect.ack_into_vec().unwrap(), b"a");
    assert_eq!(batches(&service.first), [4]);
}

#[test]
fn suspects_hold_up_their_consumer_for_a_minute_in_all() {
    let disk = Disk::new(1);
    let service = Service::after_a_kill(&disk, [4, 0]);
    // The minute begins with the first suspect.
    disk.wait(100 * SECOND);
    let first = ready(&service.first);
    disk.wait(40 * SECOND);
    first.ack().unwrap();
    let _second = ready(&service.first);
    let (start, rest) = (disk.uptime(), service.first.get_batch(BatchLimits::new(10)).unwrap());
    assert_eq!((rest.len(), disk.uptime() - start), (3, 20 * SECOND));
}

#[test]
fn a_crash_after_the_ack_of_a_suspect_does_not_count_against_it() {
    let disk = Disk::new(1);
    let mut service = Service::after_a_kill(&disk, [1, 0]);
    for _ in 0..10 {
        let message = ready(&service.first);
        // A second worker asks for a message meanwhile.
        service.first.try_get().unwrap().into_iter().for_each(|it| it.back_off(Duration::ZERO));
        // The kill comes before any checkpoint has this ack.
        assert_eq!(message.ack_into_vec().unwrap(), b"a");
        service = service.restart(&disk);
    }
}

#[test]
fn a_crash_after_a_panic_that_drops_a_suspect_counts_against_it() {
    let disk = Disk::new(1);
    let mut service = Service::after_a_kill(&disk, [1, 0]);
    for _ in 0..3 {
        let suspect = ready(&service.first);
        assert_eq!(&suspect[..], b"a");
        assert!(thread::spawn(move || panic!("poisoned by {suspect:?}")).join().is_err());
        service = service.restart(&disk);
    }
    assert_eq!(&ready(&service.first)[..], b"b");
}

#[test]
fn a_fast_consumer_writes_few_notes_and_still_notes_every_message_that_it_holds() {
    for acked in 400..440 {
        let disk = Disk::new(1);
        let service = Service::start(&disk);
        service.queue.put_batch(vec!["message"; 600]).unwrap();
        let calls = disk.calls();
        (0..acked).for_each(|_| ready(&service.first).ack().unwrap());
        assert!(disk.calls() - calls < 100);
        service.queue.sync().unwrap();
        let _held = ready(&service.first);

        let sizes = batches(&service.restart(&disk).first);
        let suspects = sizes.iter().take_while(|&&size| size == 1).count();
        assert!((1..=33).contains(&suspects), "{suspects} suspects after {acked} acks");
        assert_eq!(sizes.iter().sum::<usize>(), 600 - acked);
    }
}

#[test]
fn a_consumer_that_has_slowed_down_notes_only_what_it_holds() {
    let disk = Disk::new(1);
    let service = Service::start(&disk);
    service.queue.put_batch(vec!["message"; 600]).unwrap();
    (0..400).for_each(|_| ready(&service.first).ack().unwrap());
    for _ in 0..40 {
        disk.wait(SECOND / 100);
        ready(&service.first).ack().unwrap();
    }
    service.queue.sync().unwrap();
    let _held = ready(&service.first);
    assert_eq!(batches(&service.restart(&disk).first)[..2], [1, 10]);
}

#[test]
fn a_fast_consumer_that_has_stopped_leaves_no_suspect_after_a_checkpoint() {
    let disk = Disk::new(1);
    let service = Service::start(&disk);
    service.queue.put_batch(vec!["message"; 600]).unwrap();
    (0..400).for_each(|_| ready(&service.first).ack().unwrap());
    disk.wait(SECOND);
    service.queue.sync().unwrap();
    assert_eq!(batches(&service.restart(&disk).first), [10; 20]);
}
