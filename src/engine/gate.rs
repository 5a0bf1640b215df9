//! A lock for slow work that both threads and tasks can wait for.

use std::sync::{Arc, Mutex, MutexGuard};

use event_listener::{Event, EventListener, Listener};

use super::lock;

/// Lets one caller through at a time, in one of two ways.
///
/// A [`Hold`] is for work as short as one write; others wait for it on a mutex, even tasks. A
/// [`Pass`] is for work as long as a sync; others get a listener to wait on as suits them.
#[derive(Default)]
pub(crate) struct Gate(Arc<Inner>);

#[derive(Default)]
struct Inner {
    is_passed: Mutex<bool>,
    returned: Event,
}

pub(crate) struct Hold<'a> {
    gate: &'a Gate,
    is_passed: MutexGuard<'a, bool>,
}

/// Can go to another thread with the work that it is for.
pub(crate) struct Pass(Arc<Inner>);

impl Gate {
    /// Fails with a listener that fires when the pass that is out comes back.
    pub fn hold(&self) -> Result<Hold<'_>, EventListener> {
        let is_passed = lock(&self.0.is_passed);
        if *is_passed { Err(self.0.returned.listen()) } else { Ok(Hold { gate: self, is_passed }) }
    }

    pub fn try_pass(&self) -> Result<Pass, EventListener> {
        self.hold().map(Hold::into_pass)
    }

    /// Blocks the thread until it has the pass.
    pub fn pass(&self) -> Pass {
        loop {
            match self.try_pass() {
                Ok(pass) => return pass,
                Err(listener) => listener.wait(),
            }
        }
    }
}

impl Hold<'_> {
    pub fn into_pass(mut self) -> Pass {
        *self.is_passed = true;
        Pass(self.gate.0.clone())
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        *lock(&self.0.is_passed) = false;
        self.0.returned.notify(usize::MAX);
    }
}
