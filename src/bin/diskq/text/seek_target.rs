//! Parses the target of `diskq seek`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use diskq::Seek;

use super::units;

const EXPECTED: &str =
    "expected oldest, end, an id, a time such as 2026-03-01T02:14:07Z, or an age such as '10m ago'";

pub fn parse(text: &str) -> Result<Seek, String> {
    let text = text.trim();
    if let Some(age) = text.strip_suffix("ago") {
        let age = units::time(age)?;
        return Ok(Seek::Time(before(SystemTime::now(), age)));
    }
    match text {
        "oldest" => Ok(Seek::Oldest),
        "end" => Ok(Seek::End),
        _ => text.parse().map(Seek::Id).or_else(|_| parse_time(text).map(Seek::Time)),
    }
}

/// Reads `number` as a Unix time in seconds, milliseconds, microseconds or nanoseconds, if that
/// gives a time from 2001 to 2100.
pub fn as_unix_time(number: u64) -> Option<SystemTime> {
    let units =
        [Duration::from_secs, Duration::from_millis, Duration::from_micros, Duration::from_nanos];
    let is_likely = |time: &Duration| (1_000_000_000..4_102_444_800).contains(&time.as_secs());
    units.into_iter().map(|unit| unit(number)).find(is_likely).map(|time| UNIX_EPOCH + time)
}

/// Parses RFC 3339. `humantime` reads only UTC, so the offset is applied here.
fn parse_time(text: &str) -> Result<SystemTime, String> {
    let (local, zone) = match text.rfind(['Z', '+', '-']) {
        Some(index) if index > "2026-03-01".len() => text.split_at(index),
        _ => (text, ""),
    };
    let time = humantime::parse_rfc3339_weak(local.trim_end()).map_err(|_| EXPECTED)?;
    let offset = || match humantime::parse_rfc3339(&format!("1970-01-01T{}:00Z", &zone[1..])) {
        Ok(time) => Ok(time.duration_since(UNIX_EPOCH).unwrap_or_default()),
        Err(_) => Err("expected an offset from UTC such as +02:00"),
    };
    match zone.as_bytes() {
        b"Z" => Ok(time),
        [b'+', ..] => Ok(before(time, offset()?)),
        [b'-', ..] => Ok(time + offset()?),
        // A wrong guess would skip hours of messages.
        _ => Err("the time has no zone; end it with Z for UTC, or an offset such as +02:00".into()),
    }
}

fn before(time: SystemTime, duration: Duration) -> SystemTime {
    time.checked_sub(duration).unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_means_the_same_in_every_zone() {
        let expected = Seek::Time(UNIX_EPOCH + Duration::from_secs(1_772_331_247));
        for text in [
            "2026-03-01T02:14:07Z",
            "2026-03-01T02:14:07.000Z",
            "2026-03-01 07:44:07+05:30",
            "2026-02-28T18:14:07 -08:00",
        ] {
            assert_eq!(parse(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn an_age_from_before_1970_means_1970() {
        assert_eq!(parse("500000000000 years ago"), Ok(Seek::Time(UNIX_EPOCH)));
    }
}
