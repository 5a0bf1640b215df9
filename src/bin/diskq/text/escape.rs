//! Makes text safe to show: a payload or a name must not be able to drive the terminal.

/// Whether `c` is a C0 or C1 control, a line separator, or a bidirectional override.
pub fn is_hazard(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn for_terminal(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match u8::try_from(c) {
                _ if !is_hazard(c) => shown.push(c),
                Ok(byte) if byte.is_ascii() => shown.extend(byte.escape_ascii().map(char::from)),
                _ => shown.extend(c.escape_unicode()),
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

pub fn for_stream(text: &str, is_terminal: bool) -> String {
    if is_terminal { for_terminal(text.as_bytes()) } else { text.to_owned() }
}
