#![doc = include_str!("../docs/guide.md")]
#![cfg_attr(not(feature = "mmap"), forbid(unsafe_code))]
#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]
#![warn(clippy::print_stdout, clippy::print_stderr)]

// Imports point down this list. docs/architecture.md describes each module.

// The edges.
pub mod go;
pub mod inspect;
#[cfg(feature = "sim")]
#[doc(hidden)]
pub mod sim;

// The public handles, and what they hand out.
mod api;

// One file for each call on an open queue.
mod calls;

// The parts of an open queue. Each owns its data and its lock.
mod checkpoint;
mod compaction;
mod consumer;
mod log;
mod retention;

// What the parts share.
mod age;
mod context;
mod quota;
mod timers;

// From files to values.
mod files;
mod recovery;

// The machine: files, clocks, locks and threads.
mod storage;
mod sync;

// Bytes, and plain values.
mod config;
mod error;
mod format;
mod message;
mod stats;
mod text;

pub use crossbeam_channel;

#[cfg(feature = "async")]
pub use crate::api::Deliveries;
pub use crate::api::{Batch, BatchLimits, Consumer, Delivery, Options, Queue};
pub use crate::calls::seek::{Seek, Sought};
#[cfg(feature = "compression")]
pub use crate::config::Compression;
pub use crate::config::{Durability, WhenFull};
pub use crate::error::{Error, Result};
pub use crate::message::Message;
pub use crate::stats::{Recovery, Stats};

/// Compiles and runs the README's code.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
