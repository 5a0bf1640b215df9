//! Operating a running queue: dead-letter records, redrive and the control socket.

#[path = "../flushed/mod.rs"]
mod flushed;
#[path = "../queue/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "tests/queue uses the rest")]
mod support;

mod checks;
#[cfg(target_os = "linux")]
mod memory;
mod records;
mod redrive;
mod seeded;
mod settling;
#[cfg(all(feature = "control", unix))]
mod socket;
#[cfg(all(feature = "control", not(unix)))]
mod unsupported;
#[cfg(target_os = "linux")]
#[path = "../resources/usage.rs"]
#[allow(dead_code, reason = "tests/resources uses the rest")]
mod usage;
