//! The options that format 2 stores, in the metadata and again in each segment's header.

use std::time::Duration;

use byteorder::{LE, ReadBytesExt};

use super::encryption::KeyId;
use super::position::whole_millis;
use super::{Rejected, read_name, require, write_name};

pub(crate) const DEFAULT_CONSUMER: &str = "default";
pub(crate) const MAX_CONSUMERS: usize = 32;
pub(crate) const MAX_CONSUMER_BYTES: usize = 64;

/// The default is what format 1 implies.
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

pub(crate) fn is_consumer_name(name: &str) -> bool {
    (1..=MAX_CONSUMER_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}
