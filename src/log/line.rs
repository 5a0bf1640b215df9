//! The puts that wait: first for their write, and then for their fsync. It does no I/O.
//!
//! The line owns each put's frame. So a put goes on whether or not its caller is polled.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::cap::Growth;
use super::put::Ids;
use crate::error::{Error, Result};
use crate::format::builder::EncodedFrame;
use crate::sys::{Caller, Reply};

pub(super) enum Answer {
    /// The line has work, and perhaps no leader.
    Lead,
    Done(Result<Ids>),
}

pub(super) struct Put {
    /// It rises along the line.
    pub ticket: u64,
    pub frame: EncodedFrame,
    /// The uptime until which it waits for room. It waits for one pass of the upkeep in any case.
    pub deadline: Duration,
    pub reply: Arc<Reply<Answer>>,
}

struct Written {
    /// It may return once the log is synced up to here.
    sequence: u64,
    ids: Ids,
    reply: Arc<Reply<Answer>>,
}

/// A write that has failed. Its puts get no answer until its bytes are gone from the disk.
pub(super) struct Torn {
    pub puts: Vec<Put>,
    pub error: Error,
}

/// What the first put in line lacks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shortage {
    pub(super) ticket: u64,
    pub growth: Growth,
    /// It is never refused, and nothing is dropped for it.
    pub waits_for_ever: bool,
}

#[derive(Default)]
pub(super) struct Line {
    pub waiting: VecDeque<Put>,
    written: VecDeque<Written>,
    pub torn: Option<Torn>,
    /// While this is set, the line waits for the upkeep.
    pub shortage: Option<Shortage>,
    pub has_leader: bool,
    /// To be sent once the lock has been released.
    pub answers: Vec<(Arc<Reply<Answer>>, Result<Ids>)>,
    next_ticket: u64,

    // The putters that an fsync releases usually come straight back. If the first of them began the
    // next fsync at once, the others would all miss it. So the leader waits a little for them.
    pub expected: usize,
    pub last_fsync: Duration,
    /// How many groups have been led.
    pub rounds: u64,
    /// A task that completes the group wakes it.
    pub sleeping_leader: Option<Waker>,
}

impl Line {
    pub fn new_put(&mut self, frame: EncodedFrame, deadline: Duration, caller: Caller) -> Put {
        self.next_ticket += 1;
        Put { ticket: self.next_ticket, frame, deadline, reply: Arc::new(Reply::new(caller)) }
    }

    #[inline]
    pub fn is_nobody_ahead(&self) -> bool {
        self.waiting.is_empty() && self.torn.is_none()
    }

    pub fn is_group_complete(&self) -> bool {
        self.waiting.len() >= self.expected
    }

    pub fn is_held_up(&self) -> bool {
        self.torn.is_some() || self.shortage.is_some()
    }

    pub fn has_writes(&self) -> bool {
        self.torn.is_some() || (!self.waiting.is_empty() && self.shortage.is_none())
    }

    pub fn needs_fsync(&self) -> bool {
        !self.written.is_empty()
    }

    /// The first put whose caller is a blocked thread.
    pub fn first_thread(&self) -> Option<&Reply<Answer>> {
        let unwritten = self.torn.iter().flat_map(|torn| &torn.puts).chain(&self.waiting);
        let written = self.written.iter().map(|put| &*put.reply);
        written.chain(unwritten.map(|put| &*put.reply)).find(|reply| reply.is_listening())
    }

    /// A put needs no more writing. With a `sequence`, it still needs an fsync.
    pub fn finish(&mut self, Put { reply, .. }: Put, ids: Ids, sequence: Option<u64>) {
        match sequence {
            Some(sequence) => self.written.push_back(Written { sequence, ids, reply }),
            None => self.answers.push((reply, Ok(ids))),
        }
    }

    /// The log is synced up to `sequence`.
    pub fn synced(&mut self, sequence: u64, took: Duration) {
        if self.needs_fsync() {
            (self.expected, self.last_fsync) = (self.written.len() + self.waiting.len(), took);
        }
        let covered = self.written.partition_point(|put| put.sequence <= sequence);
        self.answers.extend(self.written.drain(..covered).map(|put| (put.reply, Ok(put.ids))));
    }

    /// Fails a put that is not yet written. The later puts of its source fail too, so that no mark
    /// passes a missing message. `false` if it is not waiting.
    pub fn fail(&mut self, ticket: u64, error: &Error) -> bool {
        let nth = self.waiting.binary_search_by_key(&ticket, |put| put.ticket);
        let Some(failed) = nth.ok().and_then(|nth| self.waiting.remove(nth)) else { return false };
        self.shortage.take_if(|shortage| shortage.ticket == ticket);
        self.answers.push((failed.reply, Err(error.duplicate())));
        if let Some(mark) = failed.frame.mark() {
            self.waiting.retain(|put| {
                let has_same_source = put.frame.mark().is_some_and(|it| it.source == mark.source);
                let fails_too = has_same_source && put.ticket > ticket;
                if fails_too {
                    self.answers.push((put.reply.clone(), Err(error.duplicate())));
                }
                !fails_too
            });
        }
        true
    }

    pub fn fail_waiting(&mut self, error: &Error) {
        self.shortage = None;
        self.answers.extend(self.waiting.drain(..).map(|put| (put.reply, Err(error.duplicate()))));
    }

    /// `error` must say that the outcome is unknown.
    pub fn fail_all(&mut self, error: &Error) {
        self.waiting.extend(self.torn.take().into_iter().flat_map(|torn| torn.puts));
        self.fail_waiting(error);
        self.answers.extend(self.written.drain(..).map(|put| (put.reply, Err(error.duplicate()))));
    }

    /// The upkeep has done all that it can for the put with `ticket`. Refuses the puts that have waited
    /// until their deadlines, and returns the next deadline.
    pub fn time_out(&mut self, ticket: u64, now: Duration) -> Option<Duration> {
        let first = self.waiting.front().filter(|first| first.ticket == ticket)?;
        // If the first put leaves, the next one gets a pass of its own.
        let candidates = if first.deadline <= now { 1 } else { usize::MAX };
        let overdue = self.waiting.iter().take(candidates).filter(|put| put.deadline <= now);
        for ticket in Vec::from_iter(overdue.map(|put| put.ticket)) {
            self.fail(ticket, &Error::Full);
        }
        self.waiting.iter().map(|put| put.deadline).filter(|&deadline| deadline > now).min()
    }
}
