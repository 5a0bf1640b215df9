//! Turns SIGINT and SIGTERM into a request to stop.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::failure::{Failure, Result};
use crate::stderr::Relay;

/// How often the main thread checks for a signal.
const TICK: Duration = Duration::from_millis(50);

/// Whether SIGINT or SIGTERM has been received.
#[derive(Clone)]
pub struct Signals(Arc<AtomicBool>);

impl Signals {
    pub fn catch() -> Result<Self> {
        let flag = Arc::default();
        let cannot_catch = |error| Failure::new(format!("cannot catch signals: {error}"));
        for signal in [SIGINT, SIGTERM] {
            // A shell starts a background job with SIGINT ignored, so that Ctrl-C spares it.
            if !is_ignored(signal).map_err(cannot_catch)? {
                signal_hook::flag::register(signal, Arc::clone(&flag)).map_err(cannot_catch)?;
            }
        }
        // No signal can end a blocked write any more.
        Relay::start(Arc::clone(&flag)).map_err(cannot_catch)?;
        Ok(Self(flag))
    }

    pub fn are_received(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Calls `is_over` with a short timeout until it returns `true` or a signal is received.
    pub(super) fn wait(&self, mut is_over: impl FnMut(Duration) -> bool) {
        while !self.are_received() && !is_over(TICK) {}
    }
}

#[cfg(unix)]
#[allow(unsafe_code, reason = "neither std nor signal-hook can read a signal's action")]
fn is_ignored(signal: c_int) -> io::Result<bool> {
    // SAFETY: All zeros is a valid `sigaction`. Without a new action, the call only fills in `old`.
    let (status, old) = unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        (libc::sigaction(signal, std::ptr::null(), &raw mut old), old)
    };
    match status {
        0 => Ok(old.sa_sigaction == libc::SIG_IGN),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Windows itself keeps Ctrl-C from a process whose parent has it ignored.
#[cfg(not(unix))]
fn is_ignored(_: c_int) -> io::Result<bool> {
    Ok(false)
}
