//! The public handles. They check their arguments, and pass each call on to [`calls`](crate::calls).

mod batch;
mod channel;
mod consumer;
mod delivery;
#[cfg(feature = "async")]
mod future;
mod options;
mod queue;

use std::sync::Arc;

pub use self::batch::{Batch, BatchLimits};
use self::channel::Channels;
pub use self::consumer::Consumer;
pub use self::delivery::Delivery;
#[cfg(feature = "async")]
pub use self::future::Deliveries;
pub use self::options::Options;
pub use self::queue::Queue;
use crate::calls::{Parts, close};

/// Keeps a queue open. Each `Queue` and `Consumer` holds it. Deliveries, channels and background
/// jobs do not.
struct Handle {
    parts: Arc<Parts>,
    channels: Channels,
}

impl Drop for Handle {
    fn drop(&mut self) {
        // After a fork, the files and the lock still belong to the parent.
        if self.parts.context.directory.runtime().is_forked() {
            return;
        }
        if let Err(error) = close::close(&self.parts) {
            log::error!("{}: closing it failed: {error}", self.parts.context.directory);
        }
    }
}
