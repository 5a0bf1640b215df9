//! The library on the real disk, through its public API alone.

mod basics;
mod batches;
mod cap;
mod channel;
mod damage;
mod expiry;
mod files;
#[cfg(feature = "async")]
mod futures;
mod input;
mod kills;
mod later_formats;
mod lifecycle;
mod metadata;
mod model;
mod replay;
mod retries;
mod startup;
mod stats;
mod support;
mod syncs;
mod threads;
