//! Batches, channels and futures. They are all built on one get and one put.

mod batch;
mod channel;
#[cfg(feature = "async")]
mod future;

use std::time::Duration;

pub use self::batch::{Batch, BatchLimits};
pub use self::channel::{BufferedChannel, BufferedIter};
pub(crate) use self::channel::{Channels, with_error as channel_with_error};
#[cfg(feature = "async")]
pub use self::future::Deliveries;

/// Streams and channels wait this long after an error, which the next get would probably meet too.
const ERROR_PAUSE: Duration = Duration::from_millis(100);
