//! JSON that is safe on a terminal too.

use std::io::{self, Write};

use diskq::Message;
use serde_json::Value;

use super::{escape, framing, human, pieces};

/// On one line, without its end. JSON lets DEL and C1 controls stand in a string; as escapes they
/// are the same value to any parser.
pub fn render(value: &Value) -> String {
    let mut line = String::new();
    for c in value.to_string().chars() {
        match escape::is_hazard(c) {
            true => line.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => line.push(c),
        }
    }
    line
}

/// Writes a message as one line, a piece at a time. The keys are sorted, as in every other object.
pub fn write_message(message: &Message, out: &mut impl Write) -> io::Result<()> {
    let (id, time) = (message.id(), Value::from(human::time(message.enqueued_at())));
    if str::from_utf8(message).is_ok() {
        write!(out, r#"{{"id":{id},"text":""#)?;
        for piece in pieces::split(message) {
            let quoted = render(&String::from_utf8_lossy(piece).into());
            out.write_all(&quoted.as_bytes()[1..quoted.len() - 1])?;
        }
        writeln!(out, r#"","time":{time}}}"#)
    } else {
        write!(out, r#"{{"hex":""#)?;
        framing::write_hex(message, out)?;
        writeln!(out, r#"","id":{id},"time":{time}}}"#)
    }
}
