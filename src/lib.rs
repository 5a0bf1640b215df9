#![doc = include_str!("../docs/guide.md")]
#![cfg_attr(not(feature = "mmap"), forbid(unsafe_code))]
#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]
#![warn(clippy::print_stdout, clippy::print_stderr)]

// docs/architecture.md describes each module.

// The public types.
mod adapters;
mod config;
mod delivery;
mod error;
mod message;
mod options;
mod queue;
mod stats;

// An open queue: how it begins and ends, and its three parts.
mod close;
mod consumer;
mod engine;
mod log;
mod open;
mod upkeep;

// From the machine to values.
mod format;
mod recovery;
mod sys;
mod text;

// Users of the parts above.
#[cfg(feature = "control")]
pub mod control;
pub mod go;
pub mod inspect;
mod redrive;
#[cfg(feature = "sim")]
#[doc(hidden)]
pub mod sim;

pub use crossbeam_channel;

#[cfg(feature = "async")]
pub use crate::adapters::Deliveries;
pub use crate::adapters::{Batch, BatchLimits, BufferedChannel, BufferedIter};
#[cfg(feature = "compression")]
pub use crate::config::Compression;
pub use crate::config::{Durability, WhenFull};
pub use crate::consumer::{Consumer, Seek, Sought};
pub use crate::delivery::Delivery;
pub use crate::error::{Error, Result};
pub use crate::format::dead_letter::DeadLetter;
pub use crate::message::Message;
pub use crate::options::Options;
pub use crate::queue::Queue;
pub use crate::stats::{Recovery, Stats};

/// Compiles and runs the README's code.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
