//! The last mark of each source, as written and as synced.

use std::collections::BTreeMap;

use crate::format::frame::SourceMark;

#[derive(Clone, Copy)]
struct Mark {
    written: u64,
    /// What the fsync in progress will cover.
    syncing: Option<u64>,
    synced: Option<u64>,
}

pub(crate) struct Marks {
    sources: BTreeMap<String, Mark>,
    encoded_bytes: usize,
}

impl Marks {
    pub fn new(stored: &BTreeMap<String, u64>) -> Self {
        let synced = |mark| Mark { written: mark, syncing: Some(mark), synced: Some(mark) };
        Self {
            sources: stored.iter().map(|(source, &mark)| (source.clone(), synced(mark))).collect(),
            encoded_bytes: stored.keys().map(|source| SourceMark::encoded_len(source)).sum(),
        }
    }

    pub fn len(&self) -> usize {
        self.sources.len()
    }

    /// What they take in the metadata.
    pub fn encoded_bytes(&self) -> usize {
        self.encoded_bytes
    }

    pub fn written(&self, source: &str) -> Option<u64> {
        Some(self.sources.get(source)?.written)
    }

    pub(super) fn synced(&self, source: &str) -> Option<u64> {
        self.sources.get(source)?.synced
    }

    pub(super) fn all_synced(&self) -> Vec<SourceMark> {
        let synced = |(source, mark): (&String, &Mark)| {
            Some(SourceMark { source: source.clone(), mark: mark.synced? })
        };
        self.sources.iter().filter_map(synced).collect()
    }

    pub(super) fn advance(&mut self, SourceMark { source, mark }: &SourceMark) {
        if let Some(known) = self.sources.get_mut(source) {
            debug_assert!(known.written < *mark, "a source's marks rise");
            known.written = *mark;
        } else {
            self.encoded_bytes += SourceMark::encoded_len(source);
            self.sources
                .insert(source.clone(), Mark { written: *mark, syncing: None, synced: None });
        }
    }

    pub(super) fn forget(&mut self, source: &str) {
        if self.sources.remove(source).is_some() {
            self.encoded_bytes -= SourceMark::encoded_len(source);
        }
    }

    pub(super) fn begin_sync(&mut self) {
        self.sources.values_mut().for_each(|mark| mark.syncing = Some(mark.written));
    }

    pub(super) fn end_sync(&mut self) {
        self.sources.values_mut().for_each(|mark| mark.synced = mark.syncing);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_fsync_covers_only_the_marks_from_before_it_began() {
        let mark = |source: &str, mark| SourceMark { source: source.into(), mark };
        let mut marks = Marks::new(&[("old".into(), 1)].into());
        marks.advance(&mark("old", 2));
        marks.begin_sync();
        [mark("old", 3), mark("new", 1)].iter().for_each(|late| marks.advance(late));
        marks.end_sync();
        assert_eq!((marks.all_synced(), marks.written("old")), (vec![mark("old", 2)], Some(3)));
    }

    #[test]
    fn a_forgotten_source_gives_back_its_bytes() {
        let mut marks = Marks::new(&[("kept".into(), 1), ("forgotten".into(), 1)].into());
        ["forgotten", "unknown"].iter().for_each(|source| marks.forget(source));
        assert_eq!(marks.encoded_bytes(), SourceMark::encoded_len("kept"));
    }
}
