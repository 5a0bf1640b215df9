//! The bytes of each kind of file, and reading them. `docs/format.md` has the tables. Nothing here
//! knows of a running queue.
//!
//! Decoders trust nothing. A value that comes out of one is in range, so the layers above do
//! plain arithmetic on it.

pub(crate) mod builder;
pub(crate) mod chunk;
pub(crate) mod dead_letter;
pub(crate) mod encryption;
pub(crate) mod envelope;
pub(crate) mod frame;
pub(crate) mod go_names;
pub(crate) mod in_flight;
mod legacy;
pub(crate) mod metadata;
pub(crate) mod metadata_file;
pub(crate) mod names;
pub(crate) mod packed;
pub(crate) mod position;
pub(crate) mod quarantine;
pub(crate) mod records;
pub(crate) mod scanner;
pub(crate) mod search;
pub(crate) mod segment;
pub(crate) mod segment_file;
pub(crate) mod settings;
mod varint;

#[cfg(test)]
mod tests;

use std::collections::TryReserveError;
use std::io::ErrorKind;
use std::path::Path;

use self::encryption::KeyId;
use crate::error::Error;

/// Why bytes did not decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejected {
    /// They are torn, corrupted or not ours.
    Unsound,
    /// They pass their checksums, but this build cannot read them.
    Unknown(Feature),
    /// They pass their checksums, but are encrypted with a key that was not given.
    #[cfg_attr(not(feature = "encryption"), allow(dead_code))]
    NoKey(KeyId),
    /// There was not enough memory to find out.
    NoMemory,
}

/// What a later version, or a build with other Cargo features, may have written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Feature {
    #[error("format version {0}, which needs a later diskq")]
    Version(u32),
    #[error("flags {0:#06x}, which need a later diskq")]
    Flags(u16),
    #[error("compressed data, which needs diskq's Cargo feature \"compression\"")]
    Compression,
    #[error("encrypted data, which needs diskq's Cargo feature \"encryption\"")]
    #[cfg_attr(feature = "encryption", allow(dead_code))]
    Encryption,
}

impl Rejected {
    /// `None` for corruption, which is skipped and is no error.
    pub fn into_error(self, path: &Path) -> Option<Error> {
        let path = path.to_owned();
        match self {
            Self::Unsound => None,
            Self::Unknown(feature) => {
                Some(Error::UnsupportedFormat { path, feature: feature.to_string() })
            }
            Self::NoKey(id) => {
                let reason = format!("its key, with the fingerprint {id}, is missing or wrong");
                Some(Error::Key { path, reason })
            }
            Self::NoMemory => Some(Error::io("read", &path, ErrorKind::OutOfMemory.into())),
        }
    }
}

/// Decoders read from slices, so their only I/O error is running out of bytes.
impl From<std::io::Error> for Rejected {
    fn from(_: std::io::Error) -> Self {
        Self::Unsound
    }
}

impl From<TryReserveError> for Rejected {
    fn from(_: TryReserveError) -> Self {
        Self::NoMemory
    }
}

fn require(condition: bool) -> Result<(), Rejected> {
    if condition { Ok(()) } else { Err(Rejected::Unsound) }
}

/// A string of up to 255 bytes, behind its length.
fn write_name(out: &mut Vec<u8>, name: &str) {
    out.push(name.len() as u8);
    out.extend(name.as_bytes());
}

fn read_name(bytes: &mut &[u8]) -> Result<String, Rejected> {
    let len = byteorder::ReadBytesExt::read_u8(bytes)?.into();
    read_text(bytes, len).map(str::to_owned)
}

fn read_text<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a str, Rejected> {
    str::from_utf8(bytes.split_off(..len).ok_or(Rejected::Unsound)?).map_err(|_| Rejected::Unsound)
}
