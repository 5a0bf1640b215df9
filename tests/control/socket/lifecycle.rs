//! When the socket is there, and where it can be.

use std::fs;
use std::os::unix::net::UnixListener;

use super::raw::Raw;
use super::*;

#[test]
fn a_queue_is_served_once_at_a_time() {
    let Served { server, queue, spool, .. } = served(untimed());
    assert_mentions(&assert_fails!(serve(&queue.clone()), InvalidOptions), &[&"already served"]);
    connect(&spool).put(message(0)).unwrap();
    drop(server);
    assert!(!socket_of(&spool).exists());
    let _server = serve(&queue).unwrap();
    connect(&spool).put(message(1)).unwrap();
    assert_eq!(drain(&queue), [0, 1]);
    spool.assert_quiet();
}

#[test]
fn neither_the_server_nor_its_clients_keep_the_queue_open() {
    let Served { client, server: old_server, queue, spool } = served(untimed());
    client.put(message(0)).unwrap();
    let idle = Raw::connect(&spool);
    drop(queue);
    let queue = spool.open();
    assert!(!socket_of(&spool).exists());
    idle.assert_disconnected();

    // The old server must leave the socket of the next one alone.
    let _server = serve(&queue).unwrap();
    drop(old_server);
    client.put(message(1)).unwrap();
    assert_eq!(drain(&queue), [0, 1]);
}

#[test]
fn the_socket_is_gone_after_close_and_after_delete() {
    let Served { server: _server, queue, spool, .. } = served(untimed());
    queue.close().unwrap();
    assert!(!socket_of(&spool).exists());
    assert_fails!(serve(&queue), Closed);
    assert_fails!(Client::connect(spool.path(), "q"), Io);

    let queue = spool.open();
    let _server = serve(&queue).unwrap();
    queue.delete().unwrap();
    assert_eq!(fs::read_dir(spool.path()).unwrap().count(), 0);
    spool.assert_quiet();
}

#[test]
fn a_socket_that_a_crash_has_left_stops_nobody() {
    let (spool, queue) = filled(untimed(), 1);
    queue.close().unwrap();
    drop(UnixListener::bind(socket_of(&spool)).unwrap());
    // A process that another test is starting may have a copy of the listener for an instant.
    wait_until("the socket is dead", || {
        assert_fails!(Client::connect(spool.path(), "q"), Io).contains("no process serves")
    });
    let queue = spool.open();
    let server = serve(&queue).unwrap();
    connect(&spool).put(message(1)).unwrap();
    assert_eq!(drain(&queue), [0, 1]);

    drop(server);
    drop(UnixListener::bind(socket_of(&spool)).unwrap());
    queue.delete().unwrap();
    assert_eq!(fs::read_dir(spool.path()).unwrap().count(), 0);
    spool.assert_quiet();
}

#[test]
fn a_link_in_place_of_the_socket_is_not_followed() {
    let other = served(untimed());
    let (spool, queue) = fresh(untimed());
    std::os::unix::fs::symlink(socket_of(&other.spool), socket_of(&spool)).unwrap();
    assert_mentions(&assert_fails!(Client::connect(spool.path(), "q"), Io), &[&"not a socket"]);
    let _server = serve(&queue).unwrap();
    connect(&spool).put(message(0)).unwrap();
    connect(&other.spool).put(message(1)).unwrap();
    assert_eq!((drain(&queue), drain(&other.queue)), (vec![0], vec![1]));
}

#[test]
fn a_path_and_a_name_of_200_bytes_work_on_linux_and_are_an_error_elsewhere() {
    let (parent, long) = (tempfile::tempdir().unwrap(), "n".repeat(200));
    for (dir, name) in [(&*long, "q"), ("d", &long), (&long, &long)] {
        let dir = parent.path().join(dir);
        let queue = untimed().open(&dir, name).unwrap();
        if cfg!(target_os = "linux") {
            let _server = serve(&queue).unwrap();
            Client::connect(&dir, name).unwrap().put(message(0)).unwrap();
            assert_eq!(drain(&queue), [0]);
        } else {
            assert_mentions(&assert_fails!(serve(&queue), Io), &[&"must be shorter"]);
        }
        queue.delete().unwrap();
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    }
}
