//! Stands between the forwarder and the broker, to count, lose or falsify the broker's acks.
//!
//! A forwarder that has lost an ack cannot finish. So a fault that follows falls in mid-flow on a
//! machine of any speed, and at the worst moment: the stream has a message, and the queue does too.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};

use super::process::wait_for;

pub struct Relay {
    pub address: SocketAddr,
    acks: Arc<Mutex<Acks>>,
}

#[derive(Default)]
struct Acks {
    /// How many more acks of new messages may pass.
    allowance: usize,
    is_one_lost: bool,
    /// Acks in which the broker said that it had the message already.
    duplicates: usize,
    turns_refusals_into_duplicates: bool,
}

impl Relay {
    pub async fn start(broker: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), acks: Arc::default() };
        let acks = relay.acks.clone();
        tokio::spawn(async move {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                tokio::spawn(join(client, broker, acks.clone()));
            }
        });
        relay
    }

    /// Lets the acks of this many new messages pass. Then that connection hears nothing more.
    pub fn allow(&self, allowance: usize) {
        let mut acks = self.acks.lock().unwrap();
        (acks.allowance, acks.is_one_lost) = (allowance, false);
    }

    /// Imitates a cluster of version 2.10.14 to 2.10.29, which can report a message that it never
    /// stored as a duplicate with sequence 0.
    pub fn turn_refusals_into_duplicates(&self) {
        self.acks.lock().unwrap().turns_refusals_into_duplicates = true;
    }

    pub async fn wait_for_lost_ack(&self) {
        wait_for("a lost ack", async || self.acks.lock().unwrap().is_one_lost.then_some(())).await;
    }

    /// How many publishes the broker has filtered since the last call.
    pub fn take_duplicates(&self) -> usize {
        std::mem::take(&mut self.acks.lock().unwrap().duplicates)
    }
}

impl Acks {
    fn lets_pass(&mut self, line: &mut String) -> bool {
        if self.turns_refusals_into_duplicates && line.starts_with(r#"{"error":"#) {
            // The length of the body has been sent already, so the new one is padded to match.
            let duplicate = r#"{"stream":"EVENTS","seq":0,"duplicate":true}"#;
            *line = format!("{duplicate:0$}\r\n", line.trim_end().len());
        }
        // An ack's body is a line of JSON. The protocol's own lines are not.
        let Ok(ack) = serde_json::from_str::<serde_json::Value>(line) else { return true };
        if ack["duplicate"] == true {
            self.duplicates += 1;
        } else if ack["seq"].as_u64().is_some_and(|sequence| sequence > 0) {
            self.is_one_lost = self.allowance == 0;
            self.allowance = self.allowance.saturating_sub(1);
            return !self.is_one_lost;
        }
        true
    }
}

/// When either side goes away, so does the connection to the other.
async fn join(mut client: TcpStream, broker: SocketAddr, acks: Arc<Mutex<Acks>>) -> io::Result<()> {
    let mut broker = TcpStream::connect(broker).await?;
    let (mut from_client, to_client) = client.split();
    let (from_broker, mut to_broker) = broker.split();
    tokio::select! {
        result = io::copy(&mut from_client, &mut to_broker) => result.map(drop),
        result = pass_answers(from_broker, to_client, &acks) => result,
    }
}

async fn pass_answers(from: ReadHalf<'_>, to: WriteHalf<'_>, acks: &Mutex<Acks>) -> io::Result<()> {
    let (mut from, mut to) = (BufReader::new(from), BufWriter::new(to));
    let mut line = String::new();
    while from.read_line(&mut line).await? > 0 && acks.lock().unwrap().lets_pass(&mut line) {
        to.write_all(line.as_bytes()).await?;
        if from.buffer().is_empty() {
            to.flush().await?;
        }
        line.clear();
    }
    to.flush().await?;
    io::copy(&mut from, &mut io::sink()).await.map(drop)
}
