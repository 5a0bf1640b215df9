//! What every part of an open queue is given.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::age::Now;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::files::quarantine::Quarantine;
use crate::format::encryption::{KeyId, Nonce, Sealer};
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
    pub unused_nonces: Mutex<Vec<Nonce>>,
    /// An uptime.
    pub opened_at: Duration,
}

impl Context {
    pub fn now(&self) -> Now {
        let (wall, uptime) = (self.directory.now(), self.directory.runtime().uptime());
        Now { wall, uptime, opened_at: self.opened_at }
    }

    /// What encrypts one frame with `key`, under a new nonce.
    #[inline]
    pub fn sealer(&self, key: Option<KeyId>) -> Result<Option<Sealer<'_>>> {
        let sealer = |key| Ok(Sealer { keys: &self.config.keys, key, nonce: self.new_nonce()? });
        key.map(sealer).transpose()
    }

    /// Several are drawn at once, because a system call for each would slow a small put by a sixth.
    fn new_nonce(&self) -> Result<Nonce> {
        if let Some(nonce) = self.unused_nonces.lock().pop() {
            return Ok(nonce);
        }
        let random: [u8; 16 * size_of::<Nonce>()] = self.directory.random()?;
        let nonces = random.as_chunks().0;
        *self.unused_nonces.lock() = nonces[1..].to_vec();
        Ok(nonces[0])
    }

    pub fn no_thread(&self, cause: io::Error) -> Error {
        Error::io("start a thread for", self.directory.path(), cause)
    }
}
