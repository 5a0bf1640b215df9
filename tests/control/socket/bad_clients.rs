//! Clients that stall, vanish, send nonsense or are too many.

use std::io::Write;
use std::net::Shutdown;
use std::sync::{Arc, Barrier};

use rustix::process::Resource::Nofile;
use rustix::process::{Rlimit, getrlimit, setrlimit};

use super::raw::{self, Raw};
use super::*;

#[test]
fn a_client_that_stalls_holds_up_nobody_and_is_disconnected() {
    let Served { client, server: _server, queue, spool } = served(untimed());
    let mut idle = Raw::connect(&spool);
    let (silent, mut stalled) = (Raw::silent(&spool), Raw::connect(&spool));
    stalled.0.write_all(&raw::frame(&raw::put(&message(9)))[..20]).unwrap();
    client.put(message(0)).unwrap();
    assert_eq!(drain(&queue), [0]);
    silent.assert_disconnected();
    stalled.assert_disconnected();
    assert!(idle.call(&raw::put(&message(1))));
    assert_eq!(drain(&queue), [1]);
}

#[test]
fn a_request_that_is_cut_anywhere_stores_nothing() {
    let Served { client, server: _server, queue, spool } = served(untimed());
    let request = raw::frame(&raw::put(&sized(9, 8)));
    for len in 0..request.len() {
        let mut cut = Raw::connect(&spool);
        cut.0.write_all(&request[..len]).unwrap();
        cut.0.shutdown(Shutdown::Write).unwrap();
        cut.assert_disconnected();
    }
    client.put(message(0)).unwrap();
    assert_eq!(drain(&queue), [0]);
}

#[test]
fn nonsense_ends_only_its_own_connection_and_is_logged() {
    let Served { client, server: _server, queue, spool } = served(untimed());
    put(&queue, [0]);
    let nonsense = [
        u32::MAX.to_le_bytes().to_vec(),
        (17_u32 << 20).to_le_bytes().to_vec(),
        raw::frame(b""),
        raw::frame(b"\x7f"),
        // A `Clear` with a further byte.
        raw::frame(b"\x05\x00"),
        // A put whose second message is longer than the request.
        raw::frame(b"\x00\x00\x0a\x01\0\0\0a\xff\xff\xff\xffb"),
        // A redrive that claims 2^63 ids.
        raw::frame(b"\x0a\x07default\x01\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01"),
        raw::frame(raw::TAKE),
    ];
    for bytes in nonsense {
        let mut bad = Raw::connect(&spool);
        bad.0.write_all(&bytes).unwrap();
        bad.assert_disconnected();
        assert_mentions(&spool.only_warning(), &[&"a client is disconnected"]);
    }
    client.put(message(1)).unwrap();
    assert_eq!(drain(&queue), [0, 1]);
}

#[test]
fn another_protocol_or_version_is_turned_away() {
    let Served { server: _server, queue: _queue, spool, .. } = served(untimed());
    for (preamble, fact) in [(b"GET / HTT", "does not speak"), (b"diskqctl\x02", "version 2")] {
        let mut bad = Raw::silent(&spool);
        bad.0.write_all(preamble).unwrap();
        bad.assert_disconnected();
        assert_mentions(&spool.only_warning(), &[&fact]);
    }
}

/// Both ends of each connection are in this process, and some systems allow it only 256 descriptors.
fn allow_many_descriptors() {
    let limit = getrlimit(Nofile);
    setrlimit(Nofile, Rlimit { current: limit.current.map(|it| it.max(1024)), ..limit }).unwrap();
}

#[test]
fn a_client_gives_most_connections_back_after_a_burst() {
    allow_many_descriptors();
    let Served { client, server: _server, queue, spool } = served(untimed());
    let (shared, barrier) = (client.clone(), Arc::new(Barrier::new(128)));
    let putters = spawn_many(&queue, 128, move |_, nth| {
        // A call has its connection by the time it looks at its messages.
        let messages = std::iter::once_with(|| {
            barrier.wait();
            message(nth)
        });
        shared.put_batch(messages).unwrap().collect()
    });
    assert_eq!(gather(putters).len(), 128);
    wait_until("there is a free place", || Client::connect(spool.path(), "q").is_ok());
    assert_eq!(client.clear().unwrap(), 128);
}

#[test]
fn a_client_beyond_the_limit_is_refused_until_another_leaves() {
    allow_many_descriptors();
    let Served { client, server: _server, queue, spool } = served(untimed());
    let mut others = Vec::from_iter((1..128).map(|_| connect(&spool)));
    for _ in 0..3 {
        let error = assert_fails!(Client::connect(spool.path(), "q"), Io);
        assert_mentions(&error, &[&"128 clients"]);
    }
    client.put(message(0)).unwrap();
    others.pop();
    wait_until("there is a free place", || {
        Client::connect(spool.path(), "q").and_then(|client| client.put(message(1))).is_ok()
    });
    assert_eq!(drain(&queue), [0, 1]);
}
