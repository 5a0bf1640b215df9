//! The crash harness: the real engine on a simulated disk, held against a model.
//!
//! It serves this crate's tests and fuzzers, and is outside the compatibility promise. Unlike the
//! library, it panics: that is how it reports a broken promise.

#![allow(missing_docs, missing_debug_implementations)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod delivery;
mod descriptor;
mod disk;
mod fault;
mod forgery;
mod host;
mod lasting;
mod layout;
mod locks;
mod marks;
mod medium;
mod model;
pub mod race;
mod run;
mod scenario;
mod storage;
mod watchdog;

pub use self::disk::{DISK_BYTES, Disk};
pub use self::fault::{Crash, Fault};
pub use self::forgery::{Forgery, Mutation, Number, Offset, Width};
pub use self::lasting::{BLOCK_BYTES, BadBlock, Condition};
pub use self::run::{ClockJump, DirectoryChange, Lasting, Trace};
pub use self::scenario::{
    AtCap, Damage, DeadLetters, Extras, Owner, Scenario, Setup, Step, Target,
};
