//! The `diskq` tool, run as a user runs it.

#![cfg(feature = "cli")]

#[cfg(target_os = "linux")]
mod arrival;
#[cfg(unix)]
mod backup;
mod compression;
mod consumers;
mod dead_letters;
mod dump;
#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
mod fsync;
mod get;
mod go;
mod hostile_text;
mod keys;
mod limits;
mod lock;
#[cfg(target_os = "linux")]
mod memory;
mod mistakes;
#[cfg(unix)]
mod owner;
#[cfg(unix)]
mod permissions;
mod pipe;
mod put;
#[cfg(unix)]
mod redrive;
mod reports;
mod retries;
mod sandbox;
mod seek;
#[cfg(unix)]
mod served;
#[cfg(unix)]
mod served_put;
#[cfg(unix)]
mod signals;
#[cfg(unix)]
mod terminal;
// Here and in `fsync`, a library that the host's C compiler builds and glibc preloads injects faults.
#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
mod unreadable;
mod values;
