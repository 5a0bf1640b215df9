//! Forwards a queue to NATS JetStream, and ends when it is empty or at SIGINT or SIGTERM.
//!
//! ```sh
//! cargo run --manifest-path examples/nats/Cargo.toml -- SERVER SUBJECT DIR NAME
//! ```
//!
//! What the broker can never take goes to the queue `NAME.dead`. See docs/forwarding.md.

use std::error::Error as _;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use async_nats::connection::State;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{ConnectErrorKind, ServerAddr, Subject};
use diskq::{Batch, BatchLimits, Durability, Options, Queue};
use tokio::select;
use tokio::time::{Instant, sleep, timeout_at};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

const LIMITS: BatchLimits = BatchLimits::new(500).bytes(1 << 20).linger(Duration::from_millis(20));
/// For the broker to answer a whole batch.
const BATCH_TIMEOUT: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[tokio::main]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::from(2)
        }
    }
}

async fn run() -> Result<()> {
    let arguments: Result<Vec<_>, _> = env::args_os().skip(1).map(|a| a.into_string()).collect();
    let Ok([server, subject, dir, name]) = arguments.as_deref() else {
        return Err("usage: diskq-nats SERVER SUBJECT DIR NAME".into());
    };
    let server: ServerAddr = server.parse()?;
    let subject = Subject::validated(subject)?;
    let mut stop = pin!(stop_signal()?);

    let queue = Queue::open(dir, name)?;
    // Synced, because the ack that follows a put here gives up the only other copy.
    let options = Options::new().durability(Durability::Synced).max_message_bytes(1 << 30);
    let dead_letters = options.open(dir, &format!("{name}.dead"))?;
    // A service would leave this out, and put on a clone of the queue.
    queue.finish();

    let jetstream = select! {
        () = &mut stop => None,
        jetstream = connect(&server) => Some(jetstream?),
    };
    if let Some(jetstream) = jetstream {
        let (queue, dead_letters) = (queue.clone(), dead_letters.clone());
        Forwarder { queue, dead_letters, jetstream, subject }.run(stop).await?;
    }

    dead_letters.close_async().await?;
    queue.close_async().await?;
    let (settled, left, dead) = (queue.stats().acks, queue.depth(), dead_letters.depth());
    println!("{settled} messages settled, {left} left, {dead} in {name}.dead");
    Ok(())
}

/// Waits for the first connection. The client makes the later ones by itself.
///
/// It could wait for this one too, but meanwhile it would refuse messages by a guessed size limit.
async fn connect(server: &ServerAddr) -> Result<Context> {
    use ConnectErrorKind::{Dns, Io, TimedOut};

    let mut pause = Duration::ZERO;
    loop {
        match async_nats::connect(server).await {
            Ok(client) => return Ok(jetstream::new(client)),
            Err(error) if matches!(error.kind(), Dns | Io | TimedOut) => {
                pause = back_off(pause, &format!("cannot connect: {error}"));
            }
            Err(error) => return Err(format!("cannot connect: {error}").into()),
        }
        sleep(pause).await;
    }
}

fn back_off(last_pause: Duration, reason: &str) -> Duration {
    let pause = (last_pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    eprintln!("{reason}; trying again in {pause:?}");
    pause
}

struct Forwarder {
    queue: Queue,
    dead_letters: Queue,
    jetstream: Context,
    subject: Subject,
}

impl Forwarder {
    /// One batch at a time. `stop` is heard only between batches, so the last one gets its acks.
    async fn run(&self, mut stop: impl Future<Output = ()> + Unpin) -> diskq::Result<()> {
        let mut pause = Duration::ZERO;
        loop {
            let next = async {
                sleep(pause).await;
                self.queue.get_batch_async(LIMITS).await
            };
            let batch = select! {
                biased;
                () = &mut stop => return Ok(()),
                batch = next => match batch {
                    Err(diskq::Error::Closed) => return Ok(()),
                    batch => batch?,
                },
            };
            // The client would only buffer it, and the batch would wait out its timeout.
            if self.jetstream.client().connection_state() != State::Connected {
                pause = back_off(pause, "the broker is unavailable");
                continue;
            }
            let answers = self.publish(&batch).await;
            pause = match self.settle(batch, answers).await? {
                Some(error) => back_off(pause, &error.to_string()),
                None => Duration::ZERO,
            };
        }
    }

    /// Sends every message before it waits for the first answer.
    async fn publish(&self, batch: &Batch) -> Vec<Result<(), PublishError>> {
        let deadline = Instant::now() + BATCH_TIMEOUT;
        let mut sent = Vec::new();
        for message in batch {
            let id = format!("{:032x}-{}", self.queue.uid(), message.id());
            let publish = PublishMessage::build().message_id(id).payload(message.to_vec().into());
            sent.push(
                by(deadline, self.jetstream.send_publish(self.subject.clone(), publish)).await,
            );
        }
        let mut answers = Vec::new();
        for sent in sent {
            answers.push(match sent {
                Ok(ack) => by(deadline, ack).await.and_then(require_stored),
                Err(error) => Err(error),
            });
        }
        answers
    }

    /// Acks what is safe elsewhere, and nacks the rest. Returns the first reason to try again.
    async fn settle(
        &self,
        batch: Batch,
        answers: Vec<Result<(), PublishError>>,
    ) -> diskq::Result<Option<PublishError>> {
        let source = format!("{:032x}", self.queue.uid());
        let mut setback = None;
        for (message, answer) in batch.into_iter().zip(answers) {
            match answer {
                Ok(()) => message.ack()?,
                // With the id as its mark, a kill between the put and the ack makes no second
                // copy. A mark must not pass a message that may yet follow it here, so this
                // waits until all earlier ones are settled.
                Err(error) if is_permanent(&error) && setback.is_none() => {
                    self.dead_letters.put_from_async(&source, message.id(), [&message]).await?;
                    eprintln!("message {} is a dead letter: {error}", message.id());
                    message.ack()?;
                }
                Err(error) => {
                    setback.get_or_insert(error);
                    message.nack();
                }
            }
        }
        Ok(setback)
    }
}

async fn by<T>(
    deadline: Instant,
    step: impl IntoFuture<Output = Result<T, PublishError>>,
) -> Result<T, PublishError> {
    timeout_at(deadline, step).await.unwrap_or_else(|_| Err(PublishErrorKind::TimedOut.into()))
}

/// A duplicate counts as stored only if the ack gives its sequence in the stream. A cluster of
/// version 2.10.14 to 2.10.29 can answer with sequence 0 for a message that it never stored.
fn require_stored(ack: PublishAck) -> Result<(), PublishError> {
    if ack.duplicate && ack.sequence == 0 {
        let reason =
            "the broker reported a duplicate with sequence 0, which it may not have stored";
        return Err(PublishError::with_source(PublishErrorKind::Other, reason));
    }
    Ok(())
}

/// Only a message that is too large fails for good. Other errors can clear up or be fixed.
///
/// The client checks `max_payload`, headers included, before it sends. That matters: the server's
/// answer would be to close the connection, on the rest of the batch too.
fn is_permanent(error: &PublishError) -> bool {
    let refusal = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
    error.kind() == PublishErrorKind::MaxPayloadExceeded
        || refusal.is_some_and(|r| r.error_code() == ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)
}

/// Listens from this call on, and not only from the first poll.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}
