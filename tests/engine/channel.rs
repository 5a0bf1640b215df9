//! A buffered channel gives its messages back when it is dropped.

use crate::machine::*;

fn holding(disk: &Disk, count: u64) -> Queue {
    let queue = disk.open(&plain()).unwrap();
    put(&queue, 0..count);
    queue
}

#[test]
fn a_dropped_channel_gives_its_messages_back_at_once_with_no_failure() {
    for count in [0, 3, 20] {
        let disk = threaded();
        let queue = holding(&disk, count);
        let dead = route(&disk, &queue, &plain(), 1);
        let channel = default(&queue).read_chan_buffered(8);
        wait_until("the buffer fills", || channel.len() as u64 == count.min(8));
        drop(channel);
        assert_eq!((queue.stats().in_flight, queue.stats().scheduled), (0, 0));
        assert_drains(&queue, 0..count);
        queue.close().unwrap();
        assert_eq!(dead.depth(), 0);
    }
}

#[test]
fn a_channel_may_be_dropped_at_any_moment() {
    let queue = holding(&threaded(), 0);
    let putter = spawn(&queue, |queue| put(&queue, 0..300));
    for number in 0..300 {
        let channel = default(&queue).read_chan_buffered(1 + number as usize % 5);
        let received = channel.recv_timeout(PATIENCE).unwrap().unwrap();
        drop(channel);
        assert_eq!((queue.stats().in_flight, ack(received)), (1, number));
    }
    putter.join();
}

#[test]
fn only_the_last_clone_gives_the_messages_back() {
    let queue = holding(&threaded(), 5);
    let channel = default(&queue).read_chan_buffered(8);
    wait_until("the buffer fills", || channel.len() == 5);
    let mut messages = channel.clone().into_iter();
    drop(channel);
    assert_eq!((ack(messages.next().unwrap().unwrap()), queue.stats().in_flight), (0, 4));
    drop(messages);
    assert_drains(&queue, 1..5);
}

#[test]
fn it_iterates_like_its_receiver() {
    let queue = holding(&threaded(), 20);
    queue.finish();
    let channel = default(&queue).read_chan_buffered(4);
    let receiver: &diskq::crossbeam_channel::Receiver<_> = &channel;
    assert_eq!(ack(receiver.recv().unwrap().unwrap()), 0);
    assert_eq!(ack_all((&channel).into_iter().take(9).map(Result::unwrap)), range(1..10));
    let rest = spawn(&queue, |_| ack_all(channel.into_iter().map(Result::unwrap)));
    assert_eq!(rest.join(), range(10..20));
}

#[cfg(target_os = "linux")]
#[test]
fn a_dropped_channel_leaves_no_thread() {
    alone(|| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let queue = holding(&threaded(), 20);
        let before = threads();
        for _ in 0..20 {
            let channel = default(&queue).read_chan_buffered(4);
            wait_until("the buffer fills", || channel.is_full());
        }
        wait_until("their threads have ended", || threads() <= before);
    });
}
