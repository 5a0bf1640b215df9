//! Values to text and back.

pub mod escape;
pub mod framing;
pub mod human;
pub mod json;
mod pieces;
pub mod table;
