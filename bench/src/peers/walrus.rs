//! walrus-rust, with one topic.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use walrus_rust::{FsyncSchedule, ReadConsistency};

use crate::contestants::{Handle, Setup};
use crate::messages::Check;

const TOPIC: &str = "bench";

/// It syncs once a second, as diskq does. It saves its read position after every 1,000 messages,
/// as the example for throughput in its docs does; its default is after every message.
#[derive(Clone)]
pub struct Walrus {
    setup: Setup,
    log: Arc<walrus_rust::Walrus>,
}

impl Walrus {
    pub fn open(setup: Setup) -> Result<Self> {
        let is_set = std::env::var_os("WALRUS_DATA_DIR").is_some_and(|dir| dir == setup.dir);
        ensure!(is_set, "WALRUS_DATA_DIR must name {}", setup.dir.display());
        let schedule = match setup.is_synced() {
            true => FsyncSchedule::SyncEach,
            false => FsyncSchedule::Milliseconds(1000),
        };
        let reads = ReadConsistency::AtLeastOnce { persist_every: 1000 };
        let log = walrus_rust::Walrus::with_consistency_and_schedule(reads, schedule)?;
        Ok(Self { setup, log: Arc::new(log) })
    }
}

impl Handle for Walrus {
    fn put(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.log.append_for_topic(TOPIC, message)?)
    }

    fn put_batch(&mut self, batch: &[u8]) -> Result<()> {
        let messages: Vec<_> = batch.chunks_exact(self.setup.size).collect();
        Ok(self.log.batch_append_for_topic(TOPIC, &messages)?)
    }

    /// A read consumes the message, so there is no separate ack.
    fn get(&mut self, check: &mut Check) -> Result<()> {
        check.message(&self.log.read_next(TOPIC, true)?.context("the queue is empty")?.data)
    }

    fn share(&self) -> Result<Box<dyn Handle>> {
        Ok(Box::new(self.clone()))
    }

    fn read_back(self: Box<Self>, check: &mut Check) -> Result<()> {
        drop(self.log);
        let log = Self::open(self.setup)?.log;
        while let Some(entry) = log.read_next(TOPIC, true)? {
            check.message(&entry.data)?;
        }
        Ok(())
    }
}
