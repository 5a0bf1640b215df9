//! Reaches a running queue from another process. It needs the Cargo feature `control`.
//!
//! The queue's owner calls [`serve`]. A [`Client`] can then put to the queue, and so can the `diskq`
//! tool, which can also redrive, retry, seek, remove and clear.
//!
//! ```
//! # #[cfg(unix)] {
//! use diskq::{Queue, control};
//!
//! # let dir = tempfile::tempdir()?;
//! let jobs = Queue::open(&dir, "jobs")?;
//! let _server = control::serve(&jobs)?;
//!
//! // In another process:
//! control::Client::connect(&dir, "jobs")?.put("resize 17.png")?;
//!
//! assert_eq!(&jobs.get()?[..], b"resize 17.png");
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The way in is the Unix socket `NAME.diskq.sock` in the queue's directory. Only those who may write
//! the queue's files can connect. They act with the owner's options and keys, so they can also read an
//! encrypted queue. On Windows, [`serve`] and [`Client::connect`] return an error.
//!
//! | Limit | Value |
//! |---|---|
//! | Connections | 128. A further client gets an error. |
//! | One request | The owner's `max_message_bytes`, but at least 4 MiB. |
//! | A client that stalls within a request or an answer | It is disconnected after 30 s. |
//! | The socket's path | Any length on Linux, and about 100 bytes elsewhere. |

#![cfg_attr(not(unix), allow(dead_code))]

// From the bytes on the wire to the two ends.
mod fault;
mod protocol;

mod link;
mod session;

mod client;
mod pipeline;
mod redrive;

#[cfg(unix)]
mod server;
#[cfg(unix)]
mod socket;
#[cfg(not(unix))]
mod unsupported;

pub use self::client::Client;
pub use self::pipeline::Pipeline;
pub use self::redrive::Selection;
#[cfg(unix)]
pub use self::server::{Server, serve};
#[cfg(feature = "sim")]
#[doc(hidden)]
pub use self::session::converse;
#[cfg(not(unix))]
use self::unsupported as socket;
#[cfg(not(unix))]
pub use self::unsupported::{Server, serve};
