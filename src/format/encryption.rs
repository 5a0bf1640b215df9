//! The encryption of a frame's content with XChaCha20-Poly1305.
//!
//! Encrypted content is the key's fingerprint, a random nonce, the ciphertext and the tag. A nonce
//! that was derived from the frame's position would repeat after a failed write, or in a copy of
//! the directory.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::Range;

use byteorder::{LE, ReadBytesExt};

pub(crate) use self::keys::Keys;
use super::{Rejected, require};

pub(crate) type Nonce = [u8; 24];

/// What stands before the ciphertext.
pub(crate) const PREFIX_BYTES: usize = 8 + size_of::<Nonce>();
pub(super) const TAG_BYTES: usize = 16;

/// A key's fingerprint, from which the key cannot be worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyId(NonZeroU64);

impl KeyId {
    pub fn new(number: u64) -> Option<Self> {
        NonZeroU64::new(number).map(Self)
    }

    pub fn get(self) -> u64 {
        self.0.get()
    }

    /// The key that encrypted `content`.
    pub(super) fn of(mut content: &[u8]) -> Result<Self, Rejected> {
        require(content.len() >= PREFIX_BYTES + TAG_BYTES)?;
        Self::new(content.read_u64::<LE>()?).ok_or(Rejected::Unsound)
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What encrypts one frame.
#[derive(Clone, Copy)]
pub(crate) struct Sealer<'a> {
    pub keys: &'a Keys,
    pub key: KeyId,
    pub nonce: Nonce,
}

impl Sealer<'_> {
    /// Encrypts `bytes[start..]`, whose first [`PREFIX_BYTES`] are left free for the prefix.
    pub(super) fn seal(&self, bytes: &mut Vec<u8>, start: usize) -> Result<(), Rejected> {
        let (prefix, plaintext) = bytes[start..].split_at_mut(PREFIX_BYTES);
        prefix[..8].copy_from_slice(&self.key.get().to_le_bytes());
        prefix[8..].copy_from_slice(&self.nonce);
        let tag = self.keys.encrypt(self.key, &self.nonce, plaintext)?;
        bytes.reserve_exact(TAG_BYTES);
        bytes.extend(tag);
        Ok(())
    }
}

/// Decrypts `bytes[content]` in place, and returns where the plaintext lies. A tag that fails under
/// the right key is corruption.
pub(super) fn open(
    keys: &Keys,
    bytes: &mut [u8],
    content: Range<usize>,
) -> Result<Range<usize>, Rejected> {
    let stored = &mut bytes[content.clone()];
    let key = KeyId::of(stored)?;
    let (nonce, rest) = stored[8..].split_first_chunk_mut().ok_or(Rejected::Unsound)?;
    let (text, tag) = rest.split_last_chunk_mut().ok_or(Rejected::Unsound)?;
    keys.decrypt(key, nonce, text, tag)?;
    Ok(content.start + PREFIX_BYTES..content.end - TAG_BYTES)
}

/// Decrypts one payload of a frame in place, without the rest of that frame. `prefix` lies `distance`
/// bytes before it. Nothing authenticates the result, so the caller must know what to expect.
pub(crate) fn open_part(
    keys: &Keys,
    mut prefix: &[u8],
    distance: u32,
    payload: &mut [u8],
) -> Result<(), Rejected> {
    let key = KeyId::new(prefix.read_u64::<LE>()?).ok_or(Rejected::Unsound)?;
    let nonce = prefix.first_chunk().ok_or(Rejected::Unsound)?;
    keys.decrypt_part(key, nonce, u64::from(distance) - PREFIX_BYTES as u64, payload)
}

#[cfg(feature = "encryption")]
mod keys {
    use std::collections::BTreeMap;
    use std::fmt;
    use std::num::NonZeroU64;
    use std::sync::Arc;

    use chacha20::XChaCha20;
    use chacha20::cipher::{KeyIvInit, StreamCipher, StreamCipherSeek};
    use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};
    use zeroize::Zeroizing;

    use super::{KeyId, Nonce, Rejected, TAG_BYTES};

    /// A key's fingerprint is the start of its key stream for this nonce.
    const FINGERPRINT_NONCE: &Nonce = b"diskq key fingerprint v1";

    /// The keys that a queue was given. Each is wiped from memory when its last user is dropped.
    #[derive(Clone, Default)]
    pub(crate) struct Keys(BTreeMap<KeyId, Arc<Zeroizing<[u8; 32]>>>);

    impl Keys {
        pub fn add(&mut self, key: [u8; 32]) -> KeyId {
            let key = Arc::new(Zeroizing::new(key));
            let cipher = XChaCha20Poly1305::new((&**key).into());
            let mut stream = [0; 8];
            // It fails only for a plaintext of 256 GiB.
            _ = cipher.encrypt_inout_detached(
                FINGERPRINT_NONCE.into(),
                &[],
                (&mut stream[..]).into(),
            );
            let id = KeyId(NonZeroU64::new(u64::from_le_bytes(stream)).unwrap_or(NonZeroU64::MIN));
            self.0.insert(id, key);
            id
        }

        pub fn check(&self, key: KeyId) -> Result<(), Rejected> {
            self.secret(key).map(drop)
        }

        fn secret(&self, key: KeyId) -> Result<&[u8; 32], Rejected> {
            self.0.get(&key).map(|secret| &***secret).ok_or(Rejected::NoKey(key))
        }

        fn cipher(&self, key: KeyId) -> Result<XChaCha20Poly1305, Rejected> {
            Ok(XChaCha20Poly1305::new(self.secret(key)?.into()))
        }

        /// `bytes` lie at this offset in the ciphertext.
        pub(super) fn decrypt_part(
            &self,
            key: KeyId,
            nonce: &Nonce,
            offset: u64,
            bytes: &mut [u8],
        ) -> Result<(), Rejected> {
            /// The first block of the key stream goes to Poly1305.
            const BLOCK_BYTES: u64 = 64;
            let mut stream = XChaCha20::new(self.secret(key)?.into(), nonce.into());
            stream.try_seek(BLOCK_BYTES + offset).map_err(|_| Rejected::Unsound)?;
            stream.try_apply_keystream(bytes).map_err(|_| Rejected::Unsound)
        }

        pub(super) fn encrypt(
            &self,
            key: KeyId,
            nonce: &Nonce,
            bytes: &mut [u8],
        ) -> Result<[u8; TAG_BYTES], Rejected> {
            let tag = self.cipher(key)?.encrypt_inout_detached(nonce.into(), &[], bytes.into());
            tag.map(Into::into).map_err(|_| Rejected::Unsound)
        }

        pub(super) fn decrypt(
            &self,
            key: KeyId,
            nonce: &Nonce,
            bytes: &mut [u8],
            tag: &[u8; TAG_BYTES],
        ) -> Result<(), Rejected> {
            let cipher = self.cipher(key)?;
            let opened = cipher.decrypt_inout_detached(nonce.into(), &[], bytes.into(), tag.into());
            opened.map_err(|_| Rejected::Unsound)
        }
    }

    /// Shows only the fingerprints.
    impl fmt::Debug for Keys {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.debug_list().entries(self.0.keys().map(KeyId::to_string)).finish()
        }
    }
}

#[cfg(not(feature = "encryption"))]
mod keys {
    use super::{KeyId, Nonce, Rejected, TAG_BYTES};
    use crate::format::Feature;

    const UNSUPPORTED: Rejected = Rejected::Unknown(Feature::Encryption);

    /// Without the Cargo feature there are no keys, and encrypted data is refused.
    #[derive(Clone, Debug, Default)]
    pub(crate) struct Keys(());

    impl Keys {
        pub fn check(&self, _: KeyId) -> Result<(), Rejected> {
            Err(UNSUPPORTED)
        }

        pub(super) fn encrypt(
            &self,
            _: KeyId,
            _: &Nonce,
            _: &mut [u8],
        ) -> Result<[u8; TAG_BYTES], Rejected> {
            Err(UNSUPPORTED)
        }

        pub(super) fn decrypt_part(
            &self,
            _: KeyId,
            _: &Nonce,
            _: u64,
            _: &mut [u8],
        ) -> Result<(), Rejected> {
            Err(UNSUPPORTED)
        }

        pub(super) fn decrypt(
            &self,
            _: KeyId,
            _: &Nonce,
            _: &mut [u8],
            _: &[u8; TAG_BYTES],
        ) -> Result<(), Rejected> {
            Err(UNSUPPORTED)
        }
    }
}
