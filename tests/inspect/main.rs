//! `diskq::inspect` tells what an owner would find, and disturbs nothing.

mod findings;
mod fixture;
#[path = "../flushed/mod.rs"]
mod flushed;
mod live;
mod snapshots;
mod states;
