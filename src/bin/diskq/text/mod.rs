//! Converts values to text, and parses them.

pub mod escape;
pub mod framing;
pub mod human;
pub mod json;
mod pieces;
pub mod seek_target;
pub mod table;
pub mod units;
