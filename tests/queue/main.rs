//! The library on the real disk, through its public API alone.
//!
//! With `DISKQ_TEST_MAPPED=1` and the feature `mmap`, the tests run with mapped appends.

mod basics;
mod batches;
mod cap;
mod channel;
mod damage;
mod expiry;
mod files;
#[path = "../flushed/mod.rs"]
mod flushed;
#[cfg(feature = "async")]
mod futures;
mod input;
mod kills;
mod later_formats;
mod lifecycle;
#[cfg(feature = "mmap")]
mod mapped;
mod metadata;
mod model;
mod replay;
mod retries;
mod startup;
mod stats;
mod support;
mod syncs;
mod threads;
