//! The first step of recovery: the metadata, and each segment's length and header.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::files::metadata_file::Stored;
use crate::files::segment_file::Head;
use crate::format::metadata::Metadata;
use crate::format::names::FileName;
use crate::format::position::SegmentNumber;
use crate::format::progress::Progress;
use crate::format::segment::{Header, Summary};
use crate::storage::{Access, Directory};

pub(super) struct Files {
    pub uid: Option<u128>,
    /// If it is lost, it is blank. That puts every position before every file, so a rebuild is one
    /// long salvage.
    pub metadata: Metadata,
    pub is_rebuilt: bool,
    /// No later checkpoint can have been lost.
    pub is_certain: bool,
    slots_agree: bool,
    pub has_stored_horizon: bool,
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

        let in_header = headers(&heads).rev().find_map(|header| header.settings.clone());
        let (is_rebuilt, is_certain) =
            (stored.is_none(), stored.as_ref().is_some_and(|s| s.is_certain));
        let mut slots_agree = stored.as_ref().is_some_and(|stored| stored.slots_agree);
        let mut metadata = stored.map(|stored| stored.metadata).unwrap_or_default();
        let has_stored_horizon = metadata.settings.is_some();
        if is_rebuilt {
            let consumers = in_header.as_ref().map_or(1, |settings| settings.consumers.len());
            (metadata.consumers, metadata.settings) =
                (vec![Progress::default(); consumers], in_header);
        } else if metadata.settings.is_none() && in_header.is_some() {
            // A crash came between the first header of format 2 and its checkpoint.
            (metadata.settings, slots_agree) = (Some(<_>::default()), false);
        }
        Ok(Self {
            uid,
            metadata,
            is_rebuilt,
            is_certain,
            slots_agree,
            has_stored_horizon,
            heads,
            foreign,
            newest,
        })
    }

    /// Whether the settings would survive the loss of a slot, or of the whole metadata file.
    pub fn are_settings_stored(&self) -> bool {
        let in_header = self.heads.values().next_back().and_then(|head| head.header.as_ref());
        self.metadata.settings.is_none()
            || (self.slots_agree && in_header.is_some_and(|h| h.settings == self.metadata.settings))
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

/// Whether `metadata` can be that of these segments.
fn belongs(metadata: &Metadata, heads: &BTreeMap<SegmentNumber, Head>) -> bool {
    /// A number is skipped only by a crash, so real metadata is never this far ahead.
    const MAX_LEAD: u64 = 1 << 32;
    let newest = heads.keys().next_back().map_or(0, |segment| segment.get());
    let mut uids = headers(heads).map(|header| header.uid).peekable();
    metadata.write.segment.get() < newest + MAX_LEAD
        && (uids.peek().is_none() || uids.any(|uid| uid == metadata.uid))
}
