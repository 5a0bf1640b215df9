//! Standard input and output as plain files. Those of std have buffers, which hide how much has
//! really been read or written, and they pass off a bad descriptor as success.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::time::Duration;

use crate::failure::{Failure, Result};
use crate::text::escape;

pub struct Input(File);

impl Input {
    pub fn new() -> Result<Self> {
        duplicate(io::stdin()).map(Self).map_err(cannot_read)
    }

    pub fn is_terminal(&self) -> bool {
        self.0.is_terminal()
    }

    /// Waits for some bytes. None come only at the end.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let len = patiently(|| self.0.read(buffer)).map_err(cannot_read)?;
        Ok(&buffer[..len])
    }
}

/// The reader at the other end of the pipe has gone, as `head` does.
pub struct Hangup;

pub struct Output {
    file: File,
    pub is_terminal: bool,
}

impl Output {
    pub fn new() -> Result<Self> {
        let file = duplicate(io::stdout()).map_err(cannot_write)?;
        Ok(Self { is_terminal: file.is_terminal(), file })
    }

    /// Then no pager or other program shares the terminal with a progress bar.
    pub fn is_file(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    /// Writes some of `bytes`, and returns how many.
    pub fn write(&mut self, bytes: &[u8]) -> Result<Result<usize, Hangup>> {
        match patiently(|| self.file.write(bytes)) {
            Ok(0) => Err(cannot_write(ErrorKind::WriteZero.into())),
            Ok(len) => Ok(Ok(len)),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Err(Hangup)),
            Err(error) => Err(cannot_write(error)),
        }
    }

    pub fn write_all(&mut self, mut bytes: &[u8]) -> Result<Result<(), Hangup>> {
        while !bytes.is_empty() {
            let Ok(len) = self.write(bytes)? else { return Ok(Err(Hangup)) };
            bytes = &bytes[len..];
        }
        Ok(Ok(()))
    }

    /// Writes a line of a report. It is no error if nobody reads it.
    pub fn line(&mut self, line: &str) -> Result<()> {
        let line = escape::for_stream(line, self.is_terminal) + "\n";
        self.write_all(line.as_bytes()).map(drop)
    }
}

fn cannot_read(error: io::Error) -> Failure {
    Failure::new(format!("cannot read standard input: {error}"))
}

fn cannot_write(error: io::Error) -> Failure {
    Failure::new(format!("cannot write standard output: {error}"))
}

/// Blocks even if another process that shares the stream has made it non-blocking.
fn patiently(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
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
