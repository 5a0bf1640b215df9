//! diskq with `mapped_appends`, and the default options otherwise.

use anyhow::Result;
use diskq::{Options, Queue};

use crate::contestants::{Handle, Setup, read_back_diskq};
use crate::messages::Check;

#[derive(Clone)]
pub struct Mapped {
    setup: Setup,
    queue: Queue,
}

impl Mapped {
    pub fn open(setup: Setup) -> Result<Self> {
        let options = Options::new().durability(setup.durability).mapped_appends(true);
        Ok(Self { queue: options.open(&setup.dir, "bench")?, setup })
    }
}

impl Handle for Mapped {
    fn put(&mut self, message: &[u8]) -> Result<()> {
        self.queue.put(message)?;
        Ok(())
    }

    fn share(&self) -> Result<Box<dyn Handle>> {
        Ok(Box::new(self.clone()))
    }

    fn read_back(self: Box<Self>, check: &mut Check) -> Result<()> {
        if !self.queue.stats().mapped_appends {
            println!("\nThis file system has no mapped appends, so that row measures `write`.");
        }
        read_back_diskq(&self.queue, self.setup, check)
    }
}
