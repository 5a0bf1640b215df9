//! Makes text safe to show: a payload or a name must not drive the terminal or forge a line.

/// Whether `c` is a C0 or C1 control, a line separator, or a bidirectional control.
pub fn is_hazard(c: char) -> bool {
    let is_mark = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}');
    c.is_control() || is_mark || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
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

/// Escapes a name or a report. This is done for every stream, since a pipe or a log file often
/// ends on a terminal too.
pub fn text(text: &str) -> String {
    for_terminal(text.as_bytes())
}

/// Like [`text`], but leaves out the middle of what is longer than `max_chars`. The cause of an
/// error is often at its end.
pub fn shortened(long: &str, max_chars: usize) -> String {
    let chars: Vec<char> = text(long).chars().collect();
    if chars.len() <= max_chars {
        return String::from_iter(chars);
    }
    let (start, end) = (&chars[..max_chars / 2], &chars[chars.len() - max_chars / 2..]);
    format!("{}...{}", String::from_iter(start), String::from_iter(end))
}
