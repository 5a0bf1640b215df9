//! The first step of recovery: the metadata, and each segment's length and header.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::format::envelope::Version;
use crate::format::metadata::Metadata;
use crate::format::metadata_file::Stored;
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::format::records::Progress;
use crate::format::segment::{Header, Summary};
use crate::format::segment_file::Head;
use crate::format::settings::Settings;
use crate::sys::{Access, Directory};

pub(super) struct Files {
    pub uid: Option<u128>,
    /// If it is lost, it is blank. That puts every position before every file, so a rebuild is one
    /// long salvage.
    pub metadata: Metadata,
    pub is_rebuilt: bool,
    /// No later checkpoint can have been lost.
    pub is_certain: bool,
    slots_agree: bool,
    pub heads: BTreeMap<SegmentNumber, Head>,
    pub foreign: Vec<SegmentNumber>,
    /// The highest number in use, by a foreign file too.
    pub newest: Option<SegmentNumber>,
}

impl Files {
    pub fn stat(directory: &Directory, names: &[FileName], stored: Option<Stored>) -> Result<Self> {
        let mut heads = BTreeMap::new();
        // Newest first: beside a running owner, no file is then shorter than its successor says.
        for &name in names.iter().rev() {
            if let FileName::Segment(segment) = name
                && let Some(file) = directory.open_if_present(name, Access::Read)?
            {
                heads.insert(segment, Head::read(&file, segment)?);
            }
        }
        let newest = heads.keys().next_back().copied();
        let stored = stored.filter(|stored| belongs(&stored.metadata, &heads));
        let uid = match &stored {
            Some(stored) => Some(stored.metadata.uid),
            None => headers(&heads).next_back().map(|header| header.uid),
        };
        let mut foreign = Vec::new();
        heads.retain(|&segment, head| {
            let is_ours =
                head.header.as_ref().is_none_or(|h| Some(h.uid) == uid && h.segment == segment);
            foreign.extend((!is_ours).then_some(segment));
            is_ours
        });

        let is_rebuilt = stored.is_none();
        let is_certain = stored.as_ref().is_some_and(|stored| stored.is_certain);
        let slots_agree = stored.as_ref().is_some_and(|stored| stored.slots_agree);
        let metadata = stored.map_or_else(|| rebuild(&heads), |stored| stored.metadata);
        Ok(Self { uid, metadata, is_rebuilt, is_certain, slots_agree, heads, foreign, newest })
    }

    /// Whether the format and the settings would survive the loss of a slot, or of the whole
    /// metadata file. A queue without segments gets its first header with its first put.
    pub fn are_settings_stored(&self) -> bool {
        let is_current = |header: &Header| {
            header.version == Version::Three && header.settings == self.metadata.settings
        };
        let in_header = match self.heads.values().next_back() {
            Some(newest) => newest.header.as_ref().is_some_and(is_current),
            None => self.metadata.settings == Settings::default(),
        };
        let in_metadata = self.slots_agree && self.metadata.version == Version::Three;
        in_header && (in_metadata || (self.is_rebuilt && self.heads.is_empty()))
    }

    /// The latest format that any file has.
    pub fn version(&self) -> Version {
        headers(&self.heads).map(|header| header.version).fold(self.metadata.version, Version::max)
    }

    /// The summaries that the headers hold of earlier segments.
    pub fn described(&self) -> impl Iterator<Item = Summary> {
        headers(&self.heads).filter_map(|header| header.predecessor)
    }

    /// The segment of the earliest read position.
    pub fn first_read(&self) -> SegmentNumber {
        self.metadata
            .consumers
            .iter()
            .map(|progress| progress.read.segment)
            .min()
            .unwrap_or_default()
    }

    pub fn has_frames(&self, segment: SegmentNumber) -> bool {
        self.heads.get(&segment).is_some_and(Head::has_frames)
    }
}

fn headers(heads: &BTreeMap<SegmentNumber, Head>) -> impl DoubleEndedIterator<Item = &Header> {
    heads.values().filter_map(|head| head.header.as_ref())
}

/// Blank metadata, with the settings of the newest header in the latest format.
fn rebuild(heads: &BTreeMap<SegmentNumber, Head>) -> Metadata {
    let header = headers(heads).max_by_key(|header| header.version > Version::One);
    let settings = header.map(|header| header.settings.clone()).unwrap_or_default();
    let version = header.map(|header| header.version).unwrap_or_default();
    let consumers = vec![Progress::default(); settings.consumers.len()];
    Metadata { settings, version, consumers, ..Metadata::default() }
}

/// Whether `metadata` can be that of these segments.
fn belongs(metadata: &Metadata, heads: &BTreeMap<SegmentNumber, Head>) -> bool {
    /// A number is skipped only by a crash, so real metadata is never this far ahead.
    const MAX_LEAD: u64 = 1 << 32;
    let newest = heads.keys().next_back().map_or(0, |segment| segment.get());
    let mut uids = headers(heads).map(|header| header.uid).peekable();
    metadata.write.segment.get() < newest + MAX_LEAD
        && (uids.peek().is_none() || uids.any(|uid| uid == metadata.uid))
}
