//! How messages are told apart in a stream of bytes.

use std::borrow::Cow;

use super::escape;

/// Room on a hex line for a byte order mark, a CR and stray blanks.
const HEX_SLACK_BYTES: usize = 64;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A newline after each message
    Lines,
    /// A NUL after each message
    Nul,
    /// A line of hex digits for each message: right for any bytes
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

    /// The message on a line, which has lost its delimiter; or why there is none.
    pub fn decode(self, line: &[u8]) -> Result<Cow<'_, [u8]>, String> {
        if self != Self::Hex {
            return Ok(line.into());
        }
        let digits = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
        if let Some(byte) = digits.iter().find(|byte| !byte.is_ascii_hexdigit()) {
            return Err(format!("'{}' is not a hex digit", byte.escape_ascii()));
        }
        hex::decode(digits).map(Cow::from).map_err(|_| "it has an odd number of hex digits".into())
    }
}

pub struct Encoder {
    format: Format,
    is_terminal: bool,
    has_warned: bool,
}

impl Encoder {
    pub fn new(format: Format, is_terminal: bool) -> Self {
        Self { format, is_terminal, has_warned: false }
    }

    /// Appends a message and its delimiter to `out`.
    pub fn encode(&mut self, id: u64, message: &[u8], out: &mut Vec<u8>) {
        if self.format == Format::Hex {
            out.extend(hex::encode(message).as_bytes());
        } else if self.is_terminal {
            out.extend(escape::for_terminal(message).as_bytes());
        } else {
            self.check_for_delimiter(id, message);
            out.extend(message);
        }
        out.push(if self.is_terminal { b'\n' } else { self.format.delimiter() });
    }

    /// To refuse such a message would stop the queue behind it, and to escape it would change it.
    fn check_for_delimiter(&mut self, id: u64, message: &[u8]) {
        if !self.has_warned && message.contains(&self.format.delimiter()) {
            self.has_warned = true;
            let delimiter = if self.format == Format::Nul { "a NUL" } else { "a newline" };
            log::warn!(
                "message {id} holds {delimiter}, so a reader will take it, and others like it, \
                 for several; --format hex keeps messages apart"
            );
        }
    }
}
