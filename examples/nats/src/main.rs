//! Forwards a queue to NATS JetStream, and ends when it is empty or at SIGINT or SIGTERM.
//!
//! ```sh
//! cargo run --manifest-path examples/nats/Cargo.toml -- SERVER SUBJECT DIR NAME
//! ```
//!
//! What the broker can never take goes to the queue `NAME.dead`. See its README.

use std::error::Error as _;
use std::fmt::Display;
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
use diskq::{Batch, BatchLimits, Options, Queue};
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
    let dead_letters =
        Options::new().max_message_bytes(1 << 30).open(dir, &format!("{name}.dead"))?;
    // No number of failures makes a dead letter here. Only `reject` does.
    queue.consumer("default")?.dead_letters(&dead_letters, u32::MAX)?;
    // A service would leave this out, and put on a clone of the queue.
    queue.finish();

    let jetstream = select! {
        () = &mut stop => None,
        jetstream = connect(&server) => Some(jetstream?),
    };
    if let Some(jetstream) = jetstream {
        Forwarder { queue: queue.clone(), jetstream, subject }.run(stop).await?;
    }

    // In this order, because closing the queue moves its last dead letters.
    queue.close_async().await?;
    dead_letters.close_async().await?;
    let (settled, left, dead) = (queue.stats().acks, queue.depth(), dead_letters.depth());
    println!("{settled} messages settled, {left} left, {dead} in {name}.dead");
    Ok(())
}

/// Waits for the first connection. The client makes the later ones by itself.
///
/// It could wait for this one too, but meanwhile it would refuse messages by a guessed size limit.
async fn connect(server: &ServerAddr) -> Result<Context> {
    use ConnectErrorKind::{Dns, Io, TimedOut};

    let mut attempts = 0;
    loop {
        attempts += 1;
        match async_nats::connect(server).await {
            Ok(client) => return Ok(jetstream::new(client)),
            Err(error) if matches!(error.kind(), Dns | Io | TimedOut) => {
                sleep(announce_pause(attempts, format!("cannot connect: {error}"))).await;
            }
            Err(error) => return Err(format!("cannot connect: {error}").into()),
        }
    }
}

/// The pause doubles with each attempt.
fn announce_pause(attempts: u32, reason: impl Display) -> Duration {
    let pause = LONGEST_PAUSE.min(SHORTEST_PAUSE * 2_u32.saturating_pow(attempts - 1));
    eprintln!("{reason}; trying again in {pause:?}");
    pause
}

struct Forwarder {
    queue: Queue,
    jetstream: Context,
    subject: Subject,
}

impl Forwarder {
    /// One batch at a time. `stop` is heard only between batches, so the last one gets its acks.
    async fn run(&self, mut stop: impl Future<Output = ()> + Unpin) -> diskq::Result<()> {
        loop {
            let batch = select! {
                biased;
                () = &mut stop => return Ok(()),
                batch = self.queue.get_batch_async(LIMITS) => match batch {
                    Err(diskq::Error::Closed) => return Ok(()),
                    batch => batch?,
                },
            };
            // The client would only buffer it, and the batch would wait out its timeout.
            if self.jetstream.client().connection_state() != State::Connected {
                let pause = announce_pause(batch[0].attempts(), "the broker is unavailable");
                batch.back_off(pause);
                continue;
            }
            let (answers, mut pause) = (self.publish(&batch).await, None);
            for (message, answer) in batch.into_iter().zip(answers) {
                match answer {
                    Ok(()) => message.ack()?,
                    Err(error) if is_permanent(&error) => {
                        eprintln!("message {} is a dead letter: {error}", message.id());
                        message.reject()?;
                    }
                    Err(error) => {
                        let announce = || announce_pause(message.attempts(), error);
                        let pause = *pause.get_or_insert_with(announce);
                        message.back_off(pause);
                    }
                }
            }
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
