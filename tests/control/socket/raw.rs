//! A client that writes the protocol's bytes by hand, and so can break its rules.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use crate::support::*;

pub const PREAMBLE: &[u8] = b"diskqctl\x01";
pub const DEPTHS: &[u8] = b"\x04";
/// For at most 127 messages.
pub const BEGIN_REDRIVE: &[u8] = b"\x0a\x07default\x00\x7f";
pub const TAKE: &[u8] = b"\x0b";

pub fn frame(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes()[..], bytes].concat()
}

pub fn put(message: &[u8]) -> Vec<u8> {
    let (mut request, mut len) = (vec![0, 0], message.len() + 4);
    while len >= 0x80 {
        request.push(len as u8 | 0x80);
        len >>= 7;
    }
    request.push(len as u8);
    [request, frame(message)].concat()
}

pub struct Raw(pub UnixStream);

impl Raw {
    /// It has been welcomed, and has sent nothing.
    pub fn silent(spool: &Spool) -> Self {
        let mut raw = Self(UnixStream::connect(super::socket_of(spool)).unwrap());
        raw.0.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut preamble = [0; PREAMBLE.len()];
        raw.0.read_exact(&mut preamble).unwrap();
        assert!(preamble == PREAMBLE && raw.receive());
        raw
    }

    pub fn connect(spool: &Spool) -> Self {
        let mut raw = Self::silent(spool);
        raw.0.write_all(PREAMBLE).unwrap();
        raw
    }

    pub fn send(&mut self, request: &[u8]) {
        self.0.write_all(&frame(request)).unwrap();
    }

    /// Returns whether the answer is `Ok`.
    pub fn receive(&mut self) -> bool {
        let mut len = [0; 4];
        self.0.read_exact(&mut len).unwrap();
        let mut answer = vec![0; u32::from_le_bytes(len) as usize];
        self.0.read_exact(&mut answer).unwrap();
        answer[0] == 0
    }

    pub fn call(&mut self, request: &[u8]) -> bool {
        self.send(request);
        self.receive()
    }

    /// Waits until the server ends the connection, which it must do without an answer.
    #[track_caller]
    pub fn assert_disconnected(mut self) {
        let read = self.0.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(read, Ok(0) | Err(ErrorKind::ConnectionReset)), "{read:?}");
    }
}
