//! The unacked messages: which there are, which comes next, and how each one left.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::catalog::{Catalog, Damage};
use super::ledger::Ledger;
use super::losses::Losses;
use super::retention::{Reason, Removal};
use crate::files::survey::Survey;
use crate::format::frame::Frame;
use crate::format::metadata::Pending;
use crate::format::position::{Id, MAX_INDEX, Place, SegmentNumber, Timestamp};
use crate::message::Message;

/// The message that a get would hand out now.
pub(crate) enum Front {
    InMemory { len: usize, time: Timestamp },
    OnDisk(Fetch),
    Nothing,
}

/// A read that the backlog needs. It runs without the lock, so it may be outdated when it ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fetch {
    pub segment: SegmentNumber,
    pub span: Range<Place>,
    /// The one message wanted, if this is for a redelivery.
    pub again: Option<Pending>,
}

pub(crate) struct Backlog {
    pub(super) catalog: Catalog,
    pub(super) ledger: Ledger,
    max_in_flight: usize,
    /// Frames from the read position on, back to back. Only a cache: it may go at any time.
    ahead: VecDeque<Frame>,
    /// The frame last read for a redelivery. Also only a cache.
    again: Option<Frame>,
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
            ahead: VecDeque::new(),
            again: None,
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

    pub(super) fn front(&mut self, cutoff: Timestamp) -> Front {
        while let Some((message, frame)) = self.next_in_line() {
            let is_pending = self.ledger.contains(message.id);
            match frame {
                // An unread message's own time is known only from its frame.
                _ if message.time < cutoff && (is_pending || frame.is_some()) => {
                    self.take();
                    self.losses.expired += u64::from(self.remove(message.id));
                }
                Some(frame) => {
                    return Front::InMemory {
                        len: frame.payload(message.id).len(),
                        time: message.time,
                    };
                }
                None => return Front::OnDisk(self.fetch(message, is_pending)),
            }
        }
        Front::Nothing
    }

    /// The lowest ready message, or else the first unread one; with its frame, if that is cached.
    fn next_in_line(&self) -> Option<(Pending, Option<&Frame>)> {
        let message = self.ledger.first_ready().or_else(|| {
            let (position, time) = self.catalog.read_position().filter(|_| self.may_read_on())?;
            Some(Pending { id: position.id(), offset: position.place.offset, time, attempts: 0 })
        })?;
        let frame = self.cached_frame(message);
        let time = frame.map_or(message.time, |frame| frame.header.time);
        Some((Pending { time, ..message }, frame))
    }

    fn cached_frame(&self, message: Pending) -> Option<&Frame> {
        self.ahead.front().into_iter().chain(&self.again).find(|frame| is_frame_of(frame, message))
    }

    fn fetch(&self, message: Pending, is_pending: bool) -> Fetch {
        let (segment, start) = (message.id.segment(), message.position().place);
        let end = match self.catalog.summary(segment) {
            Some(summary) if !is_pending => summary.end,
            _ => Place { offset: self.catalog.file_bytes_of(segment), index: MAX_INDEX },
        };
        Fetch { segment, span: start..end, again: is_pending.then_some(message) }
    }

    /// A copy of the front message, if it is in memory.
    pub fn peek(&self) -> Option<Message> {
        let (Pending { id, time, .. }, frame) = self.next_in_line()?;
        Some(Message { id, time, payload: frame?.payload(id).to_vec() })
    }

    pub(super) fn hand_out(&mut self) -> Option<(Message, u32)> {
        let (message, attempts) = self.take()?;
        self.redeliveries += u64::from(attempts > 1);
        Some((message, attempts))
    }

    fn take(&mut self) -> Option<(Message, u32)> {
        let (message, frame) = self.next_in_line()?;
        let (Pending { id, time, .. }, header) = (message, frame?.header);
        let is_unread = !self.ledger.contains(id);
        let is_last = id.index() + 1 == header.end.index;
        let spent = if is_unread {
            self.catalog.hand_out(&header);
            is_last.then(|| self.ahead.pop_front()).flatten()
        } else {
            self.again.take_if(|again| is_last && is_frame_of(again, message))
        };
        let payload = match spent {
            Some(frame) => frame.into_payload(id),
            None => self.cached_frame(message)?.payload(id).to_vec(),
        };
        if is_unread && is_last {
            self.look_ahead();
        }
        Some((Message { id, time, payload }, self.ledger.hold(message)))
    }

    /// Puts the read position at the first cached frame that holds an unread message.
    fn look_ahead(&mut self) {
        while let Some(Frame { header, .. }) = self.ahead.front() {
            match self.catalog.read_position() {
                Some((position, _)) if header.holds(position.id()) => {
                    return self.catalog.look_at(header);
                }
                // It holds a mark and no message.
                Some((position, _))
                    if (position.segment, position.place) == (header.segment, header.start) =>
                {
                    self.catalog.skip_to(header.segment, header.end);
                }
                _ => {}
            }
            self.ahead.pop_front();
        }
    }

    /// Takes the frames that `fetch` found, which lie back to back. Anything before them is damage.
    pub fn fetched(&mut self, fetch: &Fetch, frames: Vec<Frame>) -> Option<Damage> {
        let found_at = frames.first().map_or(fetch.span.end, |frame| frame.header.start);
        let damage = match fetch.again {
            Some(message) => {
                self.again = frames.into_iter().find(|frame| is_frame_of(frame, message));
                let is_lost = self.again.is_none() && self.ledger.first_ready() == Some(message);
                is_lost.then(|| self.lose_frame(message, found_at.offset))
            }
            None => {
                let (position, _) = self.catalog.read_position()?;
                if (position.segment, position.place) != (fetch.segment, fetch.span.start) {
                    return None;
                }
                let damage = self.catalog.skip_to(fetch.segment, found_at);
                self.ahead = frames.into();
                self.look_ahead();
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

    pub fn ack(&mut self, id: Id) {
        self.acks += u64::from(self.remove(id));
    }

    pub(super) fn take_back(&mut self, id: Id, due: Option<Duration>) {
        self.ledger.take_back(id, due);
    }

    /// Undoes [`hand_out`](Self::hand_out), for a message that never reached its getter.
    pub fn undo_hand_out(&mut self, id: Id, attempts: u32) {
        self.redeliveries -= u64::from(attempts > 1);
        self.ledger.unhold(id);
    }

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
        self.ahead.retain(|frame| frame.header.segment != segment);
    }

    /// Gives back the memory of the caches.
    pub fn shed(&mut self) {
        (self.ahead, self.again) = (VecDeque::new(), None);
    }
}

fn is_frame_of(frame: &Frame, message: Pending) -> bool {
    frame.header.holds(message.id) && frame.header.start.offset == message.offset
}
