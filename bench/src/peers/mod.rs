//! The contestants behind the feature `peers`, each set up as its own docs advise.
//!
//! In a `Flushed` row, each hands a put to the operating system before it returns. In a `Synced`
//! row, each syncs it.

mod fjall;
mod raft_engine;
mod sqlite;
mod walrus;

pub use self::fjall::Fjall;
pub use self::raft_engine::RaftEngine;
pub use self::sqlite::Sqlite;
pub use self::walrus::Walrus;
