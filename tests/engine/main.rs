//! What must hold where two features of the engine meet. Most tests run on the simulated disk.

#![cfg(feature = "sim")]

#[allow(dead_code, unused_imports, reason = "tests/features uses the rest")]
#[path = "../features/common.rs"]
mod common;
#[path = "../flushed/mod.rs"]
mod flushed;
#[path = "../queue/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "tests/queue uses the rest")]
mod support;

mod channel;
#[cfg(feature = "compression")]
mod compression;
mod damage;
mod dead_letters;
mod expiry;
mod frozen;
#[cfg(feature = "async")]
mod line;
mod logger;
mod machine;
mod records;
mod suspects;
mod upkeep;
mod waits;
#[cfg(feature = "async")]
mod wakers;
