//! Turns a call that waits for ever into a failure. Nothing else in a run could wake it.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::Queue;

/// In real time. A call on the simulated disk takes microseconds.
const TIMEOUT: Duration = Duration::from_secs(20);

static CALLS: LazyLock<Mutex<HashMap<ThreadId, (Instant, Queue)>>> = LazyLock::new(|| {
    thread::spawn(close_stuck_queues);
    Mutex::default()
});

/// Makes a blocking call that the model says will not have to wait.
pub(super) fn without_waiting<T>(queue: &Queue, call: impl FnOnce() -> T) -> T {
    let caller = thread::current().id();
    CALLS.lock().unwrap().insert(caller, (Instant::now(), queue.clone()));
    let result = call();
    let entry = CALLS.lock().unwrap().remove(&caller);
    assert!(entry.is_some(), "P10: a call waits with nothing to wait for");
    result
}

fn close_stuck_queues() {
    loop {
        thread::sleep(Duration::from_secs(1));
        let mut calls = CALLS.lock().unwrap();
        let stuck = Vec::from_iter(calls.extract_if(|_, (start, _)| start.elapsed() > TIMEOUT));
        drop(calls);
        // Closing wakes the caller, which then reports the failure whatever the result is here.
        for (_, (_, queue)) in stuck {
            thread::spawn(move || queue.close());
        }
    }
}
