//! Numbers of variable length, in LEB128: seven bits a byte, lowest first.

use byteorder::ReadBytesExt;

use super::Rejected;

pub(super) fn write(out: &mut Vec<u8>, value: impl Into<u128>) {
    let mut value = value.into();
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub(super) fn read<T: TryFrom<u128>>(bytes: &mut &[u8]) -> Result<T, Rejected> {
    let mut value = 0;
    for shift in (0..70).step_by(7) {
        let byte = bytes.read_u8()?;
        value |= u128::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return narrow(value);
        }
    }
    Err(Rejected::Unsound)
}

pub(super) fn narrow<T: TryFrom<u128>>(value: u128) -> Result<T, Rejected> {
    value.try_into().map_err(|_| Rejected::Unsound)
}
