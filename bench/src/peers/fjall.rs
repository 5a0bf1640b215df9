//! fjall as a queue: the keys are big-endian numbers, and an ack removes its key.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use fjall::{Database, Guard, Keyspace, KeyspaceCreateOptions, PersistMode};

use crate::contestants::{Handle, Setup};
use crate::messages::Check;

/// The default configuration.
#[derive(Clone)]
pub struct Fjall {
    setup: Setup,
    database: Database,
    messages: Keyspace,
    next_put: Arc<AtomicU64>,
    /// A get looks this key up. A search for the first key would scan all earlier tombstones.
    next_get: u64,
}

impl Fjall {
    pub fn open(setup: Setup) -> Result<Self> {
        let database = Database::builder(&setup.dir).open()?;
        let messages = database.keyspace("messages", KeyspaceCreateOptions::default)?;
        let number = |entry: Guard| anyhow::Ok(u64::from_be_bytes((*entry.key()?).try_into()?));
        let next_get = messages.first_key_value().map(number).transpose()?.unwrap_or(0);
        let next_put = messages.last_key_value().map(number).transpose()?.map_or(0, |key| key + 1);
        Ok(Self { setup, database, messages, next_put: Arc::new(next_put.into()), next_get })
    }

    fn next_key(&self) -> [u8; 8] {
        self.next_put.fetch_add(1, Ordering::Relaxed).to_be_bytes()
    }

    fn persist(&self) -> Result<()> {
        if self.setup.is_synced() {
            self.database.persist(PersistMode::SyncData)?;
        }
        Ok(())
    }
}

impl Handle for Fjall {
    fn put(&mut self, message: &[u8]) -> Result<()> {
        self.messages.insert(self.next_key(), message)?;
        self.persist()
    }

    fn put_batch(&mut self, batch: &[u8]) -> Result<()> {
        let mut writes = self.database.batch();
        for message in batch.chunks_exact(self.setup.size) {
            writes.insert(&self.messages, self.next_key(), message);
        }
        writes.commit()?;
        self.persist()
    }

    fn get(&mut self, check: &mut Check) -> Result<()> {
        let key = self.next_get.to_be_bytes();
        check.message(&self.messages.get(key)?.context("the queue is empty")?)?;
        self.next_get += 1;
        Ok(self.messages.remove(key)?)
    }

    fn share(&self) -> Result<Box<dyn Handle>> {
        Ok(Box::new(self.clone()))
    }

    fn read_back(self: Box<Self>, check: &mut Check) -> Result<()> {
        drop((self.messages, self.database));
        Self::open(self.setup)?.messages.iter().try_for_each(|entry| check.message(&entry.value()?))
    }
}
