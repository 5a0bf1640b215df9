//! Standard input and output as plain files. The standard library's handles have buffers, which
//! hide how much was really read or written, and they report success on a bad descriptor.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Read, Write};
use std::time::Duration;

use crate::failure::{Failure, Result};
use crate::text::escape;

const BUFFER_BYTES: usize = 64 << 10;

pub struct Input(File);

impl Input {
    pub fn new() -> Result<Self> {
        system::duplicate(io::stdin()).map(Self).map_err(cannot_read)
    }

    pub fn is_terminal(&self) -> bool {
        self.0.is_terminal()
    }

    /// Whether the next read is known not to wait.
    pub fn is_ready(&self) -> bool {
        system::is_readable(&self.0)
    }

    /// Waits for some bytes. The result is empty only at the end of the input.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let len = retrying(|| self.0.read(buffer)).map_err(cannot_read)?;
        Ok(&buffer[..len])
    }
}

/// The reader at the other end of the pipe has gone, as `head` does.
pub struct Hangup;

/// What standard output is. That decides when written bytes have arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    File,
    Pipe,
    #[cfg_attr(windows, allow(dead_code, reason = "Windows calls a socket a pipe"))]
    Socket,
    /// A terminal, or a device such as `/dev/null`.
    Device,
}

pub struct Output {
    file: Blocking,
    pub is_terminal: bool,
    pub destination: Destination,
}

impl Output {
    pub fn new() -> Result<Self> {
        let file = system::duplicate(io::stdout()).map_err(cannot_write)?;
        let destination = system::destination(&file).map_err(cannot_write)?;
        Ok(Self {
            is_terminal: file.is_terminal(),
            destination,
            file: Blocking { file, written: 0 },
        })
    }

    /// How many bytes have been written.
    pub fn written(&self) -> u64 {
        self.file.written
    }

    /// Makes a file survive a power cut. Other destinations need nothing.
    pub fn sync(&self) -> Result<()> {
        if self.destination != Destination::File {
            return Ok(());
        }
        let synced = self.file.file.sync_data();
        synced.map_err(|error| Failure::new(format!("cannot sync standard output: {error}")))
    }

    /// How many bytes of a pipe the reader has yet to take. It is zero where the system cannot tell.
    pub fn unread_bytes(&self) -> Result<u64> {
        match self.destination {
            Destination::Pipe => system::unread_bytes(&self.file.file).map_err(cannot_write),
            _ => Ok(0),
        }
    }

    /// Whether this is a pipe whose reader has gone.
    pub fn is_reader_gone(&self) -> Result<bool> {
        match self.destination {
            Destination::Pipe => system::is_reader_gone(&self.file.file).map_err(cannot_write),
            _ => Ok(false),
        }
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> Result<Result<(), Hangup>> {
        classify(self.file.write_all(bytes))
    }

    /// Calls `write` with a buffer of fixed size in front of the output, and flushes it.
    pub fn buffered<T>(
        &mut self,
        write: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> io::Result<T>,
    ) -> Result<Result<T, Hangup>> {
        let mut buffer = BufWriter::with_capacity(BUFFER_BYTES, &mut self.file as &mut dyn Write);
        let result = write(&mut buffer).and_then(|value| buffer.flush().map(|()| value));
        // Dropping a `BufWriter` would try a failed write again.
        drop(buffer.into_parts());
        classify(result)
    }

    /// Writes a line of a report. It is no error if nobody reads it.
    pub fn line(&mut self, line: &str) -> Result<()> {
        let line = escape::text(line) + "\n";
        self.write_all(line.as_bytes()).map(drop)
    }
}

/// A file whose writes wait until they have written at least one byte, or fail.
struct Blocking {
    file: File,
    written: u64,
}

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match retrying(|| self.file.write(bytes))? {
            0 if !bytes.is_empty() => Err(ErrorKind::WriteZero.into()),
            len => {
                self.written += len as u64;
                Ok(len)
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Separates a closed pipe from other write errors.
fn classify<T>(written: io::Result<T>) -> Result<Result<T, Hangup>> {
    match written {
        Ok(value) => Ok(Ok(value)),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Err(Hangup)),
        Err(error) => Err(cannot_write(error)),
    }
}

fn cannot_read(error: io::Error) -> Failure {
    Failure::new(format!("cannot read standard input: {error}"))
}

pub fn cannot_write(error: io::Error) -> Failure {
    Failure::new(format!("cannot write standard output: {error}"))
}

/// Repeats an interrupted call. It also waits if another process has made the stream non-blocking.
fn retrying(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}
