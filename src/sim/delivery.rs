//! Where one message stands with one consumer. What is true of the stored message is in the model.

use super::fault::Crash;
use super::model::{Moment, Tries};

/// Whether the queue holds a message as unacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Never,
    May,
    Must,
}

#[derive(Clone, Debug)]
pub(super) struct DeliveryState {
    pub now: Fate,
    after_kill: Fate,
    after_power_cut: Fate,
    /// It has a reason to be gone that is not the loss of its put.
    pub is_excused: bool,
    pub tries: Tries,
}

impl DeliveryState {
    /// The state during a put.
    pub fn new() -> Self {
        Self {
            now: Fate::May,
            after_kill: Fate::May,
            after_power_cut: Fate::May,
            is_excused: false,
            tries: Tries::default(),
        }
    }

    /// The state with a new consumer, which starts with what any of `others` has not acked.
    pub fn union<'a>(others: impl Iterator<Item = &'a Self>) -> Self {
        let mut union = Self::new();
        union.replace_fate(Fate::May, Fate::Never);
        for other in others {
            union.now = union.now.max(other.now);
            union.after_kill = union.after_kill.max(other.after_kill);
            union.after_power_cut = union.after_power_cut.max(other.after_power_cut);
            union.is_excused |= other.is_excused;
            union.tries.may_be_pending |= other.tries.may_be_pending;
        }
        union
    }

    /// Its put has returned `Ok`.
    pub fn accept(&mut self) {
        (self.now, self.after_kill) = (Fate::Must, Fate::Must);
    }

    /// It is gone, and no crash brings it back.
    pub fn refuse(&mut self) {
        self.leave();
        self.sync();
    }

    /// From now on it may be there or not.
    pub fn doubt(&mut self) {
        self.is_excused = true;
        self.replace_fate(Fate::Must, Fate::May);
    }

    /// It is gone, but a crash may bring it back.
    pub fn leave(&mut self) {
        self.doubt();
        self.now = Fate::Never;
    }

    /// The record of its ack and its attempts is lost.
    pub fn forget_ack(&mut self) {
        self.replace_fate(Fate::Never, Fate::May);
        self.tries.may_restart();
    }

    /// A seek has durably started it afresh.
    pub fn restart_as(&mut self, fate: Fate) {
        *self = Self { now: fate, is_excused: true, tries: self.tries.restarted(), ..Self::new() };
        self.sync();
    }

    fn replace_fate(&mut self, old: Fate, new: Fate) {
        for fate in [&mut self.now, &mut self.after_kill, &mut self.after_power_cut] {
            *fate = if *fate == old { new } else { *fate };
        }
    }

    /// Its frame is on the disk.
    pub fn sync_put(&mut self) {
        if self.now == Fate::Must {
            self.after_power_cut = Fate::Must;
        }
    }

    /// No crash changes it any more.
    pub fn sync(&mut self) {
        (self.after_kill, self.after_power_cut) = (self.now, self.now);
        self.tries.sync();
    }

    pub fn crash(&mut self, crash: Crash) {
        self.now = if crash == Crash::Kill { self.after_kill } else { self.after_power_cut };
        self.after_kill = self.now;
        self.tries.crash();
    }

    /// Whether a get must not pass over it.
    pub fn is_due(&self, moment: &Moment) -> bool {
        self.now == Fate::Must && !self.tries.may_wait(moment)
    }

    /// Whether a checkpoint may list it as pending.
    pub fn may_be_pending(&self) -> bool {
        self.now != Fate::Never && self.tries.may_be_pending
    }
}
