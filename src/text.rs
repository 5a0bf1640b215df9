//! Users' text in errors and log lines. It must not drive a terminal, forge a line or flood a log.

use std::fmt::{self, Write};
use std::path::Path;

/// More than any valid name has.
const MAX_NAME_CHARS: usize = 256;
const MAX_PATH_CHARS: usize = 4096;

/// A name in quotes, escaped and cut to a readable length.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(MAX_NAME_CHARS) {
            Some((end, _)) => write!(f, "{:?}... ({} bytes)", &self.0[..end], self.0.len()),
            None => write!(f, "{:?}", self.0),
        }
    }
}

/// A path, escaped and cut to a readable length.
pub(crate) struct Shown<'a>(pub &'a Path);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string_lossy();
        let mut chars = text.chars();
        for c in chars.by_ref().take(MAX_PATH_CHARS) {
            if is_hazard(c) {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        if chars.next().is_some() { f.write_str("...") } else { Ok(()) }
    }
}

/// Whether `c` is a control character, a line separator, or changes the direction of text.
fn is_hazard(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
