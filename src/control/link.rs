//! The client's side of one connection, whether that is a socket or a queue of this process.

use std::collections::VecDeque;
use std::io::{self, BufReader, ErrorKind, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;

use super::fault::Fault;
use super::protocol::{self, Messages, Request, Welcome};
use super::session::Session;
use super::socket::Stream;
use crate::error::{Error, Result};
use crate::format::names::SocketName;
use crate::queue::Queue;
use crate::sys::Directory;

/// A request holds no more than this besides its messages.
const PUT_OVERHEAD_BYTES: usize = 512;

pub(super) struct Link {
    pub welcome: Welcome,
    path: PathBuf,
    /// `None` once it is broken.
    peer: Option<Peer>,
}

enum Peer {
    Socket(BufReader<Stream>),
    Local { session: Box<Session>, answers: VecDeque<u8> },
}

impl Link {
    pub fn connect(directory: &Directory) -> Result<Self> {
        let path = directory.path_of(SocketName);
        let failed = |cause| Error::io("connect to", &path, explain(cause));
        let mut stream = BufReader::new(Stream::connect(directory).map_err(failed)?);
        let welcome: Result<Welcome, Fault> = protocol::check_preamble(&mut stream)
            .and_then(|()| protocol::read(&mut stream, usize::MAX))
            .map_err(failed)?;
        let welcome = welcome?;
        stream.get_mut().write_all(protocol::PREAMBLE).map_err(failed)?;
        stream.get_ref().set_timeout(None).map_err(failed)?;
        Ok(Self { welcome, path, peer: Some(Peer::Socket(stream)) })
    }

    pub fn local(queue: &Queue) -> Self {
        let session = Box::new(Session::new(queue, || false));
        let (welcome, path) = (session.welcome(), queue.engine().log.directory.path_of(SocketName));
        Self { welcome, path, peer: Some(Peer::Local { session, answers: VecDeque::new() }) }
    }

    pub fn is_alive(&self) -> bool {
        match &self.peer {
            Some(Peer::Socket(stream)) => !stream.get_ref().is_closed(),
            peer => peer.is_some(),
        }
    }

    pub fn messages(&self, messages: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Messages> {
        let max = self.welcome.max_request_bytes.saturating_sub(PUT_OVERHEAD_BYTES);
        Messages::new(messages, max).ok_or_else(|| Error::MessageSize {
            reason: format!("more than {max} bytes in one request: the limit follows the owner's max_message_bytes"),
        })
    }

    pub fn call<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        self.send(request)?;
        self.receive()
    }

    /// After an error, the answers to earlier requests may still be received.
    pub fn send(&mut self, request: Request) -> Result<()> {
        let sent = match &mut self.peer {
            Some(Peer::Socket(stream)) => match protocol::encode(&request) {
                Ok(frame) if frame.len() > self.welcome.max_request_bytes => {
                    let (len, max) = (frame.len(), self.welcome.max_request_bytes);
                    return Err(Error::invalid(format!(
                        "a request has {len} bytes, and the limit is {max}"
                    )));
                }
                frame => frame.and_then(|frame| stream.get_mut().write_all(&frame)),
            },
            Some(Peer::Local { session, answers }) => {
                session.answer(request).map(|frame| answers.extend(frame))
            }
            None => Err(ErrorKind::NotConnected.into()),
        };
        sent.map_err(|cause| self.lost(cause))
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let answer: io::Result<Result<T, Fault>> = match &mut self.peer {
            Some(Peer::Socket(stream)) => protocol::read(stream, usize::MAX),
            Some(Peer::Local { answers, .. }) => protocol::read(answers, usize::MAX),
            None => Err(ErrorKind::NotConnected.into()),
        };
        if answer.is_err() {
            self.peer = None;
        }
        Ok(answer.map_err(|cause| self.lost(cause))??)
    }

    fn lost(&self, cause: io::Error) -> Error {
        Error::Disconnected { path: self.path.clone(), source: explain(cause) }
    }
}

fn explain(cause: io::Error) -> io::Error {
    let text = match cause.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => "no process serves the queue",
        ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
            "the queue's owner has gone"
        }
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "the queue's owner does not answer",
        _ => return cause,
    };
    io::Error::new(cause.kind(), text)
}
