//! Where one message stands with one consumer. What is true of the stored message is in the model.

use std::time::Duration;

use super::fault::Crash;

/// Whether the queue holds a message as unacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Must,
    May,
    Never,
}

#[derive(Clone, Debug)]
pub(super) struct DeliveryState {
    pub now: Fate,
    after_kill: Fate,
    after_power_cut: Fate,
    /// It has a reason to be gone that is not the loss of its put.
    pub is_excused: bool,
    /// The uptime before which it is held or retrying.
    pub busy_until: Duration,
    attempts: Attempts,
}

/// How often a message has been handed out.
#[derive(Clone, Copy, Debug, Default)]
struct Attempts {
    synced: u32,
    least: u32,
    most: u32,
}

impl DeliveryState {
    /// The state during a put.
    pub fn new() -> Self {
        Self {
            now: Fate::May,
            after_kill: Fate::May,
            after_power_cut: Fate::May,
            is_excused: false,
            busy_until: Duration::ZERO,
            attempts: Attempts::default(),
        }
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
        self.attempts = Attempts { most: self.attempts.most, ..Attempts::default() };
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
        self.attempts.synced = self.attempts.least;
    }

    pub fn crash(&mut self, crash: Crash) {
        self.now = if crash == Crash::Kill { self.after_kill } else { self.after_power_cut };
        self.after_kill = self.now;
        (self.busy_until, self.attempts.least) = (Duration::ZERO, self.attempts.synced);
    }

    pub fn is_due(&self, uptime: Duration) -> bool {
        self.now == Fate::Must && self.busy_until <= uptime
    }

    /// Whether a checkpoint may list it as pending.
    pub fn may_be_pending(&self) -> bool {
        self.now != Fate::Never && self.attempts.most > 0
    }

    pub fn hand_out(&mut self, attempts: u32, uptime: Duration) {
        assert!(self.busy_until <= uptime, "a message is handed out while held or retrying");
        let Attempts { synced, least, most } = self.attempts;
        assert!((least + 1..=most + 1).contains(&attempts), "{attempts} attempts of {self:?}");
        self.busy_until = Duration::MAX;
        self.attempts = Attempts { synced, least: attempts, most: most.max(attempts) };
    }
}
