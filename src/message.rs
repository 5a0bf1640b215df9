//! A copy of a message, which does not have to be acked.

use std::fmt;
use std::ops::Deref;
use std::time::SystemTime;

use crate::format::position::{Id, Timestamp};

/// A copy of a message, which dereferences to its bytes. Holding it has no effect on the queue.
#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    pub(crate) id: Id,
    pub(crate) time: Timestamp,
    pub(crate) payload: Vec<u8>,
}

impl Message {
    /// Returns the id that the message's put returned. Ids increase in the order of the puts, but
    /// not always by one.
    pub fn id(&self) -> u64 {
        self.id.0
    }

    /// Returns when the message was put, by the wall clock, to the millisecond.
    pub fn enqueued_at(&self) -> SystemTime {
        self.time.into()
    }

    /// Returns the payload, without copying it.
    pub fn into_vec(self) -> Vec<u8> {
        self.payload
    }
}

impl Deref for Message {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.payload
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// Leaves the payload out, which may be large or private.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("id", &self.id()).field("len", &self.len()).finish()
    }
}
