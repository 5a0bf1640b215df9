//! Turns SIGINT and SIGTERM into a request to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::failure::{Failure, Result};

/// How often the main thread checks for a signal.
const TICK: Duration = Duration::from_millis(50);

/// Whether SIGINT or SIGTERM has been received.
#[derive(Clone)]
pub struct Signals(Arc<AtomicBool>);

impl Signals {
    pub fn catch() -> Result<Self> {
        let flag = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&flag))
                .map_err(|error| Failure::new(format!("cannot catch signals: {error}")))?;
        }
        Ok(Self(flag))
    }

    pub(super) fn are_received(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Calls `is_over` with a short timeout until it returns `true` or a signal is received.
    pub(super) fn wait(&self, mut is_over: impl FnMut(Duration) -> bool) {
        while !self.are_received() && !is_over(TICK) {}
    }
}
