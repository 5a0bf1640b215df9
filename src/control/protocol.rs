//! What goes over the socket.
//!
//! Each side begins with [`PREAMBLE`]. All that follows is frames: a length of four bytes, and then a
//! value in postcard's encoding. The server's first frame is a [`Welcome`]. After that it answers each
//! [`Request`] in order. Each of its frames is a `Result` with a [`Fault`](super::fault::Fault).

use std::io::{self, ErrorKind, Read};

use byteorder::{LE, ReadBytesExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::consumer::Seek;
use crate::format::position::Timestamp;

/// The last byte is the version.
pub(super) const PREAMBLE: &[u8; 9] = b"diskqctl\x01";
const LENGTH_BYTES: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Welcome {
    /// The length of the longest frame that the server reads.
    pub max_request_bytes: usize,
    pub is_synced: bool,
    /// The fingerprint of the key that new messages are encrypted with.
    pub key: Option<String>,
}

/// The comments give the type of the answer.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// `Option<Range<u64>>`.
    Put { source: Option<(String, u64)>, messages: Messages },
    /// `Range<u64>`, before any fsync. Once one has failed, all later ones on its connection do.
    Write(Messages),
    /// `Option<u64>`.
    SourceMark(String),
    /// `()`.
    Sync,
    /// `Vec<(String, u64)>`: each consumer and its depth.
    Depths,
    /// `u64`.
    Clear,
    /// The fields of a `Sought`.
    Seek { consumer: String, to: SeekTarget, discard: bool },
    /// `bool`.
    Remove { consumer: String, id: u64 },
    /// `()`.
    RemoveConsumer(String),
    /// `u64`: how many messages were waiting.
    RetryNow(String),
    /// `bool`: whether the queue has encrypted messages. Each id takes as much memory as it does here.
    BeginRedrive { consumer: String, ids: Option<Vec<[u8; 8]>>, limit: u64 },
    /// `(Vec<u64>, Messages)`: the ids and the payloads of the redrive's next batch.
    Take,
    /// `()`. It acks so many messages from the start of that batch.
    Ack(usize),
    /// `()`.
    EndRedrive,
}

#[derive(Serialize, Deserialize)]
pub(super) enum SeekTarget {
    Oldest,
    End,
    Id(u64),
    Millis(u64),
}

impl From<Seek> for SeekTarget {
    fn from(seek: Seek) -> Self {
        match seek {
            Seek::Oldest => Self::Oldest,
            Seek::End => Self::End,
            Seek::Id(id) => Self::Id(id),
            Seek::Time(time) => Self::Millis(Timestamp::from(time).millis()),
        }
    }
}

impl From<SeekTarget> for Seek {
    fn from(target: SeekTarget) -> Self {
        match target {
            SeekTarget::Oldest => Self::Oldest,
            SeekTarget::End => Self::End,
            SeekTarget::Id(id) => Self::Id(id),
            SeekTarget::Millis(millis) => Self::Time(Timestamp::from_millis(millis).into()),
        }
    }
}

/// Payloads in one buffer, each behind its length.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Messages(#[serde(with = "serde_bytes")] Vec<u8>);

impl Messages {
    /// `None` if they take more than `max_bytes`.
    pub fn new(messages: impl IntoIterator<Item: AsRef<[u8]>>, max_bytes: usize) -> Option<Self> {
        let mut bytes = Vec::new();
        for message in messages {
            let message = message.as_ref();
            if bytes.len() + LENGTH_BYTES + message.len() > max_bytes {
                return None;
            }
            bytes.extend(u32::try_from(message.len()).ok()?.to_le_bytes());
            bytes.extend_from_slice(message);
        }
        Some(Self(bytes))
    }

    /// It ends early if the buffer is not [whole](Self::is_whole).
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let len = rest.read_u32::<LE>().ok()?;
            rest.split_off(..len as usize)
        })
    }

    pub fn is_whole(&self) -> bool {
        self.iter().map(|message| LENGTH_BYTES + message.len()).sum::<usize>() == self.0.len()
    }
}

pub(super) fn check_preamble(input: &mut impl Read) -> io::Result<()> {
    let mut theirs = [0; PREAMBLE.len()];
    input.read_exact(&mut theirs)?;
    match (theirs, PREAMBLE) {
        ([magic @ .., version], [our_magic @ .., ours]) if magic == *our_magic => {
            match version == *ours {
                true => Ok(()),
                false => Err(garbage(format!(
                    "it speaks version {version} of the protocol, and this diskq speaks {ours}"
                ))),
            }
        }
        _ => Err(garbage("it does not speak diskq's protocol")),
    }
}

pub(super) fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let size = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default());
    let len: usize = size.map_err(garbage)?;
    let mut frame = vec![0; LENGTH_BYTES + len];
    let (prefix, body) = frame.split_at_mut(LENGTH_BYTES);
    prefix.copy_from_slice(&u32::try_from(len).map_err(garbage)?.to_le_bytes());
    postcard::to_slice(value, body).map_err(garbage)?;
    Ok(frame)
}

/// Memory is taken only as the bytes arrive, whatever length the frame claims.
pub(super) fn read<T: DeserializeOwned>(input: &mut impl Read, max_bytes: usize) -> io::Result<T> {
    let len = input.read_u32::<LE>()? as usize;
    if len > max_bytes {
        return Err(garbage(format!("a request has {len} bytes, and the limit is {max_bytes}")));
    }
    let mut frame = Vec::with_capacity(len.min(64 << 10));
    if input.take(len as u64).read_to_end(&mut frame)? < len {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    match postcard::take_from_bytes(&frame).map_err(garbage)? {
        (value, []) => Ok(value),
        _ => Err(garbage("a frame is longer than its value")),
    }
}

pub(super) fn garbage(reason: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason.to_string())
}
