//! What a queue does with disk space: compaction, the cap and the floor, on the simulated disk.
//! The tool's use of the recorded limits is tested in `tests/tool`.

#![cfg(feature = "sim")]

mod common;
mod compaction;
#[cfg(feature = "compression")]
mod compression;
mod floor;
mod given_back;
mod impossible;
#[cfg(feature = "encryption")]
mod keys;
mod new_cap;
mod reserve;
