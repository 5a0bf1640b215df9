//! Puts through the socket that find the queue at its cap.

use std::thread;

use super::raw::{self, Raw};
use super::*;

const SIZE: u64 = 10 * KIB;

/// A queue with no room for another message of [`SIZE`], and the number of its messages.
fn at_the_cap(when_full: WhenFull) -> (Served, u64) {
    let (spool, queue) = fresh(untimed().max_disk_bytes(MIB).when_full(WhenFull::Reject));
    while queue.put(sized(0, SIZE)).is_ok() {}
    queue.close().unwrap();
    let queue = spool.open_with(untimed().max_disk_bytes(MIB).when_full(when_full));
    let (server, depth) = (serve(&queue).unwrap(), queue.depth());
    (Served { client: connect(&spool), server, queue, spool }, depth)
}

/// It is larger than whatever room a restart may have made.
fn too_much(number: u64) -> Vec<u8> {
    sized(number, 10 * SIZE)
}

#[test]
fn a_put_waits_at_the_cap_while_other_clients_go_on() {
    let (Served { client, server: _server, queue, spool }, depth) = at_the_cap(WhenFull::Block);
    let waiting = park(&queue, move |_| client.put(too_much(1)));
    let other = connect(&spool);
    assert_eq!(other.depths().unwrap(), [("default".into(), depth)]);
    other.sync().unwrap();
    assert!(other.remove("default", queue.peek().unwrap().unwrap().id()).unwrap());
    assert!(!waiting.is_finished());
    ack_all(take(&queue, depth as usize - 1));
    let id = waiting.join().unwrap();
    assert_eq!(drain_with_ids(&queue), (vec![id], vec![1]));
}

#[test]
fn a_waiting_put_keeps_its_place_ahead_of_later_ones() {
    let (Served { server: _server, queue, spool, .. }, depth) = at_the_cap(WhenFull::Block);
    let mut first = Raw::connect(&spool);
    first.send(&raw::put(&too_much(1)));
    thread::sleep(20 * MOMENT);
    let second = park(&queue, |queue| queue.put(too_much(2)).unwrap());
    thread::sleep(20 * MOMENT);
    ack_all(take(&queue, depth as usize));
    assert!(first.receive());
    second.join();
    assert_eq!(drain(&queue), [1, 2]);
}

#[test]
fn a_put_fails_with_full_when_the_owner_would_stop_waiting() {
    for wait in [Duration::ZERO, 12 * MOMENT] {
        let (Served { client, server: _server, queue, spool: _spool }, depth) =
            at_the_cap(WhenFull::BlockFor(wait));
        let start = Instant::now();
        assert_fails!(client.put(too_much(1)), Full);
        assert!(start.elapsed() >= wait);
        assert_eq!(queue.depth(), depth);
    }
}

#[test]
fn the_put_of_a_client_that_has_gone_leaves_the_line() {
    let Served { server: _server, queue, spool, .. } = served(untimed().max_disk_bytes(MIB));
    put_sized(&queue, 0..70, SIZE);
    let mut gone = Raw::connect(&spool);
    gone.send(&raw::put(&sized(99, 40 * SIZE)));
    thread::sleep(10 * MOMENT);
    // There is room for this one, but only once the other is out of its way.
    let behind = spawn(&queue, |queue| put(&queue, [70]));
    drop(gone);
    behind.join();
    assert_eq!(queue.depth(), 71);
}

#[test]
fn a_waiting_put_holds_up_neither_a_close_nor_the_end_of_the_server() {
    for closes in [false, true] {
        let (Served { client, server, queue, spool }, depth) = at_the_cap(WhenFull::Block);
        let waiting = park(&queue, move |_| client.put(too_much(1)));
        match closes {
            true => queue.close().unwrap(),
            false => drop(server),
        }
        waiting.join().unwrap_err();
        assert_eq!(spool.reopen(queue).depth(), depth);
    }
}
