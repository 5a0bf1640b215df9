//! Values to text and back, with no I/O.

pub mod escape;
pub mod framing;
pub mod human;
pub mod json;
pub mod table;
