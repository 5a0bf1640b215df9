//! Real log text, one line to a message.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use diskq::Queue;

use super::{Env, load};
use crate::report::Unit;

const SYSTEM_LOGS: [&str; 7] = [
    "/var/log/syslog",
    "/var/log/messages",
    "/var/log/kern.log",
    "/var/log/dpkg.log",
    "/var/log/apt/term.log",
    "/var/log/dnf.log",
    "/var/log/pacman.log",
];
/// The text is repeated to fill a queue. If it were shorter than a compressed frame, one frame
/// would hold it twice, and shrink far more than a real log does.
const MIN_BYTES: usize = 64 << 10;
/// The most that is read of one file.
const MAX_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct LogText {
    origin: String,
    lines: Arc<[Vec<u8>]>,
}

impl LogText {
    pub fn load(env: &Env) -> Result<Self> {
        if let Some(path) = &env.log_text {
            let lines =
                read_lines(path).with_context(|| format!("cannot read {}", path.display()))?;
            return Self::new(path.display().to_string(), lines);
        }
        let (mut paths, mut lines) = (Vec::new(), Vec::new());
        for path in SYSTEM_LOGS {
            match read_lines(path.as_ref()) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::NotFound | ErrorKind::PermissionDenied
                    ) => {}
                read => {
                    lines.extend(read.with_context(|| format!("cannot read {path}"))?);
                    paths.push(path);
                }
            }
        }
        match Self::new(paths.join(" and "), lines) {
            Ok(text) => Ok(text),
            Err(_) if env.is_quick => Self::new("a generator".into(), generate()),
            Err(_) => bail!(
                "cannot find 64 KiB of readable log text in {}; name a file with --log-text",
                SYSTEM_LOGS.join(", ")
            ),
        }
    }

    fn new(origin: String, lines: Vec<Vec<u8>>) -> Result<Self> {
        let text = Self { origin, lines: lines.into() };
        let (origin, bytes) = (&text.origin, text.bytes());
        ensure!(
            bytes >= MIN_BYTES,
            "{origin} has {bytes} bytes of log text, but needs at least {MIN_BYTES}: repeating a \
             shorter text would overstate the compression"
        );
        Ok(text)
    }

    fn bytes(&self) -> usize {
        self.lines.iter().map(Vec::len).sum()
    }

    pub fn describe(&self) -> String {
        let (count, bytes) = (self.lines.len(), Unit::Bytes.show(self.bytes() as f64));
        format!("{count} lines, {bytes} in all, from {}", self.origin)
    }

    /// The text starts again after its last line.
    pub fn line(&self, number: u64) -> &[u8] {
        &self.lines[number as usize % self.lines.len()]
    }

    /// How many lines of the mean length make up `bytes`.
    pub fn lines_in(&self, bytes: u64) -> u64 {
        bytes * self.lines.len() as u64 / self.bytes() as u64
    }

    pub fn put(&self, queue: &Queue, lines: u64) -> Result<()> {
        Ok((0..lines).try_for_each(|number| queue.put(self.line(number)).map(drop))?)
    }

    pub fn check(&self, number: u64, message: &[u8]) -> Result<()> {
        ensure!(message == self.line(number), "line {number} is not what was put");
        Ok(())
    }

    /// Gets and acks until the queue is finished and empty. The first `lines` must come, in order.
    pub fn follow(&self, queue: &Queue, lines: u64) -> Result<()> {
        let mut count = 0;
        load::follow(queue, |message| {
            count += 1;
            self.check(count - 1, message)
        })?;
        ensure!(count == lines, "{lines} lines were put, but {count} came back");
        Ok(())
    }

    /// Ends the puts, and checks the whole backlog.
    pub fn read_back(&self, queue: &Queue, lines: u64) -> Result<()> {
        queue.finish();
        self.follow(queue, lines)
    }
}

fn read_lines(path: &Path) -> io::Result<Vec<Vec<u8>>> {
    let mut text = Vec::new();
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut text)?;
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    Ok(lines.map(<[u8]>::to_vec).collect())
}

fn generate() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let line = |number| {
        let (item, millis) = (random.u16(..), random.u8(..));
        format!("INFO request {number}: GET /items/{item} returned 200 in {millis} ms").into_bytes()
    };
    (0..2000).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_shorter_than_a_frame_is_refused_even_in_a_quick_run() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("log");
        let env = Env { dir: dir.path().into(), is_quick: true, log_text: Some(path.clone()) };
        for (lines, is_enough) in [(MIN_BYTES / 8 - 1, false), (MIN_BYTES / 8, true)] {
            std::fs::write(&path, "12345678\n".repeat(lines))?;
            assert_eq!(LogText::load(&env).is_ok(), is_enough, "{lines} lines");
        }
        Ok(())
    }

    #[test]
    fn the_generated_text_is_long_enough() {
        assert!(LogText::new(String::new(), generate()).is_ok());
    }
}
