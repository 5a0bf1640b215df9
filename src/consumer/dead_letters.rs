//! What a consumer with a dead-letter queue keeps track of: when its dead messages are next moved, and
//! which of them that queue refuses. [`upkeep::mover`](crate::upkeep) moves them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::backlog::Backlog;
use super::states::{Record, State};
use super::suspects::Suspects;
use crate::format::position::Id;

/// Moves are this far apart, so that messages which die one after another share an fsync.
const MOVE_INTERVAL: Duration = Duration::from_millis(100);
/// How often a dead-letter queue that is full, or has an I/O error, is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const MAX_BATCH_MESSAGES: usize = 4096;

/// The user's words for why a message has failed. The messages of a batch share them.
pub(crate) type FailureReason = Arc<Box<str>>;

pub(crate) struct DeadLetters {
    pub max_failures: u32,
    /// Those of the dead messages.
    pub reasons: BTreeMap<Id, FailureReason>,
    pub(super) suspects: Suspects,
    next_move: NextMove,
    /// Dead messages that the dead-letter queue can never take.
    refused: BTreeSet<Id>,
    /// A crash before the next checkpoint would repeat a dead letter, or blame an innocent suspect.
    pub needs_checkpoint: bool,
}

/// The times are uptimes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum NextMove {
    /// There is nothing to move. The next move starts no earlier than this.
    NotBefore(Duration),
    At(Duration),
    /// The last move has failed, and this is when it is tried again.
    RetryAt(Duration),
    /// The dead-letter queue takes no more puts.
    Never,
}

/// How a move has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MoveEnd {
    Done,
    Failed,
    TargetClosed,
}

impl DeadLetters {
    /// Whether a move is on its way that `finish` should wait for.
    pub(super) fn is_moving(&self) -> bool {
        matches!(self.next_move, NextMove::At(_))
    }

    /// Whether the last move has failed.
    pub fn is_failing(&self) -> bool {
        matches!(self.next_move, NextMove::RetryAt(_) | NextMove::Never)
    }

    /// The uptime of the next move.
    pub fn next_move(&self) -> Option<Duration> {
        match self.next_move {
            NextMove::At(uptime) | NextMove::RetryAt(uptime) => Some(uptime),
            NextMove::NotBefore(_) | NextMove::Never => None,
        }
    }

    #[inline]
    pub(super) fn hold(&mut self, id: Id, is_suspect: bool) {
        self.suspects.hold(id, is_suspect);
        // With the acks before it recorded, the next start tries it first. Otherwise a process that
        // is killed again and again at about the same point would blame whatever lies there.
        self.needs_checkpoint |= is_suspect;
    }

    /// `oldest` is the first message that may be unacked.
    pub(super) fn begin_checkpoint(&mut self, oldest: Id) {
        self.needs_checkpoint = false;
        self.refused = self.refused.split_off(&oldest);
        self.suspects.begin_checkpoint(oldest);
    }
}

impl Backlog {
    /// From now on, messages that fail so often are dead. A second call keeps the suspects and the
    /// reasons of the first, and tries every dead message again.
    pub fn set_dead_letters(&mut self, max_failures: u32, suspects: Suspects) {
        let earlier = self.dead_letters.take().map(|earlier| (earlier.suspects, earlier.reasons));
        let (suspects, reasons) = earlier.unwrap_or((suspects, BTreeMap::new()));
        self.dead_letters = Some(Box::new(DeadLetters {
            max_failures,
            reasons,
            suspects,
            next_move: NextMove::NotBefore(Duration::ZERO),
            refused: BTreeSet::new(),
            needs_checkpoint: false,
        }));
        self.states.bury(max_failures);
        if !self.states.dead().is_empty() {
            self.note_death();
        }
    }

    pub(super) fn note_death(&mut self) {
        self.has_changed = true;
        if let Some(dead_letters) = &mut self.dead_letters
            && let NextMove::NotBefore(uptime) = dead_letters.next_move
        {
            dead_letters.next_move = NextMove::At(uptime);
            self.must_wake_upkeep = true;
        }
    }

    /// The next messages to move. After a failure, one shows whether the others are worth reading.
    pub fn dead_to_move(&self) -> Vec<Record> {
        let Some(dead_letters) = &self.dead_letters else { return Vec::new() };
        let limit = if dead_letters.is_failing() { 1 } else { MAX_BATCH_MESSAGES };
        let ids = self.states.dead().difference(&dead_letters.refused).take(limit);
        ids.filter_map(|&id| Some(self.states.returned(id)?.0)).collect()
    }

    /// A message that was dead in `epoch` is synced in the dead-letter queue. It may have been
    /// removed, or sought past, since then.
    pub fn ack_dead_letter(&mut self, epoch: u64, id: Id) {
        if self.epochs.is_valid(epoch, id) && self.states.state(id) == Some(State::Dead) {
            // It stays in the in-flight file, in case of a crash before a checkpoint has this ack.
            self.remove_record(id);
            self.counters.acks += 1;
            self.counters.dead_lettered += 1;
        }
        if let Some(dead_letters) = &mut self.dead_letters {
            (dead_letters.needs_checkpoint, self.must_wake_upkeep) = (true, true);
        }
    }

    pub fn refuse_dead_letter(&mut self, id: Id) {
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.refused.insert(id);
        }
    }

    /// Decides when the next move is. `is_cut_short` means that this one left out messages that were
    /// dead when it began.
    pub fn end_move(&mut self, end: MoveEnd, is_cut_short: bool) {
        let now = self.log.clock.uptime();
        let Some(dead_letters) = &mut self.dead_letters else { return };
        let has_more = self.states.dead().difference(&dead_letters.refused).next().is_some();
        dead_letters.next_move = match end {
            MoveEnd::TargetClosed => NextMove::Never,
            _ if !has_more => NextMove::NotBefore(now + MOVE_INTERVAL),
            MoveEnd::Failed => NextMove::RetryAt(now + RETRY_INTERVAL),
            MoveEnd::Done if is_cut_short => NextMove::At(now),
            MoveEnd::Done => NextMove::At(now + MOVE_INTERVAL),
        };
    }

    /// How many dead messages a move could take.
    pub fn movable_dead(&self) -> usize {
        let refused = self.dead_letters.as_ref().map(|dead_letters| &dead_letters.refused);
        refused.map_or(0, |refused| self.states.dead().difference(refused).count())
    }
}
