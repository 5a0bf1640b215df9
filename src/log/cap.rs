//! The disk cap. Bytes are counted before they are written, so it holds at every instant.
//!
//! Puts leave a reserve of up to a sixth of the cap: one segment for the output of a compaction, and
//! the rest for the metadata to grow into.

use super::Floor;
use crate::config::{Config, WhenFull};
use crate::error::{Error, Result};
use crate::format::metadata::Metadata;
use crate::format::metadata_file;
use crate::format::records::RECORD_BYTES;
use crate::format::segment::Header;
use crate::format::settings::Settings;

/// The room for marks that even the smallest metadata file has, and by how much it grows.
const INITIAL_MARKS_BYTES: usize = 1024;
pub(crate) const MARKS_STEP_BYTES: usize = 4096;
/// One record for a message that is handed out, and one for a removed message.
pub(crate) const MIN_RECORDS: usize = 2;
/// More than this for all consumers would not fit in the memory of a 32-bit machine.
const MAX_RESERVED_RECORDS: u64 = 1 << 25;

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

/// A file, or a kind of file.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Account {
    Segments,
    /// The header of the next segment, while it is created and until it takes writes.
    NextHeader,
    Metadata,
    Quarantine,
    Compacting,
    InFlight,
}

pub(crate) struct Cap {
    limit: Option<u64>,
    pub(super) floor: Option<Floor>,
    /// Never less than the true lengths.
    accounts: [u64; 6],
    /// Stored, whether acked or not. No consumer can have more records.
    pub(super) messages: u64,

    segment_bytes: u64,
    compacts: bool,
    drops: bool,
    /// The most records that one consumer's gets can make.
    max_records: u64,
    /// The reserve is no larger than this, in a queue that was too full to have all of it.
    obtained_reserve: u64,

    // What the stored settings take.
    consumers: usize,
    header_bytes: u64,
    fixed_bytes: usize,
    marks_room: usize,
}

impl Cap {
    pub fn new(config: &Config, settings: &Settings, marks_bytes: usize) -> Self {
        let mut cap = Self {
            limit: config.max_disk_bytes,
            floor: None,
            accounts: [0; 6],
            messages: 0,
            segment_bytes: config.roll_bytes(),
            compacts: config.compacts() && config.max_disk_bytes.is_some(),
            drops: config.when_full == WhenFull::DropOldest,
            max_records: config.max_in_flight.saturating_add(config.max_scheduled) as u64,
            obtained_reserve: u64::MAX,
            consumers: 0,
            header_bytes: 0,
            fixed_bytes: 0,
            marks_room: marks_bytes.max(INITIAL_MARKS_BYTES),
        };
        cap.set_settings(settings);
        cap
    }

    pub fn set_settings(&mut self, settings: &Settings) {
        self.consumers = settings.consumers.len();
        self.header_bytes = Header::len_with(settings);
        self.fixed_bytes = Metadata::fixed_bytes(settings);
    }

    /// Fails if not even an empty queue fits under the cap.
    pub(super) fn check_is_possible(&self) -> Result<()> {
        let least = self.min_metadata_len() + 2 * self.header_bytes;
        match self.limit {
            Some(limit) if limit < least => Err(Error::invalid(format!(
                "max_disk_bytes is {limit}, but the queue's consumers and sources alone need {least}"
            ))),
            _ => Ok(()),
        }
    }

    pub fn bytes_of(&self, account: Account) -> u64 {
        self.accounts[account as usize]
    }

    pub fn set(&mut self, account: Account, bytes: u64) {
        self.accounts[account as usize] = bytes;
    }

    /// A segment's length changes.
    #[inline]
    pub(super) fn resize_segment(&mut self, old: u64, new: u64) {
        let bytes = self.bytes_of(Account::Segments).saturating_sub(old).saturating_add(new);
        self.set(Account::Segments, bytes);
    }

    #[inline]
    pub fn used(&self) -> u64 {
        self.accounts.into_iter().fold(0, u64::saturating_add)
    }

    fn free(&self) -> u64 {
        self.limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.used()))
    }

    /// By how much the files themselves would be over the cap after `growth`.
    pub fn overrun(&self, growth: Growth) -> u64 {
        self.limit.map_or(0, |limit| self.used().saturating_add(growth.bytes).saturating_sub(limit))
    }

    /// The same, once there is a metadata file. The smallest one is created whatever the cap is.
    pub(super) fn overrun_with_metadata(&self, growth: Growth) -> u64 {
        let missing = self.min_metadata_len().saturating_sub(self.bytes_of(Account::Metadata));
        self.overrun(Growth::bytes(growth.bytes + missing))
    }

    /// How far the file system would be below the floor after `growth`.
    #[inline]
    pub fn below_floor(&self, growth: Growth) -> u64 {
        self.floor
            .as_ref()
            .map_or(0, |floor| floor.shortfall(self.used().saturating_add(growth.bytes)))
    }

    /// How many bytes have to go before a put may add `growth`.
    #[inline]
    pub fn excess(&self, growth: Growth) -> u64 {
        self.over_reserve(growth).max(self.below_floor(growth))
    }

    /// By how much the files would be over the cap after `growth`, counting the reserve.
    #[inline]
    fn over_reserve(&self, growth: Growth) -> u64 {
        if self.limit.is_none() {
            return 0;
        }
        let kept_free = self.kept_free(self.messages + growth.messages).min(self.obtained_reserve);
        self.overrun(Growth::bytes(growth.bytes + kept_free))
    }

    /// Whether the floor would still be passed after `growth` if every message were dropped.
    pub fn is_dropping_in_vain(&self, growth: Growth) -> bool {
        self.below_floor(growth)
            > self.bytes_of(Account::Segments).saturating_sub(self.header_bytes)
    }

    /// The part of the reserve that is not in use.
    fn kept_free(&self, messages: u64) -> u64 {
        let for_metadata = self.metadata_reserve(messages).saturating_sub(self.metadata_growth());
        for_metadata + self.compaction_reserve().saturating_sub(self.bytes_of(Account::Compacting))
    }

    fn compaction_reserve(&self) -> u64 {
        if self.compacts { self.segment_bytes } else { 0 }
    }

    fn metadata_reserve(&self, messages: u64) -> u64 {
        let records = messages.min(self.max_records).saturating_mul(self.consumers as u64);
        let len = self.metadata_len(records.min(MAX_RESERVED_RECORDS) as usize);
        let share = (self.limit.unwrap_or(0) / 6).saturating_sub(self.compaction_reserve());
        len.saturating_sub(self.min_metadata_len()).min(share)
    }

    fn metadata_growth(&self) -> u64 {
        self.bytes_of(Account::Metadata).saturating_sub(self.min_metadata_len())
    }

    /// Whether a smaller metadata file would leave more room for puts.
    pub fn is_metadata_over_its_reserve(&self) -> bool {
        self.limit.is_some() && self.metadata_growth() > self.metadata_reserve(self.messages)
    }

    /// No message is dropped to get the reserve. A queue that is opened without it does without.
    pub fn waive_missing_reserve(&mut self) {
        let missing = self.over_reserve(Growth::default());
        if self.drops && missing > 0 {
            // If next to nothing is missing, the queue has had its reserve, and is just full.
            self.obtained_reserve = if missing <= self.free() / 8 { self.free() } else { 0 };
        }
    }

    /// It gets the reserve as it drains. Dropping one segment frees too little for that.
    pub fn obtain_reserve(&mut self) {
        let spare = self.free().saturating_sub(self.segment_bytes);
        self.obtained_reserve = self.obtained_reserve.max(spare);
    }

    /// Books an account at `bytes`, if the cap has room for that.
    pub fn reserve(&mut self, account: Account, bytes: u64) -> bool {
        let growth = Growth::bytes(bytes.saturating_sub(self.bytes_of(account)));
        let has_room = match account {
            // Without its smallest metadata, a backlog that is over the cap could never drain.
            Account::Metadata if bytes <= self.min_metadata_len() => true,
            Account::Metadata | Account::Compacting | Account::InFlight => {
                growth.bytes <= self.free()
            }
            Account::Segments | Account::NextHeader | Account::Quarantine => {
                self.excess(growth) == 0
            }
        };
        if has_room {
            self.accounts[account as usize] += growth.bytes;
        }
        has_room
    }

    /// What a new segment's header would add.
    pub(super) fn unreserved_header_bytes(&self) -> u64 {
        self.header_bytes.saturating_sub(self.bytes_of(Account::NextHeader))
    }

    /// Books the next segment's header, if that causes no `shortfall`.
    pub(super) fn reserve_header(&mut self, shortfall: fn(&Self, Growth) -> u64) -> bool {
        let growth = Growth::bytes(self.unreserved_header_bytes());
        let has_room = shortfall(self, growth) == 0;
        if has_room {
            self.accounts[Account::NextHeader as usize] += growth.bytes;
        }
        has_room
    }

    pub(super) fn release_header(&mut self) {
        self.set(Account::NextHeader, 0);
    }

    /// Fails if a frame of `len` bytes would not fit even in an empty queue, beside `other_bytes`.
    #[inline]
    pub(super) fn check_can_ever_fit(
        &self,
        len: u64,
        other_bytes: u64,
        messages: u64,
    ) -> Result<()> {
        self.floor.as_ref().map_or(Ok(()), |floor| floor.check_can_ever_fit(len))?;
        let Some(limit) = self.limit else { return Ok(()) };
        let reserve = self.metadata_reserve(messages) + self.compaction_reserve();
        // The newest segment's header stays until its successor exists.
        let files =
            self.min_metadata_len() + 2 * self.header_bytes + self.bytes_of(Account::InFlight);
        let room = limit.saturating_sub(reserve + files + other_bytes);
        if len <= room {
            return Ok(());
        }
        let reason = format!("a frame of {len} bytes: max_disk_bytes has room for {room} at most");
        Err(Error::MessageSize { reason })
    }

    /// The part of a metadata slot that comes before the records.
    pub fn head_bytes(&self) -> usize {
        self.fixed_bytes + self.marks_room
    }

    /// The length of a metadata file with room for so many records.
    pub fn metadata_len(&self, records: usize) -> u64 {
        metadata_file::len_for(self.head_bytes() + records * RECORD_BYTES)
    }

    pub fn min_metadata_len(&self) -> u64 {
        self.metadata_len(self.consumers * MIN_RECORDS)
    }

    /// For how many records a metadata file of this length has room.
    pub fn records_in(&self, len: u64) -> usize {
        (metadata_file::slot_bytes(len.max(self.min_metadata_len())) - self.head_bytes())
            / RECORD_BYTES
    }

    /// The longest that the metadata file can become.
    pub fn max_metadata_len(&self, takes_compaction_reserve: bool) -> u64 {
        let for_compaction = match takes_compaction_reserve {
            true => 0,
            false => self.compaction_reserve().saturating_sub(self.bytes_of(Account::Compacting)),
        };
        self.bytes_of(Account::Metadata).saturating_add(self.free().saturating_sub(for_compaction))
    }

    pub(super) fn has_room_for_marks(&self, bytes: usize) -> bool {
        bytes <= self.marks_room
    }

    pub fn add_marks_room(&mut self) {
        self.marks_room += MARKS_STEP_BYTES;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAP: u64 = 1 << 20;

    /// A queue with the smallest metadata, and so many bytes free.
    fn cap(config: Config, free: u64, messages: u64) -> Cap {
        let config = Config { max_disk_bytes: Some(CAP), ..config };
        let mut cap = Cap { messages, ..Cap::new(&config, &Settings::default(), 0) };
        cap.set(Account::Metadata, 8192);
        cap.set(Account::Segments, CAP - 8192 - free);
        cap
    }

    fn with_compaction(compaction: bool) -> Config {
        Config { compaction, ..Config::default() }
    }

    #[test]
    fn the_reserve_grows_with_the_messages_up_to_a_sixth_of_the_cap() {
        let excess = |compaction, messages| {
            cap(with_compaction(compaction), 0, messages).excess(Growth::default())
        };
        assert_eq!([10, 200, 100_000].map(|messages| excess(false, messages)), [0, 8192, CAP / 6]);
        assert_eq!([10, 100_000].map(|messages| excess(true, messages)), [CAP / 8, CAP / 6]);
    }

    #[test]
    fn puts_and_bad_files_leave_the_room_that_a_compaction_needs() {
        let mut cap = cap(with_compaction(true), CAP / 8, 1);
        assert_eq!((cap.excess(Growth::bytes(1)), cap.max_metadata_len(false)), (1, 8192));
        assert!(!cap.reserve(Account::Quarantine, 1));
        assert!(!cap.reserve(Account::Compacting, CAP / 8 + 1));
        assert!(cap.reserve(Account::Compacting, CAP / 8));
        assert_eq!((cap.used(), cap.excess(Growth::default())), (CAP, 0));
    }

    #[test]
    fn a_queue_that_drops_gets_its_reserve_only_by_draining() {
        let config = Config { when_full: WhenFull::DropOldest, ..with_compaction(true) };
        let mut cap = cap(config, 100, 1);
        cap.waive_missing_reserve();
        assert_eq!(cap.excess(Growth::bytes(101)), 1);
        for freed in [CAP / 8 - 100, CAP / 8] {
            cap.resize_segment(freed, 0);
            cap.obtain_reserve();
            assert_eq!(cap.excess(Growth::bytes(CAP / 8 + 1)), 1);
        }
    }
}
