//! A redrive between two clients. This process carries the messages from one queue to the other.

use std::path::PathBuf;

use super::link::Link;
use super::protocol::{Messages, Request};
use super::{Client, Pipeline};
use crate::error::{Error, Result};
use crate::redrive::{self, Source, Target};
use crate::sys::Directory;

/// Which messages [`Client::redrive`] moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection<'a> {
    /// All of them.
    All,
    /// So many of the oldest.
    Oldest(u64),
    /// Those with these ids.
    Ids(&'a [u64]),
}

impl Client {
    /// Like [`Queue::redrive`](crate::Queue::redrive), for the backlog of `consumer`. It calls `on_moved`
    /// with the id that each moved message had here. If this process ends, the owner takes back the
    /// messages that were on their way.
    pub fn redrive(
        &self,
        consumer: &str,
        target: &Client,
        selection: Selection,
        on_moved: impl FnMut(u64),
    ) -> Result<()> {
        let (ids, limit) = match selection {
            Selection::All => (None, u64::MAX),
            Selection::Oldest(limit) => (None, limit),
            Selection::Ids(ids) => {
                (Some(ids.iter().map(|id| id.to_be_bytes()).collect()), u64::MAX)
            }
        };
        let (mut link, mut pipeline) = (self.link()?, target.pipeline()?);
        let has_secrets =
            link.call(Request::BeginRedrive { consumer: consumer.to_owned(), ids, limit })?;
        let (from, to) = (self.directory(), target.directory());
        let is_same = from.queue() == to.queue() && real_path(from)? == real_path(to)?;
        redrive::check_route(
            from,
            to,
            is_same,
            has_secrets && pipeline.link.welcome.key.is_none(),
        )?;

        let mut source = Remote { link, ids: Vec::new(), payloads: Messages::default(), on_moved };
        let result = redrive::run(&mut source, &mut pipeline);
        // A disconnect would do the same, but perhaps only after this call has returned.
        result.and(source.link.call(Request::EndRedrive))
    }
}

/// Two spellings of a path may lead to one directory.
fn real_path(directory: &Directory) -> Result<PathBuf> {
    let path = directory.path();
    path.canonicalize().map_err(|cause| Error::io("find the directory", path, cause))
}

struct Remote<F> {
    link: Link,
    ids: Vec<u64>,
    payloads: Messages,
    on_moved: F,
}

impl<F: FnMut(u64)> Source for Remote<F> {
    fn take(&mut self) -> Result<Vec<&[u8]>> {
        (self.ids, self.payloads) = self.link.call(Request::Take)?;
        Ok(self.payloads.iter().collect())
    }

    fn ack(&mut self, count: usize) -> Result<()> {
        self.ids.iter().take(count).for_each(|&id| (self.on_moved)(id));
        self.link.call(Request::Ack(count))
    }
}

impl Target for Pipeline {
    fn write(&mut self, payloads: &[&[u8]], written: &mut usize) -> Result<()> {
        payloads.iter().for_each(|payload| self.send([payload]));
        while self.receive()?.is_some() {
            *written += 1;
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.sync_written()
    }
}
