//! How messages are delimited in a stream of bytes.

use std::io::{self, Write};

use super::{escape, pieces};

/// Room on a hex line for a byte order mark, a CR and surrounding spaces.
const HEX_SLACK_BYTES: usize = 64;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A newline after each message
    Lines,
    /// A NUL after each message
    Nul,
    /// A line of hex digits for each message, which is safe for any bytes
    Hex,
}

impl Format {
    pub fn delimiter(self) -> u8 {
        if self == Self::Nul { 0 } else { b'\n' }
    }

    /// The longest line that can stand for a message of `message_bytes`.
    pub fn max_line_bytes(self, message_bytes: usize) -> usize {
        match self {
            Self::Lines | Self::Nul => message_bytes,
            Self::Hex => message_bytes.saturating_mul(2).saturating_add(HEX_SLACK_BYTES),
        }
    }

    /// Turns a line without its delimiter into its message, in place. The error says why the line
    /// is invalid.
    pub fn decode(self, line: &mut Vec<u8>) -> Result<(), String> {
        if self != Self::Hex {
            return Ok(());
        }
        if is_utf16(line) {
            return Err("it is UTF-16 text; convert the input to UTF-8 or ASCII".into());
        }
        let rest = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_start();
        let (start, digits) = (line.len() - rest.len(), rest.trim_ascii_end().len());
        for index in 0..digits {
            let byte = line[start + index];
            let Some(digit) = char::from(byte).to_digit(16) else {
                return Err(match byte {
                    b'\r' => "it has a CR without an LF; end each line with LF or CRLF".into(),
                    _ => format!("'{}' is not a hex digit", byte.escape_ascii()),
                });
            };
            // The second digit of a pair shifts the first one up, and the old content out.
            line[index / 2] = line[index / 2] << 4 | digit as u8;
        }
        if !digits.is_multiple_of(2) {
            return Err("it has an odd number of hex digits".into());
        }
        line.truncate(digits / 2);
        Ok(())
    }
}

/// Whether `bytes` start like UTF-16 text, such as Windows PowerShell writes: with a byte order
/// mark and two ASCII characters.
pub fn is_utf16(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0xff, 0xfe, 1..=127, 0, 1..=127, 0, ..] | [0xfe, 0xff, 0, 1..=127, 0, 1..=127, ..]
    )
}

pub fn write_hex(message: &[u8], out: &mut impl Write) -> io::Result<()> {
    let mut digits = [0; 512];
    for piece in message.chunks(digits.len() / 2) {
        let digits = &mut digits[..2 * piece.len()];
        hex::encode_to_slice(piece, digits).map_err(io::Error::other)?;
        out.write_all(digits)?;
    }
    Ok(())
}

pub struct Encoder {
    format: Format,
    is_terminal: bool,
}

impl Encoder {
    pub fn new(format: Format, is_terminal: bool) -> Self {
        Self { format, is_terminal }
    }

    /// Writes a message and its delimiter, without making a copy of the whole message.
    pub fn encode(&self, message: &[u8], out: &mut impl Write) -> io::Result<()> {
        if self.format == Format::Hex {
            write_hex(message, out)?;
        } else if self.is_terminal {
            for piece in pieces::split(message) {
                out.write_all(escape::for_terminal(piece).as_bytes())?;
            }
        } else {
            out.write_all(message)?;
        }
        out.write_all(&[if self.is_terminal { b'\n' } else { self.format.delimiter() }])
    }

    /// Whether a reader would take the message for several, because it holds the delimiter.
    pub fn would_split(&self, message: &[u8]) -> bool {
        let is_unchanged = self.format != Format::Hex && !self.is_terminal;
        is_unchanged && message.contains(&self.format.delimiter())
    }

    pub fn describe_split(&self, id: u64) -> String {
        let delimiter = if self.format == Format::Nul { "a NUL" } else { "a newline" };
        format!("message {id} holds {delimiter}, so a reader would take it for several messages")
    }
}
