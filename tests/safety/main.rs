//! What must hold for someone who has read no caveat, on the real disk and through the public API.

#[allow(dead_code, unused_imports, reason = "tests/features uses the rest")]
#[path = "../features/common.rs"]
mod common;
#[path = "../flushed/mod.rs"]
mod flushed;
#[path = "../queue/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "tests/queue uses the rest")]
mod support;

mod bad_files;
#[cfg(target_os = "linux")]
mod fork;
mod input;
#[cfg(feature = "encryption")]
mod keys;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(unix)]
mod links;
mod opening;
#[cfg(unix)]
mod ownership;
mod replay;
mod stats;
#[cfg(unix)]
mod text;
