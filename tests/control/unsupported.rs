//! Where there are no Unix sockets.

use diskq::control::{Client, serve};

use crate::support::*;

#[test]
fn serve_and_connect_say_that_they_need_unix() {
    let (spool, queue) = fresh(untimed());
    assert_mentions(&assert_fails!(serve(&queue), Io), &[&"only on Unix"]);
    assert_mentions(&assert_fails!(Client::connect(spool.path(), "q"), Io), &[&"only on Unix"]);
}

#[test]
fn a_client_of_an_open_queue_needs_no_socket() {
    let (_spool, queue) = fresh(untimed());
    Client::from(&queue).put(message(0)).unwrap();
    assert_eq!(drain(&queue), [0]);
}
