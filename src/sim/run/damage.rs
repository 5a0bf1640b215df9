//! The steps that damage files, and what each may cost.

use super::Run;
use crate::format::names::FileName;
use crate::format::{frame, segment};
use crate::sim::disk::QUEUE;
use crate::sim::fault::Crash;
use crate::sim::marks::Source;
use crate::sim::model::Entry;
use crate::sim::scenario::Damage;

impl Run {
    pub(super) fn damage(&mut self, damage: Damage) {
        let mut segments = Vec::from_iter(self.disk.files());
        segments.retain(|(name, _)| name.ends_with(".dat"));
        match damage {
            // P3: it costs the messages of that frame, and no others.
            Damage::Frame { message, bit } => {
                let entries = &mut self.model.entries;
                let Some(serial) = usize::from(message).checked_rem(entries.len()) else { return };
                let Entry { payload, batch, .. } = &entries[serial];
                let found = segments.iter().find_map(|(name, bytes)| {
                    Some((name, bytes.windows(payload.len()).position(|bytes| bytes == payload)?))
                });
                // A second flip could undo the first.
                let Some((name, start)) = found.filter(|_| self.damaged_puts.insert(batch.start))
                else {
                    return;
                };
                // Before a frame's first payload lies at least its header.
                let header_bytes = if serial == batch.start { frame::HEADER_BYTES } else { 0 };
                let bit = usize::from(bit) % (8 * (header_bytes + payload.len()));
                self.disk.corrupt(name, |bytes| flip(&mut bytes[start - header_bytes..], bit));
                let batch = batch.clone();
                entries[batch].iter_mut().for_each(Entry::doubt);
                self.sources.iter_mut().for_each(Source::damage);
            }
            // It costs no message.
            Damage::Header { segment, bit } => {
                segments.retain(|(_, bytes)| segment::Header::decode(bytes).is_ok());
                let Some(nth) = usize::from(segment).checked_rem(segments.len()) else { return };
                let bit = usize::from(bit) % (8 * segment::HEADER_BYTES as usize);
                self.disk.corrupt(&segments[nth].0, |bytes| flip(bytes, bit));
            }
            Damage::Metadata(filler) => {
                self.restart(Crash::Kill);
                let name = FileName::Metadata.render(QUEUE);
                match filler {
                    Some(byte) => self.disk.corrupt(&name, |bytes| bytes.fill(byte)),
                    None => self.disk.remove(&name),
                }
                self.lose_metadata();
            }
        }
        self.is_damaged = true;
    }

    pub(super) fn lose_metadata(&mut self) {
        self.is_damaged = true;
        self.model.forget_acks();
        self.sources.iter_mut().for_each(Source::doubt);
    }
}

fn flip(bytes: &mut [u8], bit: usize) {
    bytes[bit / 8] ^= 1 << (bit % 8);
}
