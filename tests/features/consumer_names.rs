//! How consumers are added, stored and removed.

use crate::common::*;

fn named<const N: usize>(names: [&str; N]) -> Options {
    small_segments().consumers(names)
}

fn numbered(numbers: std::ops::Range<u32>) -> Vec<String> {
    numbers.map(|number| format!("{number:064}")).collect()
}

#[test]
fn a_queue_without_names_has_the_consumer_default() {
    let (_spool, queue) = fresh(untimed());
    assert_eq!(queue.consumers(), ["default"]);
}

#[test]
fn names_are_sorted_and_kept_by_options_that_set_none() {
    let (spool, queue) = filled(named(["zürich", "a b/c", "Zoo"]), 3);
    assert_eq!(queue.consumers(), ["Zoo", "a b/c", "zürich"]);
    drop(queue);
    let queue = assert_changes_nothing(&spool, || spool.open_with(small_segments()));
    assert_eq!(queue.consumers(), ["Zoo", "a b/c", "zürich"]);
    spool.assert_quiet();
}

#[test]
fn thirty_two_names_of_64_bytes_work_under_a_cap_and_without_the_metadata() {
    let names = numbered(0..32);
    let (spool, queue) = filled(untimed().consumers(&names).max_disk_bytes(64 * KIB), 100);
    queue.close().unwrap();
    for loss in MetadataLoss::ALL {
        let spool = loss.strike(&spool);
        let queue = spool.open_with(untimed());
        assert_eq!(queue.consumers(), names);
        assert_eq!(queue.consumer(&names[31]).unwrap().drain(), range(0..100));
    }
}

#[test]
fn bad_names_are_refused_and_change_nothing() {
    let (spool, queue) = filled(named(["a"]), 3);
    drop(queue);
    let cases = [
        (vec![], "32"),
        (vec![String::new()], "64"),
        (vec!["x".repeat(65)], "64"),
        (vec!["é".repeat(33)], "64"),
        (vec!["line\n".into()], "control"),
        (vec!["twice".into(), "twice".into()], "twice"),
        (numbered(0..33), "32"),
        // Together with the stored one, these are too many.
        (numbered(0..32), "32"),
    ];
    for (names, fact) in cases {
        let open = || untimed().consumers(&names).open(spool.path(), "q");
        let error = assert_fails!(assert_changes_nothing(&spool, open), InvalidOptions);
        assert_mentions(&error, &[&"consumer", &fact]);
    }
    assert_eq!(spool.open().consumers(), ["a"]);
}

#[test]
fn an_unknown_name_and_the_last_consumer_are_refused_and_change_nothing() {
    let (spool, queue) = filled(named(["left", "right"]), 3);
    let refused = || [queue.consumer("Left").map(drop), queue.remove_consumer("Left")];
    for result in assert_changes_nothing(&spool, refused) {
        assert_mentions(&assert_fails!(result, InvalidOptions), &[&"Left", &"left", &"right"]);
    }
    queue.remove_consumer("left").unwrap();
    let result = assert_changes_nothing(&spool, || queue.remove_consumer("right"));
    assert_mentions(&assert_fails!(result, InvalidOptions), &[&"right", &"last"]);
    assert_eq!(queue.consumer("right").unwrap().drain(), [0, 1, 2]);
}

#[test]
fn the_first_names_inherit_the_backlog_of_default_and_replace_it() {
    for ending in Ending::RECORDED {
        let (spool, queue) = filled(small_segments(), 30);
        let mut held = take(&queue, 27);
        held.remove(4).nack();
        ack_all(held);
        let spool = ending.leave(&spool, &queue);
        let queue = spool.open_with(named(["a", "b"]));
        assert!(spool.warnings().iter().all(|line| !line.contains("default")));

        let killed = spool.killed();
        for queue in [queue, killed.open()] {
            assert_eq!(queue.consumers(), ["a", "b"]);
            for consumer in consumers(&queue, ["a", "b"]) {
                assert_eq!(consumer.ready().attempts(), 2);
                assert_eq!(consumer.drain(), [4, 27, 28, 29]);
            }
        }
    }
}

#[test]
fn default_stays_if_the_names_include_it() {
    let (spool, queue) = filled(small_segments(), 5);
    ack_all(take(&queue, 2));
    drop(queue);
    let queue = spool.open_with(named(["default", "new"]));
    assert_eq!(drain(&queue), [2, 3, 4]);
    assert_eq!(queue.consumer("new").unwrap().drain(), [2, 3, 4]);
}

#[test]
fn a_new_name_starts_with_every_message_that_some_consumer_has_not_acked() {
    let (spool, queue) = filled(named(["a", "b"]).retain_acked(HOUR), 40);
    let [a, b] = consumers(&queue, ["a", "b"]);
    for (consumer, read, unacked) in [(a, 38, [1, 12, 31]), (b, 35, [12, 13, 25])] {
        let held = consumer.hold(read).into_iter();
        let (waiting, done): (Vec<_>, _) = held.partition(|it| unacked.contains(&number(it)));
        ack_all(done);
        waiting.into_iter().for_each(|delivery| delivery.retry_at(in_an_hour()));
    }
    queue.close().unwrap();

    let [a, c] = consumers(&spool.open_with(named(["a", "b", "c"])), ["a", "c"]);
    assert_eq!((c.depth(), c.ready().attempts()), (10, 1));
    assert_eq!(c.drain(), [1, 12, 13, 25, 31, 35, 36, 37, 38, 39]);
    assert_eq!((a.drain(), a.stats().scheduled), (vec![38, 39], 3));
}

#[test]
fn a_consumer_that_the_options_leave_out_keeps_its_messages_with_a_warning() {
    let (spool, queue) = filled(named(["kept", "forgotten"]), 30);
    drop(queue);
    let queue = spool.open_with(named(["kept"]));
    assert_mentions(&spool.only_warning(), &[&"forgotten", &"remove_consumer"]);
    put(&queue, 30..35);
    assert_eq!(queue.consumer("kept").unwrap().drain(), range(0..35));
    let queue = spool.reopen(queue);
    assert_eq!(queue.consumer("forgotten").unwrap().drain(), range(0..35));
}

#[test]
fn default_is_not_replaced_once_it_has_company() {
    let (spool, queue) = filled(named(["default", "a"]), 3);
    drop(queue);
    let queue = spool.open_with(named(["a", "b"]));
    assert_eq!(queue.consumers(), ["a", "b", "default"]);
    assert_warned(&spool, &["default"]);
}

#[test]
fn remove_consumer_is_durable_and_frees_what_only_it_needed() {
    let (spool, queue) = filled(named(["a", "b"]), 60);
    let [a, b] = consumers(&queue, ["a", "b"]);
    ack_all(a.hold(55));
    let in_flight = b.ready();
    queue.remove_consumer("b").unwrap();
    assert!(spool.segments().len() <= 3, "{:?}", spool.segments());
    assert_fails!(b.get(), Closed);
    assert_fails!(b.seek(Seek::Oldest), Closed);
    assert_fails!(queue.consumer("b"), InvalidOptions);
    in_flight.nack();

    for loss in MetadataLoss::ALL {
        let spool = loss.strike(&spool);
        let queue = spool.open_with(untimed());
        assert_eq!(queue.consumers(), ["a"], "{loss:?}");
        assert!(queue.consumer("a").unwrap().drain().ends_with(&range(55..60)), "{loss:?}");
    }
}

#[test]
fn remove_consumer_wakes_its_getters_and_the_puts_that_waited_for_its_space() {
    let options = named(["idle", "slow"]).max_disk_bytes(32 * KIB);
    let (spool, queue) = fresh(options.clone().when_full(WhenFull::Reject));
    let fitted = (0..).take_while(|&n| queue.put(message(n)).is_ok()).count();
    drop(queue);
    let queue = spool.open_with(options.consumers(["idle", "slow", "waiting"]));
    for consumer in consumers(&queue, ["idle", "waiting"]) {
        assert_eq!(consumer.drain().len(), fitted);
    }
    let waiting = queue.consumer("waiting").unwrap();
    let (channel, get) = (waiting.read_chan(), park(&queue, move |_| waiting.get()));
    queue.remove_consumer("waiting").unwrap();
    assert_fails!(get.join(), Closed);
    assert!(channel.recv_timeout(PATIENCE).is_err_and(|error| error.is_disconnected()));

    let puts = park(&queue, |queue| put(&queue, 0..50));
    queue.remove_consumer("slow").unwrap();
    assert_eq!(puts.join().len(), 50);
}

#[test]
fn removing_default_turns_the_gets_of_the_queue_off() {
    let (_spool, queue) = filled(named(["default", "a"]), 3);
    ack(next(&queue));
    queue.remove_consumer("default").unwrap();
    assert_fails!(queue.get(), InvalidOptions);
    assert_eq!(queue.depth(), 3);
}

#[test]
fn new_names_survive_a_kill_right_after_open_and_any_loss_of_metadata() {
    let (spool, queue) = filled(small_segments(), 25);
    drop(queue);
    for names in [&["a", "b"][..], &["a", "b", "c"]] {
        let _queue = spool.open_with(small_segments().consumers(names));
        for loss in MetadataLoss::ALL {
            let spool = loss.strike(&spool);
            let queue = spool.open();
            assert_eq!(queue.consumers(), names, "{loss:?}");
            for name in names {
                assert_eq!(queue.consumer(name).unwrap().drain(), range(0..25), "{loss:?}");
            }
        }
    }
}

#[test]
fn names_survive_the_loss_of_the_metadata_of_an_empty_queue() {
    for messages in [0, 1000] {
        let (spool, queue) = filled(untimed().consumers(["a", "b"]), messages);
        consumers(&queue, ["a", "b"]).iter().for_each(|consumer| _ = consumer.drain());
        queue.close().unwrap();
        let spool = MetadataLoss::File.strike(&spool);
        assert_eq!(spool.open_with(untimed()).consumers(), ["a", "b"]);
    }
}

#[test]
fn a_loss_of_metadata_may_repeat_messages_but_loses_none() {
    let (spool, queue) = filled(named(["a", "b"]), 50);
    let [a, b] = consumers(&queue, ["a", "b"]);
    for _ in 0..3 {
        ack_all(a.hold(15));
        ack_all(b.hold(8));
        queue.sync().unwrap();
    }
    for loss in MetadataLoss::ALL {
        let spool = loss.strike(&spool);
        let queue = spool.open_with(untimed());
        assert_eq!(queue.recovery().metadata_rebuilt, loss == MetadataLoss::File);
        let [a, b] = consumers(&queue, ["a", "b"]).map(|consumer| consumer.drain());
        assert!(a.ends_with(&range(45..50)) && b.ends_with(&range(24..50)), "{loss:?}");
    }
}
