//! The wrapping of a segment header and of a metadata slot: magic, version, length, checksum.
//!
//! It is the same in every format version, so any release can tell a later version from corruption.

use byteorder::{ByteOrder, LE};

use super::{Feature, Rejected, require};

pub(crate) type Magic = [u8; 8];

/// Only the latest is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Version {
    One = 1,
    Two = 2,
    #[default]
    Three = 3,
}

pub(crate) const PREFIX_BYTES: usize = 20;
const CHECKSUM_AT: usize = 16;

pub(crate) fn wrap(magic: &Magic, body: &[u8]) -> Vec<u8> {
    let mut bytes = [&[0; PREFIX_BYTES], body].concat();
    seal(magic, &mut bytes);
    bytes
}

/// Fills in the prefix, for which `bytes` have room before their body.
pub(crate) fn seal(magic: &Magic, bytes: &mut [u8]) {
    let (prefix, body) = bytes.split_at_mut(PREFIX_BYTES);
    prefix[..8].copy_from_slice(magic);
    LE::write_u32(&mut prefix[8..], Version::Three as u32);
    LE::write_u32(&mut prefix[12..], body.len() as u32);
    let checksum = checksum(&prefix[..CHECKSUM_AT], body);
    LE::write_u32(&mut prefix[CHECKSUM_AT..], checksum);
}

/// The length that the envelope at the start of `bytes` claims, prefix included.
pub(crate) fn claimed_len(magic: &Magic, bytes: &[u8]) -> Result<usize, Rejected> {
    require(bytes.len() >= PREFIX_BYTES && bytes.starts_with(magic))?;
    Ok(PREFIX_BYTES.saturating_add(LE::read_u32(&bytes[12..]) as usize))
}

/// The version and the body of the envelope at the start of `bytes`.
pub(crate) fn unwrap<'a>(magic: &Magic, bytes: &'a [u8]) -> Result<(Version, &'a [u8]), Rejected> {
    let body = bytes.get(PREFIX_BYTES..claimed_len(magic, bytes)?).ok_or(Rejected::Unsound)?;
    require(LE::read_u32(&bytes[CHECKSUM_AT..]) == checksum(&bytes[..CHECKSUM_AT], body))?;
    match LE::read_u32(&bytes[8..]) {
        1 => Ok((Version::One, body)),
        2 => Ok((Version::Two, body)),
        3 => Ok((Version::Three, body)),
        version => Err(Rejected::Unknown(Feature::Version(version))),
    }
}

fn checksum(prefix: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(prefix);
    hasher.update(body);
    hasher.finalize()
}
