//! The last mark of each source, as written and as synced.

use std::collections::BTreeMap;

use crate::format::frame::SourceMark;

/// The room for marks that even the smallest metadata file has.
const INITIAL_ROOM_BYTES: usize = 1024;

#[derive(Clone, Copy)]
struct Progress {
    written: u64,
    /// What the sync that is under way will cover.
    syncing: Option<u64>,
    synced: Option<u64>,
}

pub(crate) struct Marks {
    sources: BTreeMap<String, Progress>,
    encoded_bytes: usize,
    /// How much of a metadata slot is set aside for marks. It grows before a new source is
    /// accepted, so that the marks still fit once the disk is full.
    room_bytes: usize,
}

impl Marks {
    pub fn new(stored: &BTreeMap<String, u64>) -> Self {
        let progress = |mark| Progress { written: mark, syncing: Some(mark), synced: Some(mark) };
        let encoded_bytes: usize =
            stored.keys().map(|source| SourceMark::encoded_len(source)).sum();
        Self {
            sources: stored
                .iter()
                .map(|(source, &mark)| (source.clone(), progress(mark)))
                .collect(),
            encoded_bytes,
            room_bytes: encoded_bytes.max(INITIAL_ROOM_BYTES),
        }
    }

    pub fn len(&self) -> usize {
        self.sources.len()
    }

    pub fn written(&self, source: &str) -> Option<u64> {
        Some(self.sources.get(source)?.written)
    }

    pub fn synced(&self, source: &str) -> Option<u64> {
        self.sources.get(source)?.synced
    }

    pub fn all_synced(&self) -> Vec<SourceMark> {
        let mark = |(source, progress): (&String, &Progress)| {
            Some(SourceMark { source: source.clone(), mark: progress.synced? })
        };
        self.sources.iter().filter_map(mark).collect()
    }

    pub fn room_bytes(&self) -> usize {
        self.room_bytes
    }

    pub fn has_room_for(&self, source: &str) -> bool {
        self.sources.contains_key(source)
            || self.encoded_bytes + SourceMark::encoded_len(source) <= self.room_bytes
    }

    pub fn add_room(&mut self, bytes: usize) {
        self.room_bytes += bytes;
    }

    pub fn advance(&mut self, SourceMark { source, mark }: &SourceMark) {
        if let Some(progress) = self.sources.get_mut(source) {
            progress.written = *mark;
        } else {
            self.encoded_bytes += SourceMark::encoded_len(source);
            self.sources
                .insert(source.clone(), Progress { written: *mark, syncing: None, synced: None });
        }
    }

    pub fn forget(&mut self, source: &str) {
        if self.sources.remove(source).is_some() {
            self.encoded_bytes -= SourceMark::encoded_len(source);
        }
    }

    pub fn begin_sync(&mut self) {
        self.sources.values_mut().for_each(|progress| progress.syncing = Some(progress.written));
    }

    pub fn end_sync(&mut self) {
        self.sources.values_mut().for_each(|progress| progress.synced = progress.syncing);
    }
}
