//! JSON that is safe on a terminal too.

use serde_json::Value;

use super::escape;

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
