//! What the tests share.

pub mod log_capture;
mod messages;
mod process;
mod spool;
mod waiting;
mod wreck;

pub use std::time::{Duration, Instant};

pub use diskq::{BatchLimits, Delivery, Durability, Error, Options, Queue, WhenFull};

pub use self::messages::*;
pub use self::process::*;
pub use self::spool::*;
pub use self::waiting::*;
pub use self::wreck::*;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// Whether `DISKQ_TEST_MAPPED` asks for the tests to run with mapped appends.
pub fn is_mapped_run() -> bool {
    std::env::var_os("DISKQ_TEST_MAPPED").is_some_and(|value| !value.is_empty() && value != "0")
}

/// The default options, but `Flushed`, and with mapped appends in a [mapped run](is_mapped_run).
pub fn defaults() -> Options {
    #[cfg(feature = "mmap")]
    return crate::flushed::flushed().mapped_appends(is_mapped_run());
    #[cfg(not(feature = "mmap"))]
    {
        assert!(!is_mapped_run(), "DISKQ_TEST_MAPPED needs the feature mmap");
        crate::flushed::flushed()
    }
}

/// Options under which the timer never fires, so that it hides no fault and changes no file.
pub fn untimed() -> Options {
    defaults().sync_interval(HOUR)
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
