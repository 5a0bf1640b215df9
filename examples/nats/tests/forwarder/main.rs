//! The forwarder against a real `nats-server`, which must be on PATH.
//!
//! ```sh
//! cargo test --manifest-path examples/nats/Cargo.toml
//! ```

#![cfg(unix)]

mod broker;
mod process;
mod relay;
mod spool;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use rustix::process::Signal;

use crate::broker::{Broker, MAX_PAYLOAD, NO_LIMIT};
use crate::process::{Process, wait_for};
use crate::relay::Relay;
use crate::spool::{FORWARDER, Spool};

const SHORT: usize = 40;
/// The stream's limit on a message, headers included.
const STREAM_LIMIT: usize = 4096;

async fn broker_with_stream(max_messages: i64) -> Broker {
    let mut broker = Broker::new();
    broker.start().await;
    broker.set_stream(max_messages, STREAM_LIMIT).await;
    broker
}

/// The queue is empty. Each message below `limit` is in the stream once, with its id and its
/// bytes, and each other one is a dead letter once.
async fn assert_all_arrived_once(spool: &Spool, broker: &Broker, limit: usize) {
    assert_eq!(assert_all_arrived(spool, broker, limit).await, 0, "repeated dead letters");
}

/// The same, except that a crash may have repeated dead letters. Returns the number of repeats.
async fn assert_all_arrived(spool: &Spool, broker: &Broker, limit: usize) -> usize {
    let (mut short, long): (Vec<_>, Vec<_>) =
        spool.records.iter().cloned().partition(|(_, payload)| payload.len() < limit);
    let mut stored = broker.records().await;
    stored.sort();
    short.sort();
    assert_eq!(stored.len(), short.len(), "messages in the stream");
    assert!(stored == short, "the stream holds other messages than were put");

    let dead = spool.take_dead_letters();
    let expected = BTreeSet::from_iter(long.iter().map(|(_, payload)| payload));
    assert!(BTreeSet::from_iter(&dead) == expected, "other dead letters");
    assert_eq!(spool.open().depth(), 0);
    dead.len() - long.len()
}

#[tokio::test]
async fn the_stream_gets_every_message_once_through_kills_and_broker_restarts() {
    #[derive(Debug)]
    enum Fault {
        KillForwarder,
        RestartBroker,
    }
    use Fault::{KillForwarder, RestartBroker};
    const MESSAGES: usize = 50_000;

    // Among them, ten more that the broker can never take.
    let spool = Spool::new((0..MESSAGES + 10).map(|number| match number % 10_000 {
        4_000 => MAX_PAYLOAD,
        7_000 => STREAM_LIMIT,
        _ => SHORT,
    }));
    let mut broker = broker_with_stream(NO_LIMIT).await;
    let relay = Relay::start(broker.address).await;
    let mut random = fastrand::Rng::with_seed(7);
    let mut allow_some_more = || relay.allow(random.usize(4_000..7_000));

    allow_some_more();
    let mut forwarder = spool.forward_to(relay.address);
    let mut stored_before = 0;
    for fault in
        [KillForwarder, KillForwarder, RestartBroker, KillForwarder, KillForwarder, KillForwarder]
    {
        relay.wait_for_lost_ack().await;
        let duplicates = relay.take_duplicates();
        assert!(stored_before == 0 || duplicates > 0, "the last fault caused no duplicate");
        let stored;
        match fault {
            KillForwarder => {
                let status = forwarder.end_with(Signal::KILL).await;
                assert_eq!(status.signal(), Some(Signal::KILL.as_raw()));
                stored = broker.stored().await;
                allow_some_more();
                forwarder = spool.forward_to(relay.address);
            }
            RestartBroker => {
                stored = broker.stored().await;
                broker.stop().await;
                forwarder.wait_for_output("the broker is unavailable").await;
                allow_some_more();
                broker.start().await;
            }
        }
        println!("{fault:?} at {stored} messages, after {duplicates} duplicates were filtered");
        assert!(stored_before < stored && stored < MESSAGES, "the fault fell outside the flow");
        stored_before = stored;
    }
    relay.allow(usize::MAX);

    assert!(forwarder.wait().await.success());
    assert!(relay.take_duplicates() > 0, "the last fault caused no duplicate");
    assert_eq!(broker.stored().await, MESSAGES);
    assert_all_arrived(&spool, &broker, STREAM_LIMIT).await;
}

#[tokio::test]
async fn it_waits_for_the_broker_for_a_stream_and_for_room() {
    let spool = Spool::new([SHORT; 5]);
    let mut broker = Broker::new();
    let mut forwarder = spool.forward_to(broker.address);

    forwarder.wait_for_output("cannot connect").await;
    broker.start().await;
    forwarder.wait_for_output("no stream found").await;
    broker.set_stream(2, STREAM_LIMIT).await;
    forwarder.wait_for_output("maximum messages exceeded").await;
    broker.set_stream(NO_LIMIT, STREAM_LIMIT).await;

    assert!(forwarder.wait().await.success());
    assert_all_arrived_once(&spool, &broker, STREAM_LIMIT).await;
}

#[tokio::test]
async fn a_duplicate_ack_with_sequence_zero_is_retried() {
    let spool = Spool::new([SHORT; 5]);
    // The stream stores two messages and refuses the rest, which the relay reports as duplicates.
    let broker = broker_with_stream(2).await;
    let relay = Relay::start(broker.address).await;
    relay.allow(usize::MAX);
    relay.turn_refusals_into_duplicates();
    let mut forwarder = spool.forward_to(relay.address);

    wait_for("a false duplicate", async || (relay.take_duplicates() > 0).then_some(())).await;
    broker.set_stream(NO_LIMIT, STREAM_LIMIT).await;

    assert!(forwarder.wait().await.success());
    assert_all_arrived_once(&spool, &broker, STREAM_LIMIT).await;
    assert!(forwarder.output().contains("a duplicate with sequence 0"));
}

#[tokio::test]
async fn a_message_is_judged_by_the_servers_own_limit_with_its_headers() {
    let spool = Spool::new([MAX_PAYLOAD - 1000, MAX_PAYLOAD - 10, SHORT]);
    let mut broker = Broker::new();
    broker.start().await;
    broker.set_stream(NO_LIMIT, 2 * MAX_PAYLOAD).await;
    broker.stop().await;

    let mut forwarder = spool.forward_to(broker.address);
    forwarder.wait_for_output("cannot connect").await;
    broker.start().await;

    assert!(forwarder.wait().await.success());
    assert_all_arrived_once(&spool, &broker, MAX_PAYLOAD - 10).await;
}

#[tokio::test]
async fn forgotten_acks_repeat_dead_letters_but_nothing_in_the_stream() {
    let spool = Spool::new([STREAM_LIMIT, SHORT, MAX_PAYLOAD, SHORT]);
    let broker = broker_with_stream(NO_LIMIT).await;
    let paths = fs::read_dir(&spool.dir).unwrap().map(|file| file.unwrap().path());
    let unacked: Vec<_> = paths.map(|path| (fs::read(&path).unwrap(), path)).collect();

    for _ in 0..2 {
        // As after a kill that fell before any ack was recorded.
        for (bytes, path) in &unacked {
            fs::write(path, bytes).unwrap();
        }
        let mut forwarder = spool.forward_to(broker.address);
        assert!(forwarder.wait().await.success());
        assert_eq!(forwarder.output().matches("is a dead letter").count(), 2);
    }
    assert_eq!(assert_all_arrived(&spool, &broker, STREAM_LIMIT).await, 2);
}

#[tokio::test]
async fn a_message_that_is_being_retried_can_still_become_a_dead_letter() {
    const LOWER_LIMIT: usize = STREAM_LIMIT / 2;
    // The last is refused for its size at once, and the second only when the limit is lowered.
    let spool = Spool::new([SHORT, LOWER_LIMIT, STREAM_LIMIT]);
    let broker = broker_with_stream(1).await;
    let mut forwarder = spool.forward_to(broker.address);
    forwarder.wait_for_output("maximum messages exceeded").await;
    broker.set_stream(1, LOWER_LIMIT).await;

    assert!(forwarder.wait().await.success());
    assert_all_arrived_once(&spool, &broker, LOWER_LIMIT).await;
}

#[tokio::test]
async fn a_signal_stops_it_with_every_ack_recorded() {
    for signal in [Signal::INT, Signal::TERM] {
        let spool = Spool::new([SHORT; 5000]);
        // The limit keeps the forwarder from ending before the signal.
        let broker = broker_with_stream(4900).await;
        let mut forwarder = spool.forward_to(broker.address);
        broker.wait_until_stored(1).await;

        assert!(forwarder.end_with(signal).await.success());
        let left = spool.open().depth() as usize;
        assert_eq!(broker.stored().await + left, spool.records.len());
    }
}

#[tokio::test]
async fn a_signal_stops_it_while_it_waits_for_the_broker() {
    let spool = Spool::new([SHORT]);
    // It accepts no connection, so it never greets the client.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut forwarder = spool.forward_to(silent.local_addr().unwrap());
    forwarder.wait_for_output("cannot connect").await;

    assert!(forwarder.end_with(Signal::TERM).await.success());
    assert_eq!(spool.open().depth(), 1);
}

#[tokio::test]
async fn the_server_has_no_default() {
    let mut forwarder = Process::start(&mut Command::new(FORWARDER));
    assert_eq!(forwarder.wait().await.code(), Some(2));
    assert!(forwarder.output().starts_with("usage: diskq-nats SERVER"));
}
