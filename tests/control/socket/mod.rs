//! The control socket, from both of its ends.

#[cfg(target_os = "linux")]
mod access;
mod bad_clients;
mod cap;
mod client;
mod kills;
mod lifecycle;
mod pipeline;
pub mod raw;
mod redrive;

use std::path::PathBuf;

use diskq::control::{Client, Server, serve};

use crate::support::*;

/// A new queue that is served, and a client of it.
struct Served {
    client: Client,
    server: Server,
    queue: Queue,
    spool: Spool,
}

fn served(options: Options) -> Served {
    let (spool, queue) = fresh(options);
    let server = serve(&queue).unwrap();
    Served { client: connect(&spool), server, queue, spool }
}

#[track_caller]
fn connect(spool: &Spool) -> Client {
    Client::connect(spool.path(), "q").unwrap()
}

fn socket_of(spool: &Spool) -> PathBuf {
    spool.path().join("q.diskq.sock")
}

/// The default durability, with a timer that never fires.
fn synced() -> Options {
    untimed().durability(Durability::Synced)
}
