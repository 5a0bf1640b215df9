//! What the tests share.

mod log_capture;
mod messages;
mod spool;
mod waiting;
mod wreck;

pub use std::time::{Duration, Instant};

pub use diskq::{BatchLimits, Delivery, Durability, Error, Options, Queue, WhenFull};

pub use self::messages::*;
pub use self::spool::*;
pub use self::waiting::*;
pub use self::wreck::*;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// Options under which the timer never fires, so that it hides no fault and changes no file.
pub fn untimed() -> Options {
    Options::new().sync_interval(HOUR)
}

/// Like [`untimed`], with segments that ten of [`message`] fill exactly.
pub fn ten_per_segment() -> Options {
    untimed().segment_bytes(frame_at(10) as u64)
}

/// Asserts that a result is the given variant of [`Error`], and returns the error's text.
macro_rules! assert_fails {
    ($result:expr, $variant:ident) => {
        match $result {
            Err(error @ Error::$variant { .. }) => error.to_string(),
            other => panic!("expected {}, got {other:?}", stringify!($variant)),
        }
    };
}
pub(crate) use assert_fails;

#[track_caller]
pub fn assert_mentions(text: &str, facts: &[&dyn ToString]) {
    for fact in facts.iter().map(|fact| fact.to_string()) {
        assert!(text.contains(&fact), "{text:?} does not mention {fact:?}");
    }
}

/// Asserts that every message of a queue that was empty at open is accounted for.
#[track_caller]
pub fn assert_accounted(queue: &Queue) {
    let stats = queue.stats();
    let lost = stats.dropped + stats.expired + stats.damaged + stats.cleared;
    assert_eq!(stats.puts, stats.acks + lost + stats.depth, "{stats:?}");
}

/// A command that runs one test of this binary, and nothing else, in a new process.
pub fn rerun(test: &str) -> std::process::Command {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture", "--test-threads=1"]);
    command
}
