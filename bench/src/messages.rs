//! The messages that are put, and the checks on those that come back.
//!
//! A message is fixed noise with a stamp at each end. A stamp holds the number of the thread that
//! put it and its place among that thread's messages.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

const STAMP_BYTES: usize = 8;
const PLACE_BITS: u32 = 48;

fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// Makes one thread's messages in one buffer, so that a timed put pays only for the stamps.
pub struct Source {
    buffer: Vec<u8>,
    size: usize,
    stamp: u64,
}

impl Source {
    pub fn new(thread: usize, size: usize, batch: usize) -> Self {
        Self { buffer: noise(size).repeat(batch), size, stamp: (thread as u64) << PLACE_BITS }
    }

    /// The next batch of messages, end to end.
    pub fn next(&mut self) -> &[u8] {
        for message in self.buffer.chunks_exact_mut(self.size) {
            let stamp = self.stamp.to_le_bytes();
            message[..STAMP_BYTES].copy_from_slice(&stamp);
            message[self.size - STAMP_BYTES..].copy_from_slice(&stamp);
            self.stamp += 1;
        }
        &self.buffer
    }
}

/// Fails unless each thread's messages come back once and in order.
pub struct Check {
    size: usize,
    /// What lies between the stamps, if that is checked too.
    body: Option<Vec<u8>>,
    /// Each thread's next place, or `None` where any will do.
    places: Vec<Option<u64>>,
    count: u64,
}

impl Check {
    /// Looks at the length and the stamps alone. Every timed get pays for this same check.
    pub fn cheap(size: usize) -> Self {
        Self { size, body: None, places: vec![Some(0)], count: 0 }
    }

    /// Looks at every byte.
    pub fn full(size: usize, threads: usize) -> Self {
        let body = noise(size)[STAMP_BYTES..size - STAMP_BYTES].to_vec();
        Self { size, body: Some(body), places: vec![Some(0); threads], count: 0 }
    }

    pub fn message(&mut self, message: &[u8]) -> Result<()> {
        let (thread, place) = self.stamp(message)?;
        let expected = self.places[thread].replace(place + 1).unwrap_or(place);
        ensure!(place == expected, "thread {thread}'s message {place} came, not {expected}");
        self.count += 1;
        Ok(())
    }

    /// Checks the message's bytes, and returns its thread and its place.
    #[inline]
    fn stamp(&self, message: &[u8]) -> Result<(usize, u64)> {
        let Self { size, count, .. } = *self;
        ensure!(message.len() == size, "message {count} has {} bytes, not {size}", message.len());
        let torn = || format!("message {count} is not what was put");
        let (head, rest) = message.split_first_chunk::<STAMP_BYTES>().with_context(torn)?;
        let (body, tail) = rest.split_last_chunk::<STAMP_BYTES>().with_context(torn)?;
        ensure!(head == tail && self.body.as_ref().is_none_or(|put| put == body), torn());

        let stamp = u64::from_le_bytes(*head);
        let thread = (stamp >> PLACE_BITS) as usize;
        ensure!(thread < self.places.len(), torn());
        Ok((thread, stamp % (1 << PLACE_BITS)))
    }

    /// Counts the first messages as seen, for a log that has recycled them.
    pub fn skip(&mut self, messages: u64) {
        if messages > 0 {
            self.count += messages;
            self.places.fill(None);
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn finish(self, put: u64) -> Result<()> {
        ensure!(self.count == put, "{put} messages were put, but {} came back", self.count);
        Ok(())
    }
}

/// Fails unless one thread's messages come back whole and at most once, in any order.
pub struct Unordered {
    check: Check,
    seen: BTreeSet<u64>,
}

impl Unordered {
    pub fn new(size: usize) -> Self {
        Self { check: Check::full(size, 1), seen: BTreeSet::new() }
    }

    pub fn message(&mut self, message: &[u8]) -> Result<()> {
        let (_, place) = self.check.stamp(message)?;
        ensure!(self.seen.insert(place), "message {place} came twice");
        Ok(())
    }

    /// Up to `dropped` of the messages may be missing.
    pub fn finish(self, put: u64, dropped: u64) -> Result<()> {
        let count = self.seen.len() as u64;
        ensure!(self.seen.last().is_none_or(|&last| last < put), "a message came that was not put");
        ensure!(
            count + dropped >= put,
            "of {put} messages, {count} came and {dropped} were dropped"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(spoil: impl FnOnce(&mut Vec<Vec<u8>>)) -> Result<()> {
        let mut source = Source::new(0, 32, 3);
        let mut messages = source.next().chunks(32).map(<[u8]>::to_vec).collect();
        spoil(&mut messages);
        let mut check = Check::full(32, 1);
        messages.iter().try_for_each(|message| check.message(message))?;
        check.finish(3)
    }

    #[test]
    fn only_the_messages_that_were_put_pass_the_check() {
        assert!(verdict(|_| {}).is_ok());
        assert!(verdict(|messages| messages.swap(1, 2)).is_err());
        assert!(verdict(|messages| messages.truncate(2)).is_err());
        assert!(verdict(|messages| messages[2] = messages[1].clone()).is_err());
        assert!(verdict(|messages| messages[1].push(0)).is_err());
        for byte in 0..32 {
            assert!(verdict(|messages| messages[1][byte] ^= 1).is_err(), "byte {byte}");
        }
    }

    #[test]
    fn any_order_passes_the_unordered_check_but_no_repeat_or_loss() {
        let batch = Source::new(0, 32, 4).next().to_vec();
        let verdict = |places: &[usize], dropped| {
            let mut check = Unordered::new(32);
            places.iter().try_for_each(|place| check.message(&batch[place * 32..][..32]))?;
            check.finish(3, dropped)
        };
        assert!(verdict(&[2, 0, 1], 0).is_ok());
        assert!(verdict(&[2, 0], 1).is_ok());
        assert!(verdict(&[2, 0], 0).is_err());
        assert!(verdict(&[2, 0, 1, 0], 0).is_err());
        assert!(verdict(&[3, 0, 1], 0).is_err());
    }
}
