//! Writes JSON that is also safe to show on a terminal.

use std::io::{self, Write};

use diskq::inspect::History;
use diskq::{DeadLetter, Message};
use serde_json::{Value, json};

use super::{escape, framing, human, pieces};

/// Formats a value as one line, without a newline. JSON allows DEL and C1 controls in a string, but
/// they are escaped here, which gives any parser the same value.
pub fn render(value: &Value) -> String {
    let (json, mut line) = (value.to_string(), String::new());
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    for c in json.chars() {
        match escape::is_hazard(c) {
            true => line.push_str(&format!("\\u{:04x}", u32::from(c))),
            false => line.push(c),
        }
    }
    line
}

/// Writes a message as one line, a piece at a time. The keys are sorted, as in every other object.
/// Of a dead-letter record, it shows the fields and the payload inside.
pub fn write_message(message: &Message, history: &History, out: &mut impl Write) -> io::Result<()> {
    let (id, time) = (message.id(), Value::from(human::time(message.enqueued_at())));
    let History { attempts, failures, .. } = history;
    let due = Value::from(history.due.map(human::time));
    write!(out, r#"{{"attempts":{attempts},"#)?;
    let letter = DeadLetter::parse(message);
    if let Some(DeadLetter { queue, consumer, id, enqueued_at, failures, reason, .. }) = letter {
        let time = human::time(enqueued_at);
        let fields = json!({
            "consumer": consumer,
            "failures": failures,
            "id": id,
            "queue": queue,
            "reason": reason,
            "time": time,
        });
        write!(out, r#""dead_letter":{},"#, render(&fields))?;
    }
    write!(out, r#""due":{due},"failures":{failures},"#)?;
    let message = letter.map_or(&message[..], |letter| letter.payload);
    if str::from_utf8(message).is_ok() {
        write!(out, r#""id":{id},"text":""#)?;
        for piece in pieces::split(message) {
            let quoted = render(&String::from_utf8_lossy(piece).into());
            out.write_all(&quoted.as_bytes()[1..quoted.len() - 1])?;
        }
        writeln!(out, r#"","time":{time}}}"#)
    } else {
        write!(out, r#""hex":""#)?;
        framing::write_hex(message, out)?;
        writeln!(out, r#"","id":{id},"time":{time}}}"#)
    }
}
