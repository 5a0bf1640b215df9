//! Faults on a real file system that need neither root nor a mount.

mod backlog;
#[path = "../flushed/mod.rs"]
mod flushed;
#[cfg(unix)]
mod identity;
#[cfg(target_os = "linux")]
mod no_threads;
#[cfg(unix)]
mod permissions;
mod reports;
#[path = "../queue/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "tests/queue uses the rest")]
mod support;
#[cfg(windows)]
mod windows;
