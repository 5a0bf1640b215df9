//! A persistent FIFO queue on disk.

#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]
#![warn(clippy::print_stdout, clippy::print_stderr)]

// Imports point down this list.

// The edges, which nothing below knows of.
#[cfg(feature = "async")]
mod future;
pub mod go;
pub mod inspect;
#[cfg(feature = "sim")]
#[doc(hidden)]
pub mod sim;

// The handle, and what it hands out.
mod batch;
mod channel;
mod delivery;
mod options;
mod queue;

// The core: the engine joins the state to the files.
mod engine;

mod state;

mod files;

mod storage;

mod format;

// Plain values.
mod config;
mod error;
mod message;
mod stats;

pub use crossbeam_channel;

pub use crate::batch::{Batch, BatchLimits};
pub use crate::config::{Durability, WhenFull};
pub use crate::delivery::Delivery;
pub use crate::error::{Error, Result};
#[cfg(feature = "async")]
pub use crate::future::Deliveries;
pub use crate::message::Message;
pub use crate::options::Options;
pub use crate::queue::Queue;
pub use crate::stats::{Recovery, Stats};
