//! Consumers, retries, dead letters and the other features, on the real disk, through the public API alone.

#[path = "../flushed/mod.rs"]
mod flushed;
#[path = "../queue/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "tests/queue uses the rest")]
mod support;

mod common;
mod compaction;
#[cfg(feature = "compression")]
mod compression;
mod consumer_names;
mod consumers;
mod dead_letters;
mod edges;
#[cfg(feature = "encryption")]
mod encryption;
mod formats;
mod inspection;
mod poison;
mod remove;
mod retention;
mod retries;
#[cfg(feature = "encryption")]
mod secrecy;
mod seek;
