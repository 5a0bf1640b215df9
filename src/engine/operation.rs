//! Puts, gets and syncs are written once, as steps that never wait. A thread drives them with
//! [`Engine::run`]; a task drives the same steps and awaits between them.

use std::sync::Arc;
use std::time::Duration;

use event_listener::{EventListener, Listener};

use super::Engine;
use super::gate::{Gate, Pass, Return};
use crate::error::{Error, Result};
use crate::state::admission::Preparation;
use crate::state::backlog::Fetch;

pub(crate) trait Operation {
    type Output;

    /// Goes as far as it can with no wait, read or sync. `chore` is the result of the chore that
    /// the last step asked for, or `Ok`. An operation may be dropped between any two steps.
    fn step(&mut self, chore: Result<()>) -> Result<Step<Self::Output>>;
}

pub(crate) enum Step<T> {
    Done(T),
    /// Step again when the listener fires or the time is over. [`FOREVER`] needs no timer.
    Wait(EventListener, Duration),
    /// Step again when the pass of a gate has come back.
    Behind(Arc<Return>),
    /// Run the chore, even if the operation is dropped meanwhile, and step again.
    Run(Chore, Pass),
}

pub(crate) const FOREVER: Duration = Duration::MAX;

/// Timers overflow somewhere short of [`FOREVER`], and stepping again early does no harm.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(3600);

impl<T> Step<T> {
    /// Asks for `chore` if `gate` is free. Otherwise waits: whoever has it may do the work for us.
    pub(super) fn through(gate: &Gate, chore: Chore) -> Self {
        match gate.try_pass() {
            Ok(pass) => Self::Run(chore, pass),
            Err(comes_back) => Self::Behind(comes_back),
        }
    }
}

/// Work that waits for the disk. Each comes with the pass of its gate.
pub(crate) enum Chore {
    Prepare(Preparation),
    /// Undo the write that failed with this error.
    CutBack(Error),
    SyncData,
    Checkpoint,
    Read(Fetch),
}

impl Engine {
    /// Drives an operation on this thread, which also does its chores.
    #[inline]
    pub fn run<O: Operation>(&self, mut operation: O) -> Result<O::Output> {
        let mut outcome = Ok(());
        loop {
            outcome = match operation.step(outcome)? {
                Step::Done(output) => return Ok(output),
                Step::Run(chore, pass) => self.run_chore(chore, &pass),
                Step::Behind(comes_back) => {
                    comes_back.wait();
                    Ok(())
                }
                Step::Wait(listener, patience) => {
                    listener.wait_timeout(patience.min(LONGEST_WAIT));
                    Ok(())
                }
            };
        }
    }

    pub fn run_chore(&self, chore: Chore, pass: &Pass) -> Result<()> {
        match chore {
            Chore::Prepare(preparation) => self.prepare(preparation, pass),
            Chore::CutBack(error) => self.cut_back(error, pass),
            Chore::SyncData => self.sync_group(pass),
            Chore::Checkpoint => self.routine_checkpoint(pass),
            Chore::Read(fetch) => self.read(&fetch, pass),
        }
    }
}

/// A time limit that starts when it is first asked, so that a call that never waits reads no clock.
pub(super) struct Countdown {
    length: Duration,
    start: Option<Duration>,
}

impl Countdown {
    pub fn new(length: Duration) -> Self {
        Self { length, start: None }
    }

    /// `None` once the time is over.
    pub fn remaining(&mut self, engine: &Engine) -> Option<Duration> {
        let remaining = match self.length {
            Duration::ZERO | FOREVER => self.length,
            length => {
                let now = engine.uptime();
                length.saturating_sub(now - *self.start.get_or_insert(now))
            }
        };
        Some(remaining).filter(|remaining| !remaining.is_zero())
    }
}
