//! Turns a call that waits for ever into a failure. Nothing else in a run could wake it.

use std::cell::Cell;
use std::time::Duration;

/// In simulated time. It is longer than any wait for an unreadable block.
const TIMEOUT: Duration = Duration::from_secs(600);

thread_local!(static WAITED: Cell<Option<Duration>> = const { Cell::new(None) });

/// Makes a blocking call that the model says will not have to wait.
pub(super) fn without_waiting<T>(call: impl FnOnce() -> T) -> T {
    WAITED.set(Some(Duration::ZERO));
    let result = call();
    WAITED.set(None);
    result
}

/// The calling thread is about to let `time` pass.
pub(super) fn note_wait(time: Duration) {
    let waited = WAITED.take().map(|waited| waited.saturating_add(time));
    assert!(
        time < Duration::MAX && waited < Some(TIMEOUT),
        "P10: a call waits with nothing to wait for"
    );
    WAITED.set(waited);
}
