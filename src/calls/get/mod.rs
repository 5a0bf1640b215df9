//! The one get path. Single gets, batches, `peek` and channels all wait for the next message in the
//! same way, and differ only in what they do with it.
//!
//! | File | Job |
//! |---|---|
//! | `getter` | The loop that locks the consumer, takes a step, and reads or waits in between. |
//! | `gather` | The step of a get: it takes messages until the batch is complete. |
//! | `offer` | The step of a channel without a buffer: it holds the next message for a receiver. |

mod gather;
mod getter;
mod offer;

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use self::getter::{Found, Getter, Locked, Purpose, Step};
pub(crate) use self::offer::offer;
use super::Parts;
use crate::consumer::{ConsumerCore, Taken};
use crate::error::Result;
use crate::message::Message;
use crate::sync::Caller;

/// Streams and channels wait this long after an error, which the next get would probably meet too.
pub(crate) const ERROR_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub messages: usize,
    pub bytes: usize,
    /// For more messages, from the first.
    pub linger: Duration,
    /// For the first message.
    pub timeout: Duration,
}

impl Limits {
    pub const fn one(timeout: Duration) -> Self {
        Self { messages: 1, bytes: usize::MAX, linger: Duration::ZERO, timeout }
    }
}

/// Messages that have been handed out, and the consumer's epoch at the time.
#[derive(Default)]
pub(crate) struct Handed {
    pub messages: SmallVec<[Taken; 1]>,
    pub epoch: u64,
}

/// Hands out messages into `handed`, which must be empty, until one of `limits` is reached.
/// Returning them instead would copy them once for each layer of futures.
#[inline]
pub(crate) fn get<'a>(
    parts: &'a Arc<Parts>,
    consumer: &'a Arc<ConsumerCore>,
    limits: Limits,
    caller: Caller,
    handed: &'a mut Handed,
) -> impl Future<Output = Result<()>> {
    super::background::tick_if_overdue(parts);
    gather::gather(parts, consumer, limits, Purpose::Take, caller, handed)
}

pub(crate) async fn peek(
    parts: &Arc<Parts>,
    consumer: &Arc<ConsumerCore>,
) -> Result<Option<Message>> {
    let step = |locked: &mut Locked| {
        Ok(match locked.next(Purpose::Peek)? {
            Found::Message(next, _) => Step::Done(locked.state.backlog.copy(next)),
            Found::After(action) => Step::Do(action),
            Found::Nothing => Step::Done(None),
        })
    };
    Getter::new(parts, consumer, Caller::Thread).run(step).await
}
