//! `--key-file` and `--old-key-file`. No error here shows any of a key file's content.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use diskq::inspect;
use zeroize::Zeroizing;

use crate::failure::{Failure, Result};

const KEY_BYTES: usize = 32;
const KEY_DIGITS: usize = 2 * KEY_BYTES;
/// Reading stops here, because the path may name a device that never ends.
const MAX_FILE_BYTES: usize = 1024;
/// Those of UTF-8, and of UTF-16 in both byte orders.
const BYTE_ORDER_MARKS: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];

pub type Key = Zeroizing<[u8; KEY_BYTES]>;

#[derive(clap::Args)]
pub struct KeyFlags {
    /// A file that holds the encryption key as 64 hex digits. Default: no key
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// A file that holds an earlier key, for older messages. May be repeated. Default: none
    #[arg(long, value_name = "FILE")]
    old_key_file: Vec<PathBuf>,
}

impl KeyFlags {
    pub fn are_given(&self) -> bool {
        self.key_file.is_some() || !self.old_key_file.is_empty()
    }

    /// Adds the keys to `options`. New messages are encrypted with `--key-file`, which is returned too.
    pub(super) fn apply(
        &self,
        mut options: diskq::Options,
    ) -> Result<(diskq::Options, Option<Key>)> {
        for path in &self.old_key_file {
            options = options.decryption_key(*read_key(path)?);
        }
        let key = self.key_file.as_deref().map(read_key).transpose()?;
        Ok((super::set(options, key.as_deref().copied(), diskq::Options::encryption_key), key))
    }

    /// The options for reading with these keys, and for one consumer if one is named.
    pub fn inspect_options(&self, consumer: Option<&str>) -> Result<inspect::Options> {
        let options = super::set(inspect::Options::new(), consumer, inspect::Options::consumer);
        let mut paths = self.key_file.iter().chain(&self.old_key_file);
        paths.try_fold(options, |options, path| Ok(options.decryption_key(*read_key(path)?)))
    }
}

fn read_key(path: &Path) -> Result<Key> {
    let mut buffer = Zeroizing::new([0; MAX_FILE_BYTES + 1]);
    let len = read_up_to(path, &mut buffer[..]).map_err(|error| {
        // The usual error would copy a key that was passed by mistake into a log.
        match parse(path.as_os_str().as_encoded_bytes()) {
            Ok(_) => Failure::new("expected the path of a key file, but was given a key")
                .note("other users can see a command line, so save the key in a file"),
            Err(_) => Failure::new(format!("cannot read the key file {}: {error}", path.display())),
        }
    })?;
    parse(&buffer[..len]).map_err(|reason| {
        Failure::new(format!("cannot use the key file {}: {reason}", path.display()))
            .note("a key file holds 64 hex digits, as `openssl rand -hex 32` writes them")
    })
}

/// Reads into a fixed buffer, because one that grows would leave copies of the key behind.
fn read_up_to(path: &Path, mut buffer: &mut [u8]) -> io::Result<usize> {
    let (mut file, mut total) = (File::open(path)?, 0);
    while let len @ 1.. = file.read(buffer)? {
        (buffer, total) = (&mut buffer[len..], total + len);
    }
    Ok(total)
}

/// The error says why `content` is not a key.
fn parse(content: &[u8]) -> Result<Key, String> {
    if content.len() > MAX_FILE_BYTES {
        return Err(format!("it is longer than {MAX_FILE_BYTES} bytes"));
    }
    let text = BYTE_ORDER_MARKS.iter().find_map(|mark| content.strip_prefix(*mark));
    // In UTF-16, which Windows PowerShell writes, each digit comes with a zero byte.
    let bytes = text.unwrap_or(content).iter().copied().filter(|&byte| byte != 0);
    let (mut buffer, len) = (Zeroizing::new([0; MAX_FILE_BYTES]), bytes.clone().count());
    buffer.iter_mut().zip(bytes).for_each(|(slot, byte)| *slot = byte);
    let digits = buffer[..len].trim_ascii();

    let mut key = Key::default();
    match digits.iter().position(|byte| !byte.is_ascii_hexdigit()) {
        None if hex::decode_to_slice(digits, &mut key[..]).is_ok() => Ok(key),
        None => Err(format!("it has {} hex digits instead of {KEY_DIGITS}", digits.len())),
        Some(_) if content.len() == KEY_BYTES => Err("it holds 32 bytes that are not hex".into()),
        Some(_) if digits.contains(&b'\n') => Err("it has more than one line of text".into()),
        Some(index) => Err(format!("character {} is not a hex digit", index + 1)),
    }
}
