//! `diskq::inspect` tells what an owner would find, and disturbs nothing.

mod findings;
mod fixture;
mod live;
mod snapshots;
