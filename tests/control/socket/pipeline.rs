//! Puts that do not wait for each other.

use super::*;

#[test]
fn a_pipeline_keeps_its_order_and_shares_an_fsync() {
    let Served { client, server: _server, queue, spool: _spool } = served(synced());
    for client in [client, Client::from(&queue)] {
        let (mut pipeline, syncs) = (client.pipeline().unwrap(), queue.stats().syncs);
        for first in (0..2000).step_by(2) {
            pipeline.send([message(first), message(first + 1)]);
        }
        let ids = Vec::from_iter(std::iter::from_fn(|| pipeline.receive().unwrap()).flatten());
        pipeline.sync().unwrap();
        let stats = queue.stats();
        assert!(stats.unsynced_bytes == 0 && stats.syncs - syncs < 10, "{stats:?}");
        assert_eq!(drain_with_ids(&queue), (ids, Vec::from_iter(0..2000)));
    }
}

#[test]
fn nothing_is_stored_after_the_first_failure() {
    let Served { client, server: _server, queue, spool: _spool } =
        served(synced().max_message_bytes(100));
    // The owner refuses the first size, and the client itself the second.
    for size in [101, 5 * MIB] {
        let mut pipeline = client.pipeline().unwrap();
        pipeline.send([message(0)]);
        pipeline.send([message(1), sized(2, size)]);
        for number in 3..200 {
            pipeline.send([message(number)]);
        }
        assert!(pipeline.receive().unwrap().is_some());
        let error = assert_fails!(pipeline.receive(), MessageSize);
        assert_eq!(assert_fails!(pipeline.sync(), MessageSize), error);
        assert_eq!(queue.stats().unsynced_bytes, 0);
        client.put(message(500)).unwrap();
        assert_eq!(drain(&queue), [0, 500]);
    }
}

#[test]
fn what_an_abandoned_pipeline_has_written_is_delivered() {
    let Served { client, server: _server, queue, spool: _spool } = served(synced());
    let mut pipeline = client.pipeline().unwrap();
    pipeline.send([message(0)]);
    pipeline.receive().unwrap();
    drop(pipeline);
    assert_eq!(ack(queue.get_timeout(PATIENCE).unwrap().unwrap()), 0);
}

#[test]
fn a_pipeline_does_not_connect_again() {
    let Served { client, server, queue, spool: _spool } = served(untimed());
    let mut pipeline = client.pipeline().unwrap();
    pipeline.send([message(0)]);
    pipeline.sync().unwrap();
    drop(server);
    let _server = serve(&queue).unwrap();
    pipeline.send([message(1)]);
    assert_mentions(&assert_fails!(pipeline.sync(), Disconnected), &[&"outcome is unknown"]);
    client.put(message(2)).unwrap();
    assert_eq!(drain(&queue), [0, 2]);
}

#[test]
fn a_pipeline_that_is_larger_than_the_cap_follows_its_consumer() {
    let Served { client, server: _server, queue, spool: _spool } =
        served(synced().max_disk_bytes(MIB));
    let sender = park(&queue, move |_| {
        let mut pipeline = client.pipeline().unwrap();
        (0..200).for_each(|number| pipeline.send([sized(number, 10 * KIB)]));
        pipeline.sync()
    });
    for number in 0..200 {
        assert_eq!(ack(queue.get_timeout(PATIENCE).unwrap().unwrap()), number);
    }
    sender.join().unwrap();
}
