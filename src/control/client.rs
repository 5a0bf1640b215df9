//! The calls that another process can make on a queue.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::link::Link;
use super::protocol::{Request, Welcome};
use crate::config::Durability;
use crate::consumer::{Seek, Sought};
use crate::error::Result;
use crate::queue::Queue;
use crate::sys::{Directory, Os};

/// After a burst of calls, a client must not keep all of the server's connections to itself.
const MAX_IDLE: usize = 32;

/// Makes calls on a queue that another process [serves](super::serve).
///
/// A put has the limits, the key and the durability of the queue's owner, and fails as it would there.
/// If the connection breaks before the answer, the error is
/// [`Disconnected`](crate::Error::Disconnected), and the outcome is unknown. Repeating a
/// [`put_from`](Self::put_from) is always safe.
///
/// The next call connects again, so a client outlasts a restart of the owner. Until the owner is back,
/// calls fail with [`Io`](crate::Error::Io). Threads can share a client. Each call in progress takes
/// one connection, and concurrent puts share fsyncs.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    directory: Directory,
    /// The queue, if this process has it open.
    own: Option<Queue>,
    /// As of the first connection.
    welcome: Welcome,
    /// Each with the process that made it, since a forked child must not read its parent's answers.
    idle: Mutex<Vec<(u32, Link)>>,
}

impl Client {
    /// Connects to the queue `name` in `dir`. If no process serves it, the error is
    /// [`Io`](crate::Error::Io) with the kind `NotFound` or `ConnectionRefused`.
    pub fn connect(dir: impl AsRef<Path>, name: &str) -> Result<Self> {
        let directory = Directory::new(Arc::new(Os), dir.as_ref(), name)?;
        let link = Link::connect(&directory)?;
        Ok(Self::new(directory, None, link))
    }

    fn new(directory: Directory, own: Option<Queue>, link: Link) -> Self {
        let (welcome, idle) = (link.welcome.clone(), Mutex::new(vec![(std::process::id(), link)]));
        Self(Arc::new(Shared { directory, own, welcome, idle }))
    }

    pub(super) fn directory(&self) -> &Directory {
        &self.0.directory
    }

    /// Returns a connection for the caller alone.
    pub(super) fn link(&self) -> Result<Link> {
        let idle = std::iter::from_fn(|| self.0.idle.lock().pop())
            .find(|(process, link)| *process == std::process::id() && link.is_alive());
        match (idle, &self.0.own) {
            (Some((_, link)), _) => Ok(link),
            (None, Some(queue)) => Ok(Link::local(queue)),
            (None, None) => Link::connect(&self.0.directory),
        }
    }

    fn with_link<T>(&self, call: impl FnOnce(&mut Link) -> Result<T>) -> Result<T> {
        let mut link = self.link()?;
        let result = call(&mut link);
        let mut idle = self.0.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push((std::process::id(), link));
        }
        result
    }

    fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.with_link(|link| link.call(request))
    }

    fn append(
        &self,
        source: Option<(String, u64)>,
        messages: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Option<Range<u64>>> {
        self.with_link(|link| {
            link.call(Request::Put { source, messages: link.messages(messages)? })
        })
    }

    /// See [`Queue::put`].
    pub fn put(&self, message: impl AsRef<[u8]>) -> Result<u64> {
        Ok(self.put_batch([message])?.start)
    }

    /// See [`Queue::put_batch`]. The batch must fit in one [request](super).
    pub fn put_batch(&self, messages: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Range<u64>> {
        Ok(self.append(None, messages)?.unwrap_or_default())
    }

    /// See [`Queue::put_from`].
    pub fn put_from(
        &self,
        source: &str,
        mark: u64,
        messages: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Option<Range<u64>>> {
        self.append(Some((source.to_owned(), mark)), messages)
    }

    /// See [`Queue::source_mark`].
    pub fn source_mark(&self, source: &str) -> Result<Option<u64>> {
        self.call(Request::SourceMark(source.to_owned()))
    }

    /// See [`Queue::sync`].
    pub fn sync(&self) -> Result<()> {
        self.call(Request::Sync)
    }

    /// Returns each consumer's name and [depth](crate::Consumer::depth).
    pub fn depths(&self) -> Result<Vec<(String, u64)>> {
        self.call(Request::Depths)
    }

    /// See [`Queue::clear`].
    pub fn clear(&self) -> Result<u64> {
        self.call(Request::Clear)
    }

    /// See [`Consumer::seek`](crate::Consumer::seek).
    pub fn seek(&self, consumer: &str, to: Seek) -> Result<Sought> {
        self.move_to(consumer, to, false)
    }

    /// See [`Consumer::reset_to`](crate::Consumer::reset_to).
    pub fn reset_to(&self, consumer: &str, to: Seek) -> Result<Sought> {
        self.move_to(consumer, to, true)
    }

    fn move_to(&self, consumer: &str, to: Seek, discard: bool) -> Result<Sought> {
        let request = Request::Seek { consumer: consumer.to_owned(), to: to.into(), discard };
        let (depth, has_gap, rewound, skipped) = self.call(request)?;
        Ok(Sought { depth, has_gap, rewound, skipped })
    }

    /// See [`Consumer::remove`](crate::Consumer::remove).
    pub fn remove(&self, consumer: &str, id: u64) -> Result<bool> {
        self.call(Request::Remove { consumer: consumer.to_owned(), id })
    }

    /// See [`Queue::remove_consumer`].
    pub fn remove_consumer(&self, name: &str) -> Result<()> {
        self.call(Request::RemoveConsumer(name.to_owned()))
    }

    /// Calls [`Consumer::retry_now`](crate::Consumer::retry_now) and syncs. Returns how many messages
    /// were waiting.
    pub fn retry_now(&self, consumer: &str) -> Result<u64> {
        self.call(Request::RetryNow(consumer.to_owned()))
    }

    /// Returns the durability that the owner had when this client connected.
    pub fn durability(&self) -> Durability {
        if self.0.welcome.is_synced { Durability::Synced } else { Durability::Flushed }
    }

    /// Returns whether the owner encrypted new messages with `key` when this client connected. The key
    /// is not sent.
    #[cfg(feature = "encryption")]
    pub fn encrypts_with(&self, key: [u8; 32]) -> bool {
        let fingerprint = crate::format::encryption::Keys::default().add(key).to_string();
        self.0.welcome.key == Some(fingerprint)
    }
}

/// A client of a queue that this process has open, so that one piece of code can work with both kinds.
/// It needs no socket, and keeps the queue open.
impl From<&Queue> for Client {
    fn from(queue: &Queue) -> Self {
        Self::new(queue.engine().log.directory.clone(), Some(queue.clone()), Link::local(queue))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Client");
        debug.field("dir", &self.directory().path()).field("name", &self.directory().queue());
        debug.finish_non_exhaustive()
    }
}
