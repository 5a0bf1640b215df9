//! What was put under a key never reaches the disk in the clear.

use super::Run;
use crate::sim::layout;
use crate::sim::model::MIN_PAYLOAD_BYTES;

impl Run {
    /// Searches every file of both queues, temporary and `.bad` ones too.
    pub(super) fn check_secrecy(&self) {
        let entries = &self.model.entries;
        if !entries.iter().any(|entry| entry.is_encrypted) {
            return;
        }
        let is_secret = |start: &[u8]| {
            let entry = entries.get(usize::from(start[0]) | usize::from(start[1]) << 8);
            entry.is_some_and(|entry| entry.is_encrypted && entry.payload.starts_with(start))
        };
        let files = self.disk.files();
        for (name, file) in files.iter().chain(&self.dead_letter_queue.disk.files()) {
            assert!(!file.windows(MIN_PAYLOAD_BYTES).any(is_secret), "{name} shows a secret");
        }
        // Compression would hide a payload from that search.
        for (name, file) in &files {
            let Some(segment) = layout::segment_named(name) else { continue };
            let plain =
                layout::frames(segment, file).into_iter().filter(|it| it.cipher_at.is_none());
            let mut serials = plain.flat_map(|it| it.ids).filter_map(|id| self.model.ids.get(&id));
            assert!(
                serials.all(|&it| !entries[it].is_encrypted),
                "{name} has a secret unencrypted"
            );
        }
    }
}
