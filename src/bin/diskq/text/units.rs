//! Parses times and sizes. A unit of time that could be read in two ways is refused.

use std::time::Duration;

use bytesize::ByteSize;

/// Parses a time such as `90s` or `1h 30m`.
pub fn time(text: &str) -> Result<Duration, String> {
    if text.trim().is_empty() {
        return Err("expected a time such as 250ms, 90s or 7d".into());
    }
    // The parts are added here, because `humantime` panics at some sums that overflow.
    let is_in_number = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
    let parts = text.trim().as_bytes().chunk_by(|a, b| is_in_number(a) || !b.is_ascii_digit());
    let mut total = Duration::ZERO;
    for part in parts {
        let part = one_time(String::from_utf8_lossy(part).trim())?;
        total = total.checked_add(part).ok_or("that time is too long")?;
    }
    Ok(total)
}

/// Parses one number with its unit.
fn one_time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| match error {
        // Its own text would repeat the unit, which may be of any length.
        humantime::DurationError::UnknownUnit { unit, .. } if !unit.is_empty() => {
            "expected one of the units ms, s, m, h, d, w, months and years".to_owned()
        }
        error => error.to_string(),
    })?;
    match text.strip_suffix('M').map(str::trim_end) {
        Some(n) => Err(format!("M could mean minutes or months; write {n}m or {n}months")),
        None => Ok(time),
    }
}

/// Parses a size such as `4096`, `64k`, `50mb` or `64MiB`.
pub fn size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let text = text.trim();
    let size: ByteSize = text.parse().map_err(|_| "expected a size such as 4096, 50mb or 64MiB")?;
    size.as_u64().try_into().map_err(|_| "that is too large for this machine".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_time_are_added() {
        for text in ["90m", "1h30m", " 1h 30m ", "1 h 30 min", "1.5h", "5399s 1000ms"] {
            assert_eq!(time(text), Ok(Duration::from_secs(5400)), "{text}");
        }
    }

    #[test]
    fn a_number_without_a_unit_does_not_join_the_next() {
        assert!(time("1 30m").is_err());
    }
}
