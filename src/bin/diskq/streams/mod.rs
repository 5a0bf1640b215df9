//! Standard input and output as plain files. The standard library's handles have buffers, which
//! hide how much was really read or written, and they report success on a bad descriptor.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Read, Write};
use std::time::Duration;

use crate::failure::{Failure, Result};
use crate::text::escape;

const BUFFER_BYTES: usize = 64 << 10;

pub struct Input(File);

impl Input {
    pub fn new() -> Result<Self> {
        duplicate(io::stdin()).map(Self).map_err(cannot_read)
    }

    pub fn is_terminal(&self) -> bool {
        self.0.is_terminal()
    }

    /// Waits for some bytes. The result is empty only at the end of the input.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let len = retrying(|| self.0.read(buffer)).map_err(cannot_read)?;
        Ok(&buffer[..len])
    }
}

/// The reader at the other end of the pipe has gone, as `head` does.
pub struct Hangup;

pub struct Output {
    file: Blocking,
    pub is_terminal: bool,
}

impl Output {
    pub fn new() -> Result<Self> {
        let file = duplicate(io::stdout()).map_err(cannot_write)?;
        Ok(Self { is_terminal: file.is_terminal(), file: Blocking(file) })
    }

    /// Whether this is a regular file. If so, no pager shares the terminal with a progress bar.
    pub fn is_file(&self) -> bool {
        self.file.0.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    /// Writes some of `bytes`, and returns how many.
    pub fn write(&mut self, bytes: &[u8]) -> Result<Result<usize, Hangup>> {
        classify(self.file.write(bytes))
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
        let line = escape::for_stream(line, self.is_terminal) + "\n";
        self.write_all(line.as_bytes()).map(drop)
    }
}

/// A file whose writes wait until they have written at least one byte, or fail.
struct Blocking(File);

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match retrying(|| self.0.write(bytes))? {
            0 if !bytes.is_empty() => Err(ErrorKind::WriteZero.into()),
            len => Ok(len),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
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

#[cfg(unix)]
fn duplicate(stream: impl std::os::fd::AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

#[cfg(windows)]
fn duplicate(stream: impl std::os::windows::io::AsHandle) -> io::Result<File> {
    stream.as_handle().try_clone_to_owned().map(File::from)
}
