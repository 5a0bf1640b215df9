//! diskq through `read_chan_buffered`, with the default options.

use anyhow::Result;
use diskq::{BufferedChannel, Options, Queue};

use crate::contestants::{Handle, Setup, read_back_diskq};
use crate::messages::Check;

const CAPACITY: usize = 1024;

#[derive(Clone)]
pub struct Buffered {
    setup: Setup,
    queue: Queue,
    /// It opens at the first get, so that nothing is in flight while the backlog is put.
    channel: Option<BufferedChannel>,
}

impl Buffered {
    pub fn open(setup: Setup) -> Result<Self> {
        let queue = Options::new().durability(setup.durability).open(&setup.dir, "bench")?;
        Ok(Self { setup, queue, channel: None })
    }
}

impl Handle for Buffered {
    fn put(&mut self, message: &[u8]) -> Result<()> {
        self.queue.put(message)?;
        Ok(())
    }

    fn get(&mut self, check: &mut Check) -> Result<()> {
        let channel = match &mut self.channel {
            Some(channel) => channel,
            none => none.insert(self.queue.consumer("default")?.read_chan_buffered(CAPACITY)),
        };
        let message = channel.recv()??;
        check.message(&message)?;
        Ok(message.ack()?)
    }

    fn share(&self) -> Result<Box<dyn Handle>> {
        Ok(Box::new(self.clone()))
    }

    fn read_back(self: Box<Self>, check: &mut Check) -> Result<()> {
        read_back_diskq(&self.queue, self.setup, check)
    }
}
