//! The bytes on disk: bytes in, values out, no I/O. `docs/format.md` has the tables.
//!
//! Decoders trust nothing. A value that comes out of one is in range, so the layers above do
//! plain arithmetic on it.

pub(crate) mod envelope;
pub(crate) mod frame;
pub(crate) mod metadata;
pub(crate) mod names;
pub(crate) mod position;
pub(crate) mod segment;

#[cfg(test)]
mod tests;

/// Why bytes did not decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejected {
    /// They are torn, damaged or not ours.
    Unsound,
    /// They pass their checksums, but a later version wrote them.
    Unknown(Feature),
}

/// What a later version may bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Feature {
    #[error("format version {0}")]
    Version(u32),
    #[error("flags {0:#06x}")]
    Flags(u16),
}

/// Decoders read from slices, so their only I/O error is running out of bytes.
impl From<std::io::Error> for Rejected {
    fn from(_: std::io::Error) -> Self {
        Self::Unsound
    }
}

fn require(condition: bool) -> Result<(), Rejected> {
    if condition { Ok(()) } else { Err(Rejected::Unsound) }
}
