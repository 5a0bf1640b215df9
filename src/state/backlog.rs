//! The unacked messages: which there are, which comes next, and how each one left.

use std::ops::Range;
use std::time::Duration;

use super::catalog::{Catalog, Damage};
use super::ledger::Ledger;
use super::losses::Losses;
use super::retention::{Reason, Removal};
use crate::files::scanner::Scanner;
use crate::files::survey::Survey;
use crate::format::frame::Frame;
use crate::format::metadata::Pending;
use crate::format::position::{Id, MAX_INDEX, Place, SegmentNumber, Timestamp};
use crate::message::Message;

/// After so many reads, reading further ahead is worth its memory: it saves a sixth of a get's time.
const LONG_RUN_READS: u64 = 32;

/// The message that a get would hand out now.
pub(crate) enum Front {
    InMemory(Next),
    OnDisk(Fetch),
    Nothing,
}

/// The front message, while its frame is cached.
#[derive(Clone, Copy)]
pub(crate) struct Next {
    message: Pending,
    is_unread: bool,
    pub len: usize,
}

impl Next {
    pub fn time(&self) -> Timestamp {
        self.message.time
    }
}

/// A read that the backlog needs. It runs without the lock, so it may be outdated when it ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fetch {
    pub segment: SegmentNumber,
    pub span: Range<Place>,
    /// The one message wanted, if this is for a redelivery.
    pub again: Option<Pending>,
    pub is_in_long_run: bool,
}

pub(crate) struct Backlog {
    pub(super) catalog: Catalog,
    pub(super) ledger: Ledger,
    max_in_flight: usize,
    /// The frame at the read position, and the bytes that were read behind it. Only a cache: it
    /// may go at any time.
    ahead: Option<Frame>,
    further: Option<Scanner>,
    /// The frame last read for a redelivery. Also only a cache.
    again: Option<Frame>,
    /// Reads of unread messages since the queue was last idle.
    reads: u64,
    pub(super) acks: u64,
    pub(super) redeliveries: u64,
    pub(super) losses: Losses,
}

impl Backlog {
    pub(super) fn new(survey: &Survey, max_in_flight: usize) -> Self {
        Self {
            catalog: Catalog::new(&survey.segments, &survey.pending),
            ledger: Ledger::new(&survey.pending),
            max_in_flight,
            ahead: None,
            further: None,
            again: None,
            reads: 0,
            acks: 0,
            redeliveries: 0,
            losses: Losses { damaged: survey.missing.messages, ..Losses::default() },
        }
    }

    pub fn depth(&self) -> u64 {
        self.catalog.unread() + self.ledger.len() as u64
    }

    /// The oldest unacked message, and no later than its time.
    pub fn oldest(&self) -> Option<(Id, Timestamp)> {
        match self.ledger.iter().next() {
            Some(message) => Some((message.id, message.time)),
            None => self.catalog.read_position().map(|(position, time)| (position.id(), time)),
        }
    }

    /// Whether a message that was handed out has not left since.
    pub fn is_pending(&self, id: Id) -> bool {
        self.ledger.contains(id)
    }

    /// The uptime at which the next retry is ready.
    pub fn next_retry(&self) -> Option<Duration> {
        self.ledger.next_retry()
    }

    pub fn ready_retries(&mut self, now: Duration) {
        self.ledger.ready_retries(now);
    }

    pub(super) fn has_front(&self) -> bool {
        self.ledger.first_ready().is_some() || (self.catalog.unread() > 0 && self.may_read_on())
    }

    fn may_read_on(&self) -> bool {
        self.ledger.len() < self.max_in_flight
    }

    #[inline]
    pub(super) fn front(&mut self, cutoff: Timestamp) -> Front {
        while let Some((message, is_unread)) = self.next_in_line() {
            let Some(frame) = self.cached_frame(message) else {
                // An unread message's own time is known only from its frame.
                if is_unread || message.time >= cutoff {
                    return Front::OnDisk(self.fetch(message, !is_unread));
                }
                self.losses.expired += u64::from(self.remove(message.id));
                continue;
            };
            let (message, len) =
                (Pending { time: frame.header.time, ..message }, frame.payload(message.id).len());
            let next = Next { message, is_unread, len };
            if message.time >= cutoff {
                return Front::InMemory(next);
            }
            self.take(next);
            self.losses.expired += u64::from(self.remove(message.id));
        }
        Front::Nothing
    }

    /// The lowest ready message, or else the first unread one; and whether it is unread.
    fn next_in_line(&self) -> Option<(Pending, bool)> {
        if let Some(message) = self.ledger.first_ready() {
            return Some((message, false));
        }
        let (position, time) = self.catalog.read_position().filter(|_| self.may_read_on())?;
        Some((
            Pending { id: position.id(), offset: position.place.offset, time, attempts: 0 },
            true,
        ))
    }

    fn cached_frame(&self, message: Pending) -> Option<&Frame> {
        let cached = self.ahead.as_ref().filter(|frame| is_frame_of(frame, message));
        cached.or_else(|| self.again.as_ref().filter(|frame| is_frame_of(frame, message)))
    }

    fn fetch(&self, message: Pending, is_pending: bool) -> Fetch {
        let (segment, start) = (message.id.segment(), message.position().place);
        let end = match self.catalog.summary(segment) {
            Some(summary) if !is_pending => summary.end,
            _ => Place { offset: self.catalog.file_bytes_of(segment), index: MAX_INDEX },
        };
        let is_in_long_run = !is_pending && self.reads >= LONG_RUN_READS;
        Fetch { segment, span: start..end, again: is_pending.then_some(message), is_in_long_run }
    }

    pub fn copy(&self, next: Next) -> Option<Message> {
        let Pending { id, time, .. } = next.message;
        Some(Message { id, time, payload: self.cached_frame(next.message)?.payload(id).to_vec() })
    }

    /// Counts the attempt of a message that was [taken](Self::take), and returns its attempts.
    #[inline]
    pub(super) fn count_attempt(&mut self, id: Id) -> Option<u32> {
        let attempts = self.ledger.count_attempt(id)?;
        self.redeliveries += u64::from(attempts > 1);
        Some(attempts)
    }

    /// Holds the front message for a getter.
    #[inline]
    pub(super) fn take(&mut self, Next { message, is_unread, .. }: Next) -> Option<Message> {
        let Pending { id, time, .. } = message;
        if is_unread {
            let header = self.cached_frame(message)?.header;
            self.catalog.hand_out(&header);
        }
        let cache = if is_unread { &mut self.ahead } else { &mut self.again };
        let is_spent = |frame: &mut Frame| {
            is_frame_of(frame, message) && id.index() + 1 == frame.header.end.index
        };
        let payload = match cache.take_if(is_spent) {
            Some(frame) => frame.into_payload(id),
            None => self.cached_frame(message)?.payload(id).to_vec(),
        };
        if is_unread && self.ahead.is_none() {
            self.look_ahead(None);
        }
        self.ledger.hold(message);
        Some(Message { id, time, payload })
    }

    /// Caches the first frame that holds an unread message, among `first` and those in memory
    /// behind it, and puts the read position there.
    #[inline]
    fn look_ahead(&mut self, mut first: Option<Frame>) {
        while let Some(frame) = first.take().or_else(|| self.further.as_mut()?.next_in_window())
            && let Some((position, _)) = self.catalog.read_position()
        {
            let header = &frame.header;
            if header.holds(position.id()) {
                self.catalog.look_at(header);
                self.ahead = Some(frame);
                return;
            }
            // It holds a mark and no message.
            if (position.segment, position.place) == (header.segment, header.start) {
                self.catalog.pass(header);
            }
        }
        self.further = None;
    }

    /// Takes the first frame that `fetch` found, with the scanner that stands behind it. Anything
    /// before that frame is damage.
    pub fn fetched(
        &mut self,
        fetch: &Fetch,
        frame: Option<Frame>,
        scanner: Scanner,
    ) -> Option<Damage> {
        let found_at = frame.as_ref().map_or(fetch.span.end, |frame| frame.header.start);
        let damage = match fetch.again {
            Some(message) => {
                self.again = frame.filter(|frame| is_frame_of(frame, message));
                let is_lost = self.again.is_none() && self.ledger.first_ready() == Some(message);
                is_lost.then(|| self.lose_frame(message, found_at.offset))
            }
            None => {
                let (position, _) = self.catalog.read_position()?;
                if (position.segment, position.place) != (fetch.segment, fetch.span.start) {
                    return None;
                }
                let damage = self.catalog.skip_to(fetch.segment, found_at);
                (self.ahead, self.further) = (None, Some(scanner));
                self.reads += 1;
                self.look_ahead(frame);
                damage
            }
        }?;
        self.losses.damaged += u64::from(damage.messages);
        Some(damage)
    }

    /// Writes off the ready messages of a frame that was sound when it was first read.
    fn lose_frame(&mut self, first: Pending, end_offset: u64) -> Damage {
        let lost = self.ledger.ready_in_frame(first);
        let messages = lost.into_iter().map(|id| u32::from(self.remove(id))).sum();
        Damage { segment: first.id.segment(), bytes: first.offset..end_offset, messages }
    }

    #[inline]
    pub fn ack(&mut self, id: Id) {
        self.acks += u64::from(self.remove(id));
    }

    pub(super) fn take_back(&mut self, id: Id, due: Option<Duration>) {
        self.ledger.take_back(id, due);
    }

    #[inline]
    fn remove(&mut self, id: Id) -> bool {
        let was_pending = self.ledger.remove(id);
        if was_pending {
            self.catalog.release(id.segment());
        }
        was_pending
    }

    /// Writes off the messages of a segment that retention has chosen.
    pub(super) fn discard(&mut self, Removal { segment, reason, .. }: Removal) {
        let counter = match reason {
            Reason::Acked => return,
            Reason::Cleared => &mut self.losses.cleared,
            Reason::Expired => &mut self.losses.expired,
            Reason::Dropped => &mut self.losses.dropped,
        };
        *counter += self.catalog.discard(segment);
        self.ledger.remove_segment(segment);
        self.ahead.take_if(|frame| frame.header.segment == segment);
    }

    /// Gives back the memory of the caches.
    pub fn shed(&mut self) {
        (self.ahead, self.further, self.again, self.reads) = (None, None, None, 0);
        self.ledger.shed();
    }
}

fn is_frame_of(frame: &Frame, message: Pending) -> bool {
    frame.header.holds(message.id) && frame.header.start.offset == message.offset
}
