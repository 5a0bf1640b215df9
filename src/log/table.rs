//! The segment table: which segments there are, and how much of each may be read.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::Cap;
use crate::format::metadata::Horizon;
use crate::format::position::{Id, SegmentNumber, Timestamp};
use crate::format::segment::Summary;
use crate::format::segment_file::Segment;
use crate::sys::{Due, File, WaitList};

pub(crate) struct SegmentTable {
    /// Under `Synced`, the active segment's summary leaves out the frames that await their fsync.
    segments: BTreeMap<SegmentNumber, Segment>,
    pub cap: Cap,
    /// Messages made readable since open.
    published: u64,
    /// Messages below this id were cleared, dropped or expired.
    floor: Id,
    horizon: Horizon,
    /// Set once no more messages will be published. Gets then wait only for the retries that are
    /// due up to this time.
    last_due: Option<Due>,
    /// It rises before and after a compaction replaces a file, so it is odd in between. A read
    /// counts only if this was even and has not changed.
    pub swaps: u64,
    subscribers: Subscribers,
    /// The active segment's file, so that reading it needs no open and no append lock.
    active: Option<(SegmentNumber, Weak<File>)>,
}

impl SegmentTable {
    pub fn new(segments: impl IntoIterator<Item = Segment>, cap: Cap) -> Self {
        let mut table = Self {
            segments: BTreeMap::new(),
            cap,
            published: 0,
            floor: Id(0),
            horizon: Horizon::default(),
            last_due: None,
            swaps: 0,
            subscribers: Subscribers::default(),
            active: None,
        };
        for segment in segments {
            table.insert(segment);
        }
        table
    }

    pub fn get(&self, number: SegmentNumber) -> Option<&Segment> {
        self.segments.get(&number)
    }

    pub fn range(
        &self,
        numbers: impl RangeBounds<SegmentNumber>,
    ) -> impl DoubleEndedIterator<Item = &Segment> {
        self.segments.range(numbers).map(|(_, segment)| segment)
    }

    pub fn newest(&self) -> Option<&Segment> {
        self.segments.values().next_back()
    }

    /// Whether a segment is only cut to its header, instead of being removed. The newest keeps its number
    /// from being used again, and the last sound header keeps the settings if the metadata is lost.
    pub fn keeps_header(&self, segment: &Segment) -> bool {
        let is_unfinished = |later: &Segment| !later.has_header && !later.has_frames();
        self.range(segment.number().next()..)
            .all(|later| segment.has_header && is_unfinished(later))
    }

    pub fn published(&self) -> u64 {
        self.published
    }

    pub fn floor(&self) -> Id {
        self.floor
    }

    pub fn last_due(&self) -> Option<Due> {
        self.last_due
    }

    /// The segments that may hold a message at or above the floor, oldest first.
    pub fn above_floor(&self) -> impl Iterator<Item = &Segment> {
        self.range(self.floor.segment()..).filter(|segment| !self.is_below_floor(segment))
    }

    pub fn is_below_floor(&self, segment: &Segment) -> bool {
        let Summary { segment: number, end, messages, .. } = segment.summary;
        match segment.is_counted {
            true => messages == 0 || number.id(end.index) <= self.floor,
            false => number < self.floor.segment(),
        }
    }

    /// The segments before `number` that have messages, newest first.
    pub fn predecessors(&self, number: SegmentNumber) -> impl Iterator<Item = &Segment> {
        let earlier = self.range(self.floor.segment().min(number)..number);
        earlier.rev().filter(|segment| segment.summary.messages > 0)
    }

    /// Asks to be told of the next messages.
    pub fn subscribe(&mut self, subscription: &Arc<Subscription>) {
        if subscription.first_time.swap(WAITING, Relaxed) != WAITING {
            self.subscribers.0.push(subscription.clone());
        }
    }

    pub fn horizon(&self) -> Horizon {
        self.horizon
    }

    /// Call it before the checkpoint that allows a removal.
    pub fn raise_horizon(&mut self, horizon: Horizon) {
        self.horizon = self.horizon.max(horizon);
    }

    pub fn raise_floor(&mut self, floor: Id) {
        self.floor = self.floor.max(floor);
    }

    /// Adds a segment, or replaces one.
    pub fn insert(&mut self, segment: Segment) {
        self.remove(segment.number());
        self.cap.resize_segment(0, segment.file_bytes);
        self.cap.messages += u64::from(segment.summary.messages);
        self.segments.insert(segment.number(), segment);
    }

    pub fn remove(&mut self, number: SegmentNumber) {
        if let Some(segment) = self.segments.remove(&number) {
            self.cap.resize_segment(segment.file_bytes, 0);
            self.cap.messages -= u64::from(segment.summary.messages);
        }
    }

    pub fn set_file_bytes(&mut self, number: SegmentNumber, bytes: u64) {
        if let Some(segment) = self.segments.get_mut(&number) {
            self.cap.resize_segment(std::mem::replace(&mut segment.file_bytes, bytes), bytes);
        }
    }

    pub(super) fn active_file(&self, number: SegmentNumber) -> Option<Arc<File>> {
        self.active.as_ref().filter(|(active, _)| *active == number)?.1.upgrade()
    }

    pub(super) fn set_active_file(&mut self, number: SegmentNumber, file: &Arc<File>) {
        self.active = Some((number, Arc::downgrade(file)));
    }

    /// `update` must leave the summary and the length alone.
    pub fn update(&mut self, number: SegmentNumber, update: impl FnOnce(&mut Segment)) {
        if let Some(segment) = self.segments.get_mut(&number) {
            update(segment);
        }
    }

    /// Makes a segment readable up to the end of `summary`, and adds those who waited for that to
    /// `readers`. No new message is older than `since`.
    #[inline]
    pub(crate) fn publish(
        &mut self,
        summary: Summary,
        file_bytes: u64,
        since: Timestamp,
        readers: &mut Subscribers,
    ) {
        let Some(segment) = self.segments.get_mut(&summary.segment) else { return };
        debug_assert!(segment.summary.end.is_within(summary.end), "a segment only grows");
        let added = u64::from(summary.messages - segment.summary.messages);
        self.cap.resize_segment(segment.file_bytes, file_bytes);
        (segment.summary, segment.file_bytes) = (summary, file_bytes);
        self.cap.messages += added;
        self.published += added;
        if added > 0 && !self.subscribers.0.is_empty() {
            self.notify(since, readers);
        }
    }

    pub(super) fn complete(&mut self, last_due: Due, readers: &mut Subscribers) {
        self.last_due = Some(last_due);
        self.notify(Timestamp::default(), readers);
    }

    fn notify(&mut self, since: Timestamp, readers: &mut Subscribers) {
        for subscription in self.subscribers.0.drain(..) {
            subscription.first_time.store(since.millis(), Relaxed);
            readers.0.push(subscription);
        }
    }
}

const WAITING: u64 = u64::MAX;

/// How a reader that has reached the end of the log hears of the next messages.
pub(crate) struct Subscription {
    waiters: Arc<WaitList>,
    /// Of the first message that was published since. It is used under the table's lock.
    first_time: AtomicU64,
}

impl Subscription {
    pub fn new(waiters: &Arc<WaitList>) -> Arc<Self> {
        Arc::new(Self { waiters: waiters.clone(), first_time: AtomicU64::new(0) })
    }

    /// Once only. Zero if no message has been published since the last subscription.
    pub fn take_first_time(&self) -> Timestamp {
        let take = |time| (time != WAITING).then_some(0);
        Timestamp::from_millis(self.first_time.fetch_update(Relaxed, Relaxed, take).unwrap_or(0))
    }
}

/// Readers to wake, once every lock has been released.
#[derive(Default)]
#[must_use]
pub(crate) struct Subscribers(SmallVec<[Arc<Subscription>; 2]>);

impl Subscribers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn wake(self) {
        for subscription in &self.0 {
            subscription.waiters.wake_first();
        }
    }
}
