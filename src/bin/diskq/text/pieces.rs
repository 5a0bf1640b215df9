//! Splits a message into pieces, so that encoding it takes a fixed amount of memory.

const PIECE_BYTES: usize = 16 << 10;

/// Splits `bytes` into pieces of at most 16 KiB, but never inside a UTF-8 character.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let is_boundary = |&at: &usize| bytes.get(at).is_none_or(|byte| byte & 0xc0 != 0x80);
        // A character has at most three continuation bytes, so a fourth one is invalid anyway.
        let end = (PIECE_BYTES - 3..=PIECE_BYTES).rev().find(is_boundary).unwrap_or(PIECE_BYTES);
        bytes.split_off(..end.min(bytes.len())).filter(|piece| !piece.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::escape::for_terminal;

    #[test]
    fn pieces_are_escaped_just_as_the_whole_is() {
        let endings =
            ["😀😀\u{9b}\u{202e}".as_bytes(), b"\xf0\x9f\x98\x80\x80\x80\x80\x80\xe2\x80"];
        for ending in endings {
            for start in PIECE_BYTES - 16..=PIECE_BYTES {
                let bytes = [&vec![b'a'; start], ending].concat();
                assert!(split(&bytes).all(|piece| piece.len() <= PIECE_BYTES));
                assert!(
                    split(&bytes).map(for_terminal).collect::<String>() == for_terminal(&bytes)
                );
            }
        }
    }
}
