//! A persistent FIFO queue on disk, for a service to embed as its durable buffer.
//!
//! ```
//! # let spool = tempfile::tempdir()?;
//! # fn send(_: &[u8]) -> std::io::Result<()> { Ok(()) }
//! let queue = diskq::Queue::open(&spool, "events")?;
//! queue.put(b"hello")?;
//!
//! let message = queue.get()?;
//! send(&message)?;
//! message.ack()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A message stays in the [`Queue`] until its [`Delivery`] is acked, so it arrives at least once.
//! After a crash or damage, `open` needs no manual step. One process owns a queue at a time, and
//! any number of its threads may put and get.
//!
//! | Feature | Adds |
//! |---|---|
//! | `async` | `put_async`, `get_async`, `stream` and their kin, for any executor |
//! | `cli` | the `diskq` tool |
//!
//! [`inspect`] reads a queue while its owner runs, and [`go`] moves a backlog in from go-diskqueue.
//!
//! # Choosing a durability
//!
//! | [`Durability`] | A returned put survives | Choose it when |
//! |---|---|---|
//! | `Flushed`, the default | the death of the process; a power cut, a second later | the last second can be lost or sent again, as with logs |
//! | `Synced` | a power cut | you tell someone else that you have it, as a webhook receiver does |
//!
//! `Synced` costs a sync, which concurrent puts share, as do the messages of a
//! [`put_batch`](Queue::put_batch). Between the two lie [`sync_every`](Options::sync_every) and a
//! [`sync`](Queue::sync) of your own.
//!
//! Under either, an ack is recorded by the next checkpoint, and a crash before that brings its
//! message back. A receiver can drop such duplicates by [`Queue::uid`] and [`Delivery::id`]. A
//! producer that may repeat itself after a restart uses [`put_from`](Queue::put_from).
//!
//! # A clean shutdown
//!
//! 1. Stop the producers, or call [`finish`](Queue::finish), after which their puts fail.
//! 2. Wait for the consumers. After `finish`, their gets return [`Error::Closed`] once all is acked.
//! 3. Call [`close`](Queue::close), and check its result.
//!
//! Cut the second step short if you must: what is unacked comes back at the next open.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! let queue = diskq::Queue::open(&dir, "events")?;
//! let messages = queue.clone();
//! let consumer = std::thread::spawn(move || loop {
//!     match messages.get() {
//!         Ok(message) => message.ack()?,
//!         Err(diskq::Error::Closed) => return Ok(()),
//!         Err(error) => return Err(error),
//!     }
//! });
//! queue.put("the last one")?;
//!
//! queue.finish();
//! consumer.join().expect("the consumer panicked")?;
//! queue.close()?;
//! assert_eq!(queue.stats().acks, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Poison messages
//!
//! A message that is nacked or dropped comes again at once, ahead of the others. So back off with
//! [`retry_after`](Delivery::retry_after), which lets the others flow, and after some
//! [`attempts`](Delivery::attempts) move it to a second queue.
//!
//! ```
//! # use std::time::Duration;
//! # let dir = tempfile::tempdir()?;
//! # fn handle(_: &[u8]) -> Result<(), ()> { Err(()) }
//! let options = diskq::Options::new().durability(diskq::Durability::Synced);
//! let (jobs, dead) = (options.open(&dir, "jobs")?, options.open(&dir, "jobs.dead")?);
//! jobs.put("never works")?;
//!
//! while jobs.depth() > 0 {
//!     let job = jobs.get()?;
//!     match (handle(&job), job.attempts()) {
//!         (Ok(()), _) => job.ack()?,
//!         (Err(_), attempts @ ..3) => job.retry_after(Duration::from_millis(10 << attempts)),
//!         (Err(_), _) => {
//!             // In this order, a crash between the two repeats the job and cannot lose it.
//!             dead.put(&job)?;
//!             job.ack()?;
//!         }
//!     }
//! }
//! assert_eq!(dead.depth(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Attempts are stored by checkpoints. If a message may kill the process, call `sync` between the
//! get and the work, so that the attempt counts.
//!
//! # The cap
//!
//! Without a cap, a queue grows until the disk is full. Puts then fail, and it still drains.
//! [`max_disk_bytes`](Options::max_disk_bytes) bounds its files, and [`WhenFull`] says whether a
//! put then waits, fails or drops the oldest messages. [`max_age`](Options::max_age) removes what
//! is too old to be of use.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! let options = diskq::Options::new().max_disk_bytes(1 << 20);
//! let queue = options.when_full(diskq::WhenFull::DropOldest).open(&dir, "metrics")?;
//! for _ in 0..2000 {
//!     queue.put([0; 1000])?;
//! }
//! let stats = queue.stats();
//! assert!(stats.disk_bytes <= 1 << 20);
//! assert_eq!(stats.dropped + stats.depth, 2000);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Room comes back a segment at a time, and a segment is at most an eighth of the cap, or one
//! larger put. So one message that is never acked holds that much. Segments from before the cap
//! may be larger, and `DropOldest` drops those whole too: drain a backlog before you give it a cap
//! below its size.
//!
//! # Typed messages
//!
//! A message is bytes; encode it as you like. A backlog outlives the program that wrote it, so
//! choose an encoding that your next version can read, and treat a message that does not decode as
//! poison.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! # let queue = diskq::Queue::open(&dir, "readings")?;
//! queue.put(serde_json::to_vec(&("boiler", 71.5))?)?;
//!
//! let message = queue.get()?;
//! let (sensor, celsius): (String, f64) = serde_json::from_slice(&message)?;
//! assert_eq!((sensor.as_str(), celsius), ("boiler", 71.5));
//! message.ack()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What to alert on
//!
//! | In [`Stats`] | Means |
//! |---|---|
//! | `oldest` is long ago | The consumer is down or slow, or one message is stuck. |
//! | `disk_bytes` nears the cap or the disk's size | Puts are about to wait, fail or drop. |
//! | `dropped` or `expired` rises | Retention is removing messages that were never acked. |
//! | `damaged` rises | The disk or a person has destroyed messages. |
//! | `sync_failed` | The disk is failing. Puts fail until the queue is opened again. |
//! | `checkpoint_errors` rises | Acks are not being recorded, and space may not come back. |
//!
//! Losses and failures also go to the [`log`](::log) crate, under targets that start with `diskq`. A
//! logger that spools into a queue must leave those out: they may be logged from inside a put.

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
