//! What a queue costs in threads, descriptors, memory, I/O and wake-ups.
//!
//! These are counted for a whole process, so most tests run again in a process of their own.

#![cfg(target_os = "linux")]

mod allocations;
mod costs;
#[path = "../flushed/mod.rs"]
mod flushed;
mod io;
mod memory;
#[path = "../queue/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "tests/queue uses the rest")]
mod support;
mod threads;
mod usage;
mod waiters;
