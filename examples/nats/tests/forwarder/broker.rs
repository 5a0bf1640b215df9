//! A real `nats-server` on the loopback interface, with one stream in files.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::stream::{Config, DiscardPolicy, StorageType};
use async_nats::jetstream::{self, Context};
use futures_lite::StreamExt;
use rustix::process::Signal;
use tempfile::TempDir;

use super::process::{PATIENCE, Process, wait_for};

pub const SUBJECT: &str = "events";
const STREAM: &str = "EVENTS";
/// Above the 1 MiB that a client assumes until it is connected.
pub const MAX_PAYLOAD: usize = 2 << 20;
pub const NO_LIMIT: i64 = -1;

/// A message's `Nats-Msg-Id` and its payload.
pub type Record = (String, Vec<u8>);

pub struct Broker {
    server: Option<Process>,
    dir: TempDir,
    pub address: SocketAddr,
}

impl Broker {
    /// Chooses a free port, and does not start yet.
    pub fn new() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        Self { server: None, dir: TempDir::new().unwrap(), address }
    }

    pub async fn start(&mut self) {
        let config = self.dir.path().join("server.conf");
        let settings = format!("listen: \"{}\"\nmax_payload: {MAX_PAYLOAD}\n", self.address);
        fs::write(&config, settings).unwrap();
        let mut command = Command::new("nats-server");
        command.arg("--config").arg(config).arg("--jetstream");
        command.arg("--store_dir").arg(self.dir.path());
        self.server.insert(Process::start(&mut command)).wait_for_output("Server is ready").await;
    }

    pub async fn stop(&mut self) {
        self.server.take().unwrap().end_with(Signal::TERM).await;
    }

    async fn connect(&self) -> Context {
        jetstream::new(async_nats::connect(self.address.to_string()).await.unwrap())
    }

    /// Creates the stream, or changes its limits.
    pub async fn set_stream(&self, max_messages: i64, max_message_bytes: usize) {
        let config = Config {
            name: STREAM.into(),
            subjects: vec![SUBJECT.into()],
            storage: StorageType::File,
            discard: DiscardPolicy::New,
            // The default of two minutes would make the outcome depend on the machine's speed.
            duplicate_window: Duration::from_secs(3600),
            max_messages,
            max_message_size: max_message_bytes.try_into().unwrap(),
            ..Config::default()
        };
        self.connect().await.create_or_update_stream(config).await.unwrap();
    }

    pub async fn stored(&self) -> usize {
        let stream = self.connect().await.get_stream(STREAM).await.unwrap();
        stream.cached_info().state.messages.try_into().unwrap()
    }

    pub async fn wait_until_stored(&self, messages: usize) {
        wait_for("the stream to fill", async || (self.stored().await >= messages).then_some(()))
            .await;
    }

    /// Everything in the stream, in its order.
    pub async fn records(&self) -> Vec<Record> {
        let stored = self.stored().await;
        let stream = self.connect().await.get_stream(STREAM).await.unwrap();
        let config = pull::Config { ack_policy: AckPolicy::None, ..Default::default() };
        let consumer = stream.create_consumer(config).await.unwrap();
        let messages = consumer.messages().await.unwrap().take(stored).map(|message| {
            let message = message.unwrap();
            let id = message.headers.as_ref().unwrap().get(NATS_MESSAGE_ID).unwrap();
            (id.to_string(), message.payload.to_vec())
        });
        tokio::time::timeout(PATIENCE, messages.collect()).await.unwrap()
    }
}
