//! What every part of an open queue is given.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::age::Now;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::files::quarantine::Quarantine;
use crate::format::encryption::{KeyId, Sealer};
use crate::quota::Quota;
use crate::storage::Directory;
use crate::sync::{Mutex, WaitList};
use crate::timers::Timers;

pub(crate) struct Context {
    pub directory: Directory,
    pub config: Config,
    pub uid: u128,
    pub timers: Timers,
    /// The puts that wait for room under the cap.
    pub putters: Arc<WaitList>,
    pub quota: Mutex<Quota>,
    pub quarantine: Mutex<Quarantine>,
    /// An uptime.
    pub opened_at: Duration,
}

impl Context {
    pub fn now(&self) -> Now {
        let (wall, uptime) = (self.directory.now(), self.directory.runtime().uptime());
        Now { wall, uptime, opened_at: self.opened_at }
    }

    /// What encrypts one frame with `key`. Each nonce comes straight from the system, because a fork
    /// or a cloned virtual machine would copy a supply of them.
    #[inline]
    pub fn sealer(&self, key: Option<KeyId>) -> Result<Option<Sealer<'_>>> {
        let Some(key) = key else { return Ok(None) };
        Ok(Some(Sealer { keys: &self.config.keys, key, nonce: self.directory.random()? }))
    }

    pub fn no_thread(&self, cause: io::Error) -> Error {
        Error::io("start a thread for", self.directory.path(), cause)
    }
}
