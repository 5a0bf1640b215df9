//! Stands in for the socket and the server where there are no Unix sockets.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::format::names::SocketName;
use crate::queue::Queue;
use crate::sys::Directory;

fn unsupported() -> io::Error {
    io::Error::new(ErrorKind::Unsupported, "a running queue can be reached only on Unix")
}

/// Fails, because a running queue can be reached only on Unix.
pub fn serve(queue: &Queue) -> Result<Server> {
    Err(Error::io("listen on", &queue.engine().log.directory.path_of(SocketName), unsupported()))
}

/// Serves a queue on Unix.
#[derive(Debug)]
pub struct Server(());

pub(super) enum Stream {}

impl Stream {
    pub fn connect(_: &Directory) -> io::Result<Self> {
        Err(unsupported())
    }

    pub fn set_timeout(&self, _: Option<Duration>) -> io::Result<()> {
        match *self {}
    }

    pub fn is_closed(&self) -> bool {
        match *self {}
    }
}

impl Read for Stream {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        match *self {}
    }
}

impl Write for Stream {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        match *self {}
    }

    fn flush(&mut self) -> io::Result<()> {
        match *self {}
    }
}
