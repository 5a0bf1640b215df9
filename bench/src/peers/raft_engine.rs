//! raft-engine as a log: each message is a value in one Raft group, under a big-endian number.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use raft_engine::{Config, Engine, LogBatch, ReadableSize};

use crate::contestants::{Handle, Setup};
use crate::messages::Check;

const GROUP: u64 = 1;

/// The default configuration, except that it compresses nothing, since the messages are noise.
#[derive(Clone)]
pub struct RaftEngine {
    setup: Setup,
    engine: Arc<Engine>,
    next_key: Arc<AtomicU64>,
}

impl RaftEngine {
    pub fn open(setup: Setup) -> Result<Self> {
        let dir = setup.dir.to_string_lossy().into_owned();
        let config =
            Config { dir, batch_compression_threshold: ReadableSize(0), ..Config::default() };
        Ok(Self { setup, engine: Arc::new(Engine::open(config)?), next_key: Arc::default() })
    }
}

impl Handle for RaftEngine {
    fn put(&mut self, message: &[u8]) -> Result<()> {
        self.put_batch(message)
    }

    fn put_batch(&mut self, batch: &[u8]) -> Result<()> {
        let mut writes = LogBatch::default();
        for message in batch.chunks_exact(self.setup.size) {
            let key = self.next_key.fetch_add(1, Ordering::Relaxed).to_be_bytes();
            writes.put(GROUP, key.into(), message.into())?;
        }
        self.engine.write(&mut writes, self.setup.is_synced())?;
        Ok(())
    }

    fn share(&self) -> Result<Box<dyn Handle>> {
        Ok(Box::new(self.clone()))
    }

    fn read_back(self: Box<Self>, check: &mut Check) -> Result<()> {
        drop(self.engine);
        let mut checked = Ok(());
        Self::open(self.setup)?.engine.scan_raw_messages(
            GROUP,
            None,
            None,
            false,
            |_, message| {
                checked = check.message(message);
                checked.is_ok()
            },
        )?;
        checked
    }
}
