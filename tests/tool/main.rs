//! The `diskq` tool, run as a user runs it.

#![cfg(feature = "cli")]

mod get;
mod go;
#[cfg(target_os = "linux")]
mod memory;
mod mistakes;
mod pipe;
mod put;
mod reports;
mod sandbox;
#[cfg(unix)]
mod signals;
#[cfg(unix)]
mod terminal;
