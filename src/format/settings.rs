//! The options that a queue stores.

use std::time::Duration;

use byteorder::{LE, ReadBytesExt};

use super::encryption::KeyId;
use super::position::whole_millis;
use super::{Rejected, read_name, require, write_name};
use crate::config::WhenFull;

pub(crate) const DEFAULT_CONSUMER: &str = "default";
pub(crate) const MAX_CONSUMERS: usize = 32;
pub(crate) const MAX_CONSUMER_BYTES: usize = 64;

/// They are stored in the metadata, and again in each segment's header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    /// Sorted, and never empty.
    pub consumers: Vec<String>,
    /// In whole milliseconds.
    pub retain_acked: Duration,
    /// The key that new frames are encrypted with. In a header, that of the segment's frames.
    pub key: Option<KeyId>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { consumers: vec![DEFAULT_CONSUMER.into()], retain_acked: Duration::ZERO, key: None }
    }
}

impl Settings {
    pub fn encoded_len(&self) -> usize {
        17 + self.consumers.iter().map(|name| 1 + name.len()).sum::<usize>()
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.extend(whole_millis(self.retain_acked).to_le_bytes());
        out.extend(self.key.map_or(0, KeyId::get).to_le_bytes());
        out.push(self.consumers.len() as u8);
        self.consumers.iter().for_each(|name| write_name(out, name));
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, Rejected> {
        let retain_acked = Duration::from_millis(bytes.read_u64::<LE>()?);
        let key = KeyId::new(bytes.read_u64::<LE>()?);
        let consumers: Vec<_> =
            (0..bytes.read_u8()?).map(|_| read_name(bytes)).collect::<Result<_, _>>()?;
        require((1..=MAX_CONSUMERS).contains(&consumers.len()))?;
        require(consumers.iter().all(|name| is_consumer_name(name)))?;
        require(consumers.is_sorted_by(|earlier, later| earlier < later))?;
        Ok(Self { consumers, retain_acked, key })
    }
}

/// The limits that the last owner set. The metadata records them for the tool, and the library's
/// options always override them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The [cap](crate::Options::max_disk_bytes), if there is one.
    pub max_disk_bytes: Option<u64>,
    /// The space to leave free on the file system, or zero.
    pub min_free_bytes: u64,
    /// What a put does at either limit.
    pub when_full: WhenFull,
    /// The size at which a [new segment](crate::Options::segment_bytes) is started.
    pub segment_bytes: u64,
    /// The [longest message](crate::Options::max_message_bytes) that a put accepts.
    pub max_message_bytes: u64,
    /// Whether [compaction](crate::Options::compaction) is on, which keeps a part of the cap free.
    pub compaction: bool,
    /// Whether full segments are compressed, so that more fits under the cap.
    pub compression: bool,
}

impl Limits {
    pub(super) const BYTES: usize = 41;
    // These share a byte with the policy.
    const NO_COMPACTION: u8 = 1 << 6;
    const COMPRESSION: u8 = 1 << 7;

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let (policy, timeout) = match self.when_full {
            WhenFull::Block => (0, Duration::ZERO),
            WhenFull::BlockFor(timeout) => (1, timeout),
            WhenFull::Reject => (2, Duration::ZERO),
            WhenFull::DropOldest => (3, Duration::ZERO),
        };
        let numbers = [
            self.max_disk_bytes.unwrap_or(0),
            self.min_free_bytes,
            self.segment_bytes,
            self.max_message_bytes,
            whole_millis(timeout),
        ];
        out.extend(numbers.map(u64::to_le_bytes).as_flattened());
        let compaction = if self.compaction { 0 } else { Self::NO_COMPACTION };
        out.push(policy | compaction | if self.compression { Self::COMPRESSION } else { 0 });
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, Rejected> {
        let mut numbers = [0; 5];
        bytes.read_u64_into::<LE>(&mut numbers)?;
        let [cap, min_free_bytes, segment_bytes, max_message_bytes, timeout] = numbers;
        let byte = bytes.read_u8()?;
        let when_full = match byte & !(Self::NO_COMPACTION | Self::COMPRESSION) {
            0 => WhenFull::Block,
            1 => WhenFull::BlockFor(Duration::from_millis(timeout)),
            2 => WhenFull::Reject,
            3 => WhenFull::DropOldest,
            _ => return Err(Rejected::Unsound),
        };
        Ok(Self {
            max_disk_bytes: (cap > 0).then_some(cap),
            min_free_bytes,
            when_full,
            segment_bytes,
            max_message_bytes,
            compaction: byte & Self::NO_COMPACTION == 0,
            compression: byte & Self::COMPRESSION != 0,
        })
    }
}

pub(crate) fn is_consumer_name(name: &str) -> bool {
    (1..=MAX_CONSUMER_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}
