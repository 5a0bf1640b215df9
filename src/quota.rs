//! The disk cap. Bytes are counted before they are written, so it holds at every instant.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};

use crate::config::Config;
use crate::files::metadata_file;
use crate::format::metadata::Metadata;
use crate::format::segment::Header;
use crate::format::settings::Settings;
use crate::sync::Ticket;

/// What a metadata slot keeps free for each message that could be handed out. Most take half.
const PENDING_BYTES: u64 = 6;
/// The room for marks that even the smallest metadata file has, and by how much it grows.
const INITIAL_MARKS_BYTES: usize = 1024;
pub(crate) const MARKS_STEP_BYTES: usize = 4096;

/// What the log takes now.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LogSize {
    pub bytes: u64,
    /// Stored, whether acked or not. No consumer can have more pending.
    pub messages: u64,
}

/// What is about to be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Growth {
    pub bytes: u64,
    pub messages: u64,
}

impl Growth {
    pub fn bytes(bytes: u64) -> Self {
        Self { bytes, messages: 0 }
    }
}

impl Add for Growth {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, messages: self.messages + other.messages }
    }
}

impl Sub for Growth {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, messages: self.messages - other.messages }
    }
}

/// A file, or a kind of file, other than the segments.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Account {
    Metadata,
    Quarantine,
    Compacting,
    InFlight,
}

pub(crate) struct Quota {
    cap: Option<u64>,
    max_in_flight: u64,
    /// Never less than the true lengths.
    accounts: [u64; 4],
    /// What is kept free for the output of a compaction.
    compaction_room: u64,

    // What the stored settings take.
    consumers: u64,
    header_bytes: u64,
    fixed_bytes: usize,
    // The shares of a metadata slot. Each grows before it is used, so that it still fits once the
    // disk is full.
    marks_room: usize,
    scheduled_room: usize,

    /// The puts that wait for room, and how much each needs.
    line: BTreeMap<Ticket, Growth>,
    line_total: Growth,
}

impl Quota {
    pub fn new(config: &Config, settings: Option<&Settings>, marks_bytes: usize) -> Self {
        let mut quota = Self {
            cap: config.max_disk_bytes,
            max_in_flight: config.max_in_flight as u64,
            accounts: [0; 4],
            compaction_room: if config.compacts() { config.roll_bytes() } else { 0 },
            consumers: 1,
            header_bytes: 0,
            fixed_bytes: 0,
            marks_room: marks_bytes.max(INITIAL_MARKS_BYTES),
            scheduled_room: 0,
            line: BTreeMap::new(),
            line_total: Growth::default(),
        };
        quota.set_settings(settings);
        quota
    }

    pub fn set_settings(&mut self, settings: Option<&Settings>) {
        self.consumers = settings.map_or(1, |settings| settings.consumers.len() as u64);
        self.header_bytes = Header::len_with(settings);
        self.fixed_bytes = Metadata::fixed_bytes(settings);
    }

    pub fn bytes_of(&self, account: Account) -> u64 {
        self.accounts[account as usize]
    }

    pub fn set(&mut self, account: Account, bytes: u64) {
        self.accounts[account as usize] = bytes;
    }

    pub fn used(&self, log: LogSize) -> u64 {
        self.accounts.into_iter().fold(log.bytes, u64::saturating_add)
    }

    /// By how much the files themselves would be over the cap after `growth`.
    pub fn overrun_after(&self, log: LogSize, growth: Growth) -> u64 {
        self.over_cap(self.used(log).saturating_add(growth.bytes))
    }

    fn over_cap(&self, bytes: u64) -> u64 {
        self.cap.map_or(0, |cap| bytes.saturating_sub(cap))
    }

    /// By how much the files would be over the cap after `growth`, counting the room that is kept
    /// free for acks and for compaction.
    pub fn excess(&self, log: LogSize, growth: Growth) -> u64 {
        let for_compaction =
            self.compaction_room.saturating_sub(self.bytes_of(Account::Compacting));
        let added = growth.bytes + self.room_for_acks(log.messages + growth.messages);
        self.over_cap(self.used(log).saturating_add(added).saturating_add(for_compaction))
    }

    fn room_for_acks(&self, messages: u64) -> u64 {
        self.metadata_len(messages).saturating_sub(self.bytes_of(Account::Metadata))
    }

    /// Books an account at `bytes`, if the cap has room for that.
    pub fn reserve(&mut self, account: Account, bytes: u64, log: LogSize) -> bool {
        let growth = bytes.saturating_sub(self.bytes_of(account));
        let fits = |extra| self.over_cap(self.used(log).saturating_add(growth + extra)) == 0;
        let has_room = match account {
            // Without its smallest metadata, a backlog that is over the cap could never drain.
            Account::Metadata => bytes <= self.metadata_floor() || fits(0),
            // A compaction may borrow the room for acks, since it gives back more than it takes.
            Account::Compacting | Account::InFlight => growth == 0 || fits(0),
            Account::Quarantine => self.excess(log, Growth::bytes(growth)) == 0,
        };
        if has_room {
            self.accounts[account as usize] += growth;
        }
        has_room
    }

    /// The longest frame that fits when the queue is empty, apart from `growth`. `None` with no cap.
    pub fn max_frame_bytes(&self, growth: Growth) -> Option<u64> {
        // The newest segment's header stays until its successor exists.
        let reserved = self.fixed_slot_bytes() + self.pending_reserve(growth.messages);
        let taken = metadata_file::len_for(reserved) + growth.bytes + 2 * self.header_bytes;
        let others = self.compaction_room.saturating_add(self.bytes_of(Account::InFlight));
        Some(self.cap?.saturating_sub(taken).saturating_sub(others))
    }

    /// The part of a metadata slot that the lists of messages may not use.
    pub fn fixed_slot_bytes(&self) -> usize {
        self.fixed_bytes + self.marks_room
    }

    /// The length of a metadata file with no pending messages.
    pub fn metadata_floor(&self) -> u64 {
        metadata_file::len_for(self.fixed_slot_bytes())
    }

    /// The length to keep free for the metadata file of a log with so many messages.
    pub fn metadata_len(&self, messages: u64) -> u64 {
        let lists = self.scheduled_room + self.pending_reserve(messages);
        metadata_file::len_for(self.fixed_slot_bytes() + lists)
    }

    /// A full queue must still be able to record its acks. The two slots take at most a third of
    /// the cap for that.
    fn pending_reserve(&self, messages: u64) -> usize {
        let pending = messages.min(self.max_in_flight).saturating_mul(self.consumers);
        pending.saturating_mul(PENDING_BYTES).min(self.cap.unwrap_or(0) / 6).min(1 << 30) as usize
    }

    pub fn has_room_for_marks(&self, bytes: usize) -> bool {
        bytes <= self.marks_room
    }

    pub fn add_marks_room(&mut self) {
        self.marks_room += MARKS_STEP_BYTES;
    }

    pub fn scheduled_room(&self) -> usize {
        self.scheduled_room
    }

    pub fn set_scheduled_room(&mut self, bytes: usize) {
        self.scheduled_room = bytes;
    }

    pub fn join_line(&mut self, ticket: Ticket, growth: Growth) {
        self.leave_line(ticket);
        self.line.insert(ticket, growth);
        self.line_total = self.line_total + growth;
    }

    pub fn leave_line(&mut self, ticket: Ticket) {
        self.line_total = self.line_total - self.line.remove(&ticket).unwrap_or_default();
    }

    /// What the puts need that have waited longer than this one. It has to leave them that room.
    pub fn needed_ahead_of(&self, ticket: Option<Ticket>) -> Growth {
        // Those that are woken are near the front. One that has just joined is the last.
        match ticket.zip(self.line.last_key_value()) {
            Some((ticket, (&last, &own))) if ticket == last => self.line_total - own,
            Some((ticket, _)) => {
                self.line.range(..ticket).fold(Growth::default(), |a, (_, &b)| a + b)
            }
            None => self.line_total,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAP: u64 = 1 << 20;

    fn quota(compaction: bool) -> Quota {
        let config = Config { max_disk_bytes: Some(CAP), compaction, ..Config::default() };
        let mut quota = Quota::new(&config, None, 0);
        quota.set(Account::Metadata, 8192);
        quota
    }

    fn log(bytes: u64, messages: u64) -> LogSize {
        LogSize { bytes, messages }
    }

    #[test]
    fn room_is_kept_for_the_acks_of_what_is_stored() {
        assert_eq!(quota(false).excess(log(CAP - 8192, 10), Growth::default()), 0);
        assert_eq!(quota(false).excess(log(CAP - 8192, 10), Growth::bytes(7)), 7);
        assert_eq!(quota(false).excess(log(CAP - 8192, 1000), Growth::default()), 8192);
    }

    #[test]
    fn only_a_compaction_may_use_the_room_that_is_kept_for_it() {
        let (mut quota, full) = (quota(true), log(CAP - CAP / 8 - 8192, 1));
        assert_eq!(quota.excess(full, Growth::bytes(1)), 1);
        assert!(!quota.reserve(Account::Quarantine, 1, full));
        assert!(!quota.reserve(Account::Compacting, CAP / 8 + 1, full));
        assert!(quota.reserve(Account::Compacting, CAP / 8, full));
        assert_eq!((quota.used(full), quota.excess(full, Growth::default())), (CAP, 0));
    }

    #[test]
    fn a_put_leaves_room_for_all_that_have_waited_longer() {
        let mut quota = quota(false);
        (0..3).for_each(|nth| quota.join_line(Ticket(nth), Growth::bytes(10 << nth)));
        let ahead = |quota: &Quota| {
            [Some(0), Some(1), Some(2), None].map(|n| quota.needed_ahead_of(n.map(Ticket)).bytes)
        };
        assert_eq!(ahead(&quota), [0, 10, 30, 70]);
        quota.leave_line(Ticket(0));
        assert_eq!(ahead(&quota), [0, 0, 20, 60]);
    }
}
