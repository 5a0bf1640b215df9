//! A queue with a backlog, and the example that forwards it.

use std::net::SocketAddr;
use std::process::Command;

use diskq::{Durability, Options, Queue};
use tempfile::TempDir;

use super::broker::{Record, SUBJECT};
use super::process::Process;

const NAME: &str = "spool";

pub const FORWARDER: &str = env!("CARGO_BIN_EXE_diskq-nats");

pub struct Spool {
    pub dir: TempDir,
    /// What was put, with the `Nats-Msg-Id` that each message must get.
    pub records: Vec<Record>,
}

impl Spool {
    /// A closed queue with a message of each length. No two are the same.
    pub fn new(lengths: impl IntoIterator<Item = usize>) -> Self {
        let dir = TempDir::new().unwrap();
        let options = Options::new().durability(Durability::Flushed).segment_bytes(256 << 10);
        let queue = options.open(&dir, NAME).unwrap();
        let put = |(number, length): (usize, usize)| {
            let mut payload = number.to_string().into_bytes();
            payload.resize(length, b'.');
            (format!("{:032x}-{}", queue.uid(), queue.put(&payload).unwrap()), payload)
        };
        let records = lengths.into_iter().enumerate().map(put).collect();
        queue.close().unwrap();
        Self { dir, records }
    }

    pub fn forward_to(&self, server: SocketAddr) -> Process {
        let mut command = Command::new(FORWARDER);
        Process::start(command.arg(server.to_string()).arg(SUBJECT).arg(self.dir.path()).arg(NAME))
    }

    pub fn open(&self) -> Queue {
        Queue::open(&self.dir, NAME).unwrap()
    }

    pub fn take_dead_letters(&self) -> Vec<Vec<u8>> {
        let queue = Queue::open(&self.dir, &format!("{NAME}.dead")).unwrap();
        std::iter::from_fn(|| queue.try_get().unwrap())
            .map(|message| message.ack_into_vec().unwrap())
            .collect()
    }
}
