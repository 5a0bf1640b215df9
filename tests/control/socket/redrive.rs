//! A redrive that a client drives.

use diskq::control::Selection;

use super::raw::{self, Raw};
use super::*;
use crate::redrive::drain_unfailed;

fn redrive(from: &Client, to: &Client, selection: Selection) -> diskq::Result<Vec<u64>> {
    let mut moved = Vec::new();
    from.redrive("default", to, selection, |id| moved.push(id)).map(|()| moved)
}

#[test]
fn it_moves_the_selection_whether_each_end_is_served_or_open() {
    let (source, target) = (served(untimed().max_in_flight(4)), served(synced()));
    for from in [source.client.clone(), Client::from(&source.queue)] {
        for to in [target.client.clone(), Client::from(&target.queue)] {
            let ids = put(&source.queue, 0..10);
            let chosen = [ids[8], u64::MAX, ids[3]];
            assert_eq!(redrive(&from, &to, Selection::Ids(&chosen)).unwrap(), [ids[3], ids[8]]);
            assert!(redrive(&from, &to, Selection::Ids(&[])).unwrap().is_empty());
            assert_eq!(redrive(&from, &to, Selection::Oldest(3)).unwrap(), ids[..3]);
            assert_eq!(redrive(&from, &to, Selection::All).unwrap().len(), 5);
            assert_eq!(drain(&target.queue), [3, 8, 0, 1, 2, 4, 5, 6, 7, 9]);
            assert_eq!(source.queue.depth(), 0);
        }
    }
}

#[test]
fn what_the_target_refuses_is_back_when_the_call_returns() {
    let (source, target) = (served(untimed()), served(untimed().max_message_bytes(100)));
    source.queue.put_batch([sized(0, 100), sized(1, 101), sized(2, 100)]).unwrap();
    assert_fails!(redrive(&source.client, &target.client, Selection::All), MessageSize);
    assert_eq!((drain(&target.queue), drain_unfailed(&source.queue)), (vec![0], vec![1, 2]));
}

#[test]
fn the_same_queue_is_refused_by_any_path() {
    let (source, elsewhere) = (served(untimed()), tempfile::tempdir().unwrap());
    put(&source.queue, [0]);
    let link = elsewhere.path().join("link");
    std::os::unix::fs::symlink(source.spool.path(), &link).unwrap();
    for target in [source.client.clone(), Client::connect(link, "q").unwrap()] {
        let error = assert_fails!(redrive(&source.client, &target, Selection::All), InvalidOptions);
        assert_mentions(&error, &[&"same queue"]);
    }
}

#[cfg(feature = "encryption")]
#[test]
fn a_plain_target_is_refused_for_an_encrypted_source() {
    let (source, target) = (served(untimed().encryption_key([1; 32])), served(untimed()));
    put(&source.queue, [0]);
    assert_fails!(redrive(&source.client, &target.client, Selection::All), InvalidOptions);
    assert_eq!((drain_unfailed(&source.queue), target.queue.depth()), (vec![0], 0));
}

#[test]
fn a_disconnect_releases_what_was_held_and_what_was_passed_over() {
    let Served { server: _server, queue, spool, .. } = served(untimed());
    let ids = put(&queue, 0..3);
    let mut client = Raw::connect(&spool);
    let only_the_last = [&b"\x0a\x07default\x01\x01"[..], &ids[2].to_be_bytes(), b"\x7f"].concat();
    assert!(client.call(&only_the_last) && client.call(raw::TAKE));
    assert!(queue.try_get().unwrap().is_none());
    let getter = park(&queue, |queue| Vec::from_iter((0..3).map(|_| queue.get().unwrap())));
    drop(client);
    let back = getter.join();
    assert!(back.iter().all(|delivery| delivery.failures() == 0));
    let mut back = ack_all(back);
    back.sort();
    assert_eq!(back, [0, 1, 2]);
}

#[test]
fn a_client_that_stalls_with_a_batch_leaves_room_for_the_getters_of_the_owner() {
    let Served { server: _server, queue, spool, .. } = served(untimed().max_in_flight(4));
    put(&queue, 0..10);
    let mut client = Raw::connect(&spool);
    assert!(client.call(raw::BEGIN_REDRIVE) && client.call(raw::TAKE) && client.call(raw::TAKE));
    assert_eq!(drain(&queue), Vec::from_iter(2..10));
}
