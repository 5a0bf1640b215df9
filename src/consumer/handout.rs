//! A message on its way to a getter, and back.

use std::time::Duration;

use crate::format::position::Timestamp;
use crate::format::progress::Pending;
use crate::message::Message;

/// What a get would find now.
pub(crate) enum Next {
    Ready(Candidate),
    OnDisk,
    /// Unread messages can flow once the metadata has room for so many parked ones.
    NeedsRoom(usize),
    Nothing,
}

/// The next message, while it is cached.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub message: Pending,
    pub len: usize,
    pub(super) is_unread: bool,
}

/// A message that is in flight.
pub(crate) struct Taken {
    pub message: Message,
    /// Where the payload lies in its file, if it is stored as it is.
    pub offset: Option<u64>,
    pub attempts: u32,
}

/// Why a message in flight comes back.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Return {
    /// Nobody has tried it, so this is no failure.
    Untried,
    /// The sink is down, which is no failure of the message. The consumer pauses for so long.
    BackOff(Duration),
    RetryAfter(Duration),
    RetryAt(Timestamp),
    Reject,
}
