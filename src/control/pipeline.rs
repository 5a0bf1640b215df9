//! Many puts on one connection, none of which waits for the one before.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use super::Client;
use super::link::Link;
use super::protocol::Request;
use crate::error::{Error, Result};

/// With more answers than a socket holds, both sides could wait to write.
const MAX_UNANSWERED: usize = 64;

/// Puts that keep their order and share one fsync, from [`Client::pipeline`].
///
/// Each put is answered once it is written, and is durable after the next [`sync`](Self::sync).
/// Nothing is stored after the first put that fails. A pipeline never connects again.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let client = diskq::control::Client::from(&diskq::Queue::open(&dir, "logs")?);
/// let mut pipeline = client.pipeline()?;
/// for line in ["one", "two", "three"] {
///     pipeline.send([line]);
/// }
/// pipeline.sync()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pipeline {
    pub(super) link: Link,
    unanswered: usize,
    /// The ids that have arrived, and that the caller has not asked for.
    written: VecDeque<Range<u64>>,
    /// Of the first put that has failed. It comes after all of `written`.
    error: Option<Error>,
}

impl Client {
    /// Begins a pipeline, which takes one connection for as long as it lives.
    pub fn pipeline(&self) -> Result<Pipeline> {
        Ok(Pipeline { link: self.link()?, unanswered: 0, written: VecDeque::new(), error: None })
    }
}

impl Pipeline {
    /// Sends the messages as one batch. Its result comes from [`receive`](Self::receive) or
    /// [`sync`](Self::sync).
    pub fn send(&mut self, messages: impl IntoIterator<Item: AsRef<[u8]>>) {
        self.await_answers(MAX_UNANSWERED - 1);
        if self.error.is_some() {
            return;
        }
        match self.link.messages(messages).and_then(|it| self.link.send(Request::Write(it))) {
            Ok(()) => self.unanswered += 1,
            Err(error) => {
                self.await_answers(0);
                self.error.get_or_insert(error);
            }
        }
    }

    /// Waits for the ids of the oldest batch that has not been received. Returns `None` if there is
    /// none. Once it has reached a batch that failed, it always returns that error.
    pub fn receive(&mut self) -> Result<Option<Range<u64>>> {
        if self.written.is_empty() {
            self.await_answers(self.unanswered.saturating_sub(1));
        }
        self.written.pop_front().map_or_else(|| self.check().map(|()| None), |ids| Ok(Some(ids)))
    }

    /// Makes every batch that is written durable, and forgets the ids that were not received. It then
    /// returns the error of the first batch that has failed, if any has.
    pub fn sync(&mut self) -> Result<()> {
        self.sync_written()?;
        self.written.clear();
        self.check()
    }

    pub(super) fn sync_written(&mut self) -> Result<()> {
        self.await_answers(0);
        self.link.call(Request::Sync)
    }

    fn check(&self) -> Result<()> {
        self.error.as_ref().map_or(Ok(()), |error| Err(error.duplicate()))
    }

    fn await_answers(&mut self, may_remain: usize) {
        while self.unanswered > may_remain {
            self.unanswered -= 1;
            match self.link.receive() {
                Ok(ids) => self.written.push_back(ids),
                Err(error) => _ = self.error.get_or_insert(error),
            }
        }
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("unanswered", &self.unanswered).finish_non_exhaustive()
    }
}
