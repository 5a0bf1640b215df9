//! The calls of a `Client`.

use std::io::ErrorKind;

use diskq::Seek;

use super::*;

#[test]
fn puts_return_their_ids_and_keep_their_order() {
    let Served { client, server: _server, queue, spool: _spool } = served(untimed());
    let mut ids = vec![client.put(message(0)).unwrap(), queue.put(message(1)).unwrap()];
    ids.extend(client.put_batch((2..5).map(message)).unwrap());
    assert!(client.put_batch([""; 0]).unwrap().is_empty());
    ids.extend(client.put_from("feed", 7, [message(5)]).unwrap().unwrap());
    assert_eq!(client.put_from("feed", 7, [message(6)]).unwrap(), None);
    assert_eq!(["feed", "other"].map(|it| client.source_mark(it).unwrap()), [Some(7), None]);
    assert_eq!(drain_with_ids(&queue), (ids, Vec::from_iter(0..6)));
}

#[test]
fn a_put_fails_as_it_would_for_the_owner_and_the_client_goes_on() {
    let Served { client, server: _server, queue, spool: _spool } =
        served(untimed().min_message_bytes(8).max_message_bytes(100));
    for batch in [vec![vec![0; 7]], vec![message(9), vec![0; 101]]] {
        let expected = assert_fails!(queue.put_batch(&batch), MessageSize);
        assert_eq!(assert_fails!(client.put_batch(&batch), MessageSize), expected);
    }
    assert_fails!(client.put_from("", 1, [message(9)]), InvalidOptions);
    assert_fails!(client.put(vec![0; 5 << 20]), MessageSize);
    assert_fails!(client.source_mark(&"x".repeat(5 << 20)), InvalidOptions);
    client.put(message(0)).unwrap();
    queue.finish();
    assert_fails!(client.put(message(9)), Closed);
    assert_eq!(ack(next(&queue)), 0);
    assert_eq!(queue.depth(), 0);
}

#[test]
fn the_largest_message_of_the_owner_fits_in_a_request() {
    let Served { client, server: _server, queue, spool: _spool } =
        served(untimed().max_message_bytes(5 << 20));
    client.put_from(&"s".repeat(255), u64::MAX, [sized(0, 5 * MIB)]).unwrap();
    assert_eq!(drain(&queue), [0]);
}

#[test]
fn a_put_has_the_durability_of_the_owner() {
    for durability in [Durability::Synced, Durability::Flushed] {
        let Served { client, server: _server, queue, spool: _spool } =
            served(untimed().durability(durability));
        client.put(message(0)).unwrap();
        assert_eq!(client.durability(), durability);
        assert_eq!(queue.stats().unsynced_bytes == 0, durability == Durability::Synced);
        client.sync().unwrap();
        assert_eq!(queue.stats().unsynced_bytes, 0);
    }
}

#[cfg(feature = "encryption")]
#[test]
fn a_put_is_encrypted_with_the_key_of_the_owner() {
    let Served { client, server: _server, queue, spool } =
        served(untimed().encryption_key([1; 32]));
    assert!(client.encrypts_with([1; 32]) && !client.encrypts_with([2; 32]));
    client.put(message(0)).unwrap();
    let queue = spool.reopen(queue);
    for bytes in spool.contents().values() {
        assert!(!bytes.windows(16).any(|window| window == &message(0)[..16]));
    }
    assert_eq!(drain(&queue), [0]);
}

#[test]
fn a_client_outlasts_restarts_of_the_owner() {
    let Served { client, mut server, mut queue, spool } = served(untimed());
    for number in 0..4 {
        client.put(message(number)).unwrap();
        queue.close().unwrap();
        drop(server);
        // It may or may not make a call while the owner is away.
        if number % 2 == 0 {
            let result = client.put(message(9));
            assert!(
                matches!(&result, Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound)
            );
            assert_mentions(&assert_fails!(result, Io), &[&"no process serves"]);
        }
        queue = spool.open();
        server = serve(&queue).unwrap();
    }
    assert_eq!(drain(&queue), [0, 1, 2, 3]);
}

#[test]
fn threads_that_share_a_client_get_their_own_answers() {
    let Served { client, server: _server, queue, spool: _spool } = served(synced());
    let putters = spawn_many(&queue, 8, move |_, nth| {
        let numbers = nth * 25..(nth + 1) * 25;
        numbers.map(|number| (client.put(message(number)).unwrap(), number)).collect()
    });
    assert_eq!(gather(putters).into_iter().unzip::<_, _, Vec<_>, Vec<_>>(), drain_with_ids(&queue));
}

/// On the simulated disk, an fsync takes as long on any machine. So the clients have no socket.
#[cfg(feature = "sim")]
#[test]
fn concurrent_puts_share_fsyncs() {
    let disk = diskq::sim::Disk::with_threads(0, MOMENT);
    let queue = disk.open(&Options::new().sync_interval(HOUR)).unwrap();
    let putters = spawn_many(&queue, 16, |queue, _| {
        let client = Client::from(&queue);
        (0..5).map(|number| client.put(message(number)).unwrap()).collect()
    });
    assert_eq!(gather(putters).len(), 80);
    assert!(queue.stats().syncs <= 40, "{:?}", queue.stats());
}

#[test]
fn the_calls_of_an_operator_act_on_the_running_queue() {
    let Served { client, server: _server, queue, spool: _spool } =
        served(untimed().consumers(["a", "b"]));
    let (ids, a) = (put(&queue, 0..5), queue.consumer("a").unwrap());
    assert!(client.remove("a", ids[1]).unwrap() && !client.remove("a", ids[1]).unwrap());
    assert_eq!(client.depths().unwrap(), [("a".into(), 4), ("b".into(), 5)]);
    assert_mentions(&assert_fails!(client.remove("c", 0), InvalidOptions), &[&"no consumer"]);

    a.get().unwrap().retry_after(HOUR);
    assert_eq!(client.retry_now("a").unwrap(), 1);
    assert_eq!(ack(a.try_get().unwrap().unwrap()), 0);

    let sought = client.seek("a", Seek::Oldest).unwrap();
    assert_eq!((sought.depth, sought.rewound, sought.skipped), (5, 2, 0));
    let sought = client.reset_to("a", Seek::Id(ids[3])).unwrap();
    assert_eq!((sought.depth, sought.rewound, sought.skipped), (2, 0, 3));

    client.remove_consumer("b").unwrap();
    assert_eq!(queue.consumers(), ["a"]);
    assert_eq!((client.clear().unwrap(), queue.depth()), (2, 0));
}
