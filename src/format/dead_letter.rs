//! A dead-letter record: a message's payload, together with where it came from and why it died.

use std::fmt::{self, Write};
use std::time::SystemTime;

use byteorder::{LE, ReadBytesExt};

use super::envelope::{self, Magic, Version};
use super::position::Timestamp;
use super::{Rejected, read_text, require, write_name};

const MAGIC: &Magic = b"diskqded";
const MAX_REASON_BYTES: usize = 1024;
/// It stands for the length of a reason that is absent.
const NO_REASON: u16 = u16::MAX;

/// A message that [`dead_letter_records`](crate::Consumer::dead_letter_records) has moved.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter<'a> {
    /// The name of the queue that it came from.
    pub queue: &'a str,
    /// The consumer for which it failed.
    pub consumer: &'a str,
    /// Its id in that queue.
    pub id: u64,
    /// When it was put into that queue.
    pub enqueued_at: SystemTime,
    /// How often it had failed.
    pub failures: u32,
    /// What [`with_reason`](crate::Delivery::with_reason) said of its last failure. It may hold any
    /// character, so print it with `{:?}`.
    pub reason: Option<&'a str>,
    /// The message itself.
    pub payload: &'a [u8],
}

impl DeadLetter<'_> {
    /// Reads a message of a dead-letter queue. Returns `None` unless it is a whole record with the
    /// right checksum, so no ordinary payload is taken for one.
    pub fn parse(bytes: &[u8]) -> Option<DeadLetter<'_>> {
        decode(bytes).ok()
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![0; envelope::PREFIX_BYTES];
        bytes.extend(self.id.to_le_bytes());
        bytes.extend(Timestamp::from(self.enqueued_at).millis().to_le_bytes());
        bytes.extend(self.failures.to_le_bytes());
        write_name(&mut bytes, self.queue);
        write_name(&mut bytes, self.consumer);
        bytes.extend(self.reason.map_or(NO_REASON, |reason| reason.len() as u16).to_le_bytes());
        bytes.extend(self.reason.unwrap_or_default().as_bytes());
        bytes.extend(self.payload);
        envelope::seal(MAGIC, &mut bytes);
        bytes
    }
}

fn decode(bytes: &[u8]) -> Result<DeadLetter<'_>, Rejected> {
    require(envelope::claimed_len(MAGIC, bytes)? == bytes.len())?;
    let (version, mut body) = envelope::unwrap(MAGIC, bytes)?;
    require(version >= Version::Three)?;
    let id = body.read_u64::<LE>()?;
    let enqueued_at = Timestamp::from_millis(body.read_u64::<LE>()?).into();
    let failures = body.read_u32::<LE>()?;
    let mut read_name = || body.read_u8().map(|len| read_text(&mut body, len.into()))?;
    let (queue, consumer) = (read_name()?, read_name()?);
    let reason = match body.read_u16::<LE>()? {
        NO_REASON => None,
        len => Some(read_text(&mut body, len.into())?),
    };
    Ok(DeadLetter { queue, consumer, id, enqueued_at, failures, reason, payload: body })
}

/// As much of `reason` as a record holds.
pub(crate) fn cut_reason(reason: &dyn fmt::Display) -> Box<str> {
    let mut text = String::new();
    // A `Display` that fails keeps what it has written.
    _ = write!(text, "{reason}");
    let end = (0..=MAX_REASON_BYTES).rfind(|&end| text.is_char_boundary(end));
    text[..end.unwrap_or(0)].into()
}

/// Leaves the payload out, which may be large or private.
impl fmt::Debug for DeadLetter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("DeadLetter");
        debug.field("queue", &self.queue).field("consumer", &self.consumer).field("id", &self.id);
        debug.field("enqueued_at", &self.enqueued_at).field("failures", &self.failures);
        debug.field("reason", &self.reason).field("len", &self.payload.len()).finish()
    }
}
