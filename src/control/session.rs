//! The owner's side of one connection: it carries out each request on the queue.

use std::io::{self, BufRead, Write};
use std::ops::Range;

use serde::Serialize;

use super::fault::Fault;
use super::protocol::{self, Messages, Request, Welcome, garbage};
use crate::config::Durability;
use crate::consumer::Sought;
use crate::delivery::Delivery;
use crate::error::{Error, Result};
use crate::log::put::{self, Ids, IsAbandoned, Syncing};
use crate::queue::Queue;
use crate::redrive::{Outgoing, Source};
use crate::sys::{Caller, logger};

const MIN_REQUEST_BYTES: usize = 4 << 20;
/// For what a request holds besides one message.
const REQUEST_OVERHEAD_BYTES: usize = 1 << 10;

type Filter = Box<dyn FnMut(&Delivery) -> bool + Send>;

pub(super) struct Session {
    queue: Queue,
    is_abandoned: Box<IsAbandoned>,
    has_unsynced_writes: bool,
    has_write_failed: bool,
    redrive: Option<Outgoing<Filter>>,
}

impl Session {
    pub fn new(queue: &Queue, is_abandoned: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            queue: queue.clone(),
            is_abandoned: Box::new(is_abandoned),
            has_unsynced_writes: false,
            has_write_failed: false,
            redrive: None,
        }
    }

    pub fn welcome(&self) -> Welcome {
        let config = &self.queue.engine().log.config;
        Welcome {
            max_request_bytes: config.max_message_bytes.max(MIN_REQUEST_BYTES)
                + REQUEST_OVERHEAD_BYTES,
            is_synced: config.durability == Durability::Synced,
            key: config.encryption_key.map(|key| key.to_string()),
        }
    }

    /// Answers requests until the input ends. Only between two of them may the input time out.
    pub fn run(&mut self, input: &mut impl BufRead, output: &mut impl Write) -> io::Result<()> {
        let welcome = self.welcome();
        output.write_all(&[protocol::PREAMBLE, &*frame(Ok(&welcome))?].concat())?;
        protocol::check_preamble(input)?;
        loop {
            use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
            match input.fill_buf() {
                Ok([]) => return Ok(()),
                Ok(_) => {}
                Err(error) if matches!(error.kind(), WouldBlock | TimedOut | Interrupted) => {
                    continue;
                }
                Err(error) => return Err(error),
            }
            let request = protocol::read(input, welcome.max_request_bytes)?;
            output.write_all(&self.answer(request)?)?;
        }
    }

    /// Returns the frame of the answer. An error means that the request makes no sense.
    pub fn answer(&mut self, request: Request) -> io::Result<Vec<u8>> {
        let queue = &self.queue;
        match request {
            Request::Put { messages, .. } | Request::Write(messages) if !messages.is_whole() => {
                Err(garbage("a message is cut short"))
            }
            Request::Put { source, messages } => {
                let source = source.as_ref().map(|(source, mark)| (&**source, *mark));
                frame(self.put(source, &messages, Syncing::ByOptions))
            }
            Request::Write(messages) => frame(self.write(&messages)),
            Request::SourceMark(source) => frame(Ok(queue.source_mark(&source))),
            Request::Sync => frame(queue.sync().inspect(|()| self.has_unsynced_writes = false)),
            Request::Depths => {
                let consumers =
                    queue.consumers().into_iter().flat_map(|name| queue.consumer(&name));
                frame(Ok(Vec::from_iter(consumers.map(|it| (it.name().to_owned(), it.depth())))))
            }
            Request::Clear => frame(queue.clear()),
            Request::Seek { consumer, to, discard } => {
                let sought = queue.consumer(&consumer).and_then(|consumer| match discard {
                    true => consumer.reset_to(to.into()),
                    false => consumer.seek(to.into()),
                });
                frame(sought.map(|Sought { depth, has_gap, rewound, skipped }| {
                    (depth, has_gap, rewound, skipped)
                }))
            }
            Request::Remove { consumer, id } => {
                frame(queue.consumer(&consumer).and_then(|it| it.remove(id)))
            }
            Request::RemoveConsumer(name) => frame(queue.remove_consumer(&name)),
            Request::RetryNow(consumer) => frame(self.retry_now(&consumer)),
            Request::BeginRedrive { consumer, ids, limit } => {
                frame(self.begin_redrive(&consumer, ids, limit))
            }
            Request::Take => frame(take(self.redrive()?)),
            Request::Ack(count) => frame(self.redrive()?.ack(count)),
            Request::EndRedrive => {
                self.redrive = None;
                frame(Ok(()))
            }
        }
    }

    fn put(
        &self,
        source: Option<(&str, u64)>,
        messages: &Messages,
        syncing: Syncing,
    ) -> Result<Ids> {
        let (engine, log) = (self.queue.engine(), &self.queue.engine().log);
        let frame = put::encode(log, source, messages.iter())?;
        let started = put::start(engine, frame, log.config.put_timeout(), Caller::Thread, syncing)?;
        started.finish_unless(&*self.is_abandoned)
    }

    fn write(&mut self, messages: &Messages) -> Result<Range<u64>> {
        if self.has_write_failed {
            return Err(Error::Closed);
        }
        let ids = self.put(None, messages, Syncing::ByCaller);
        (self.has_write_failed, self.has_unsynced_writes) = (ids.is_err(), true);
        Ok(ids?.unwrap_or_default())
    }

    fn retry_now(&self, consumer: &str) -> Result<u64> {
        let consumer = self.queue.consumer(consumer)?;
        let waiting = consumer.stats().retrying;
        consumer.retry_now()?;
        self.queue.sync().map(|()| waiting)
    }

    fn begin_redrive(
        &mut self,
        consumer: &str,
        mut ids: Option<Vec<[u8; 8]>>,
        limit: u64,
    ) -> Result<bool> {
        ids.iter_mut().for_each(|ids| ids.sort_unstable());
        let last = ids.as_ref().map(|ids| ids.last().map_or(0, |&last| u64::from_be_bytes(last)));
        let filter = move |message: &Delivery| {
            ids.as_ref().is_none_or(|ids| ids.binary_search(&message.id().to_be_bytes()).is_ok())
        };
        let source =
            Outgoing::new(&self.queue.consumer(consumer)?, Box::new(filter) as Filter, limit)?;
        self.redrive = Some(source.up_to(last.unwrap_or(u64::MAX)));
        Ok(self.queue.engine().log.has_secrets())
    }

    fn redrive(&mut self) -> io::Result<&mut Outgoing<Filter>> {
        self.redrive.as_mut().ok_or_else(|| garbage("no redrive has begun"))
    }
}

/// Under `Synced`, consumers see a message only after its fsync, which its client may never ask for.
impl Drop for Session {
    fn drop(&mut self) {
        let log = &self.queue.engine().log;
        if self.has_unsynced_writes
            && log.config.durability == Durability::Synced
            && log.directory.check_process().and_then(|()| log.check_open()).is_ok()
            && let Err(error) = log.sync()
        {
            logger::warn!("{}: {error}", log.directory);
        }
    }
}

fn take(source: &mut Outgoing<Filter>) -> Result<(Vec<u64>, Messages)> {
    let payloads = Messages::new(source.take()?, usize::MAX);
    let payloads = payloads.ok_or_else(|| Error::invalid("a message is too long to send"))?;
    Ok((source.batch.iter().map(Delivery::id).collect(), payloads))
}

pub(super) fn frame(answer: Result<impl Serialize>) -> io::Result<Vec<u8>> {
    protocol::encode(&answer.map_err(Fault::from))
}

/// For the fuzzer: serves `input` as what a client sends after its preamble. Returns what it gets.
#[cfg(feature = "sim")]
pub fn converse(queue: &Queue, input: &[u8]) -> Vec<u8> {
    let (mut input, mut output) = (io::Read::chain(&protocol::PREAMBLE[..], input), Vec::new());
    _ = Session::new(queue, || true).run(&mut input, &mut output);
    output
}
