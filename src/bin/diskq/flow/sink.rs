//! Where the input's batches go: into a queue that this process has open, or through its owner's socket.

use std::collections::VecDeque;
use std::ops::Range;

use diskq::control::Pipeline;
use diskq::{Error, Queue};

use crate::reach::Reached;

pub enum Sink {
    Own { queue: Queue, results: VecDeque<diskq::Result<Range<u64>>> },
    Served(Pipeline),
}

impl Sink {
    pub fn new(reached: &Reached) -> diskq::Result<Self> {
        Ok(match &reached.own {
            Some(queue) => Self::Own { queue: queue.clone(), results: VecDeque::new() },
            None => Self::Served(reached.client.pipeline()?),
        })
    }

    /// How many batches may be on their way while the next is gathered.
    pub fn window(&self) -> usize {
        if matches!(self, Self::Served(_)) { 32 } else { 0 }
    }

    /// The ids of the oldest batch that is on its way, once it is written.
    pub fn receive(&mut self) -> diskq::Result<Option<Range<u64>>> {
        match self {
            Self::Own { results, .. } => results.pop_front().transpose(),
            Self::Served(pipeline) => pipeline.receive(),
        }
    }

    /// Makes what is written durable.
    pub fn sync(&mut self) -> diskq::Result<()> {
        match self {
            Self::Own { queue, .. } => match queue.sync() {
                // Closing syncs too, and a second call waits for the result of the first.
                Err(Error::Closed) => queue.close(),
                synced => synced,
            },
            Self::Served(pipeline) => pipeline.sync(),
        }
    }
}
