//! Rare sequences of calls that once went wrong.

use std::{env, process, thread};

use crate::common::*;

#[test]
fn a_new_queue_that_is_closed_at_once_reopens_clean() {
    let (spool, queue) = fresh(untimed());
    assert!(!spool.reopen(queue).recovery().rotated);
}

#[test]
fn an_endless_pause_leaves_waiting_getters_to_their_timeouts() {
    let (_spool, queue) = filled(untimed(), 1);
    next(&queue).back_off(Duration::MAX);
    let getters = [300, 200, 100].map(|millis| {
        spawn(&queue, move |queue| {
            queue.get_timeout(Duration::from_millis(millis)).unwrap().is_none()
        })
    });
    assert!(getters.into_iter().all(|getter| getter.join()));
}

#[test]
fn a_removed_consumer_does_not_follow_the_log() {
    let (_spool, queue) = fresh(small_segments().consumers(["kept", "removed"]));
    let [kept, removed] = consumers(&queue, ["kept", "removed"]);
    put(&queue, 0..5);
    queue.remove_consumer("removed").unwrap();
    put(&queue, 5..50);
    assert_eq!(kept.drain(), range(0..50));
    queue.sync().unwrap();
    assert_eq!((removed.depth(), removed.stats().cleared), (0, 5));
}

#[test]
fn a_message_whose_panic_ends_the_process_becomes_a_dead_letter() {
    const DIR: &str = "DISKQ_TEST_DIR";
    if let Ok(dir) = env::var(DIR) {
        let [jobs, dead] = ["q", "dead"].map(|name| untimed().open(&dir, name).unwrap());
        default(&jobs).dead_letters(&dead, 3).unwrap();
        jobs.finish();
        let worker = jobs.clone();
        if thread::spawn(move || worker.get().map(|_job| panic!("poison"))).join().is_err() {
            process::exit(1);
        }
        return;
    }
    let spool = Spool::fast(untimed());
    put(&spool.open(), 0..1);
    let mut service = rerun("edges::a_message_whose_panic_ends_the_process_becomes_a_dead_letter");
    let has_ended_well =
        (0..6).any(|_| service.env(DIR, spool.path()).output().unwrap().status.success());
    assert!(has_ended_well);
    assert_eq!(drain(&Queue::open(spool.path(), "dead").unwrap()), [0]);
}

#[test]
fn a_seek_into_a_deleted_segment_stays_above_the_messages_that_have_expired() {
    let (spool, queue) = fresh(small_segments().max_age(Duration::from_secs(1)).consumers(["a"]));
    let [consumer] = consumers(&queue, ["a"]);
    put(&queue, 0..3);
    consumer.drain();
    thread::sleep(Duration::from_millis(1100));
    put(&queue, 3..30);
    std::fs::remove_file(spool.segment(0)).unwrap();
    consumer.seek(Seek::Oldest).unwrap();
    queue.close().unwrap();
    assert!(!snapshot(&spool).is_metadata_lost());
}

#[test]
fn removing_an_id_that_was_never_put_takes_no_other_message() {
    let (_spool, queue) = fresh(untimed());
    let putter = spawn(&queue, |queue| {
        for number in 0..300 {
            queue.put(message(number)).unwrap();
            next(&queue).ack().unwrap();
        }
    });
    (0..300).for_each(|_| assert!(!default(&queue).remove(9000).unwrap()));
    putter.join();
}

#[cfg(feature = "async")]
#[test]
fn close_async_moves_the_last_dead_letters() {
    let (spool, queue) = filled(untimed(), 1);
    let dead = untimed().open(spool.path(), "dead").unwrap();
    default(&queue).dead_letters(&dead, 1).unwrap();
    next(&queue).nack();
    futures_lite::future::block_on(queue.close_async()).unwrap();
    assert_eq!((drain(&dead), snapshot(&spool).depth), (vec![0], 0));
}
