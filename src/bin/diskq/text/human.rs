//! Formats counts, sizes and times for people.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use indicatif::HumanCount;

/// "1 message", "1,024 messages".
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// Formats an age in its two largest units: "45s", "3m 20s", "2d 5h".
pub fn age(age: Duration) -> String {
    let seconds = age.as_secs();
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m {}s", seconds % 60),
        3600..86_400 => format!("{hours}h {}m", minutes % 60),
        86_400.. => format!("{days}d {}h", hours % 24),
    }
}

/// Formats a time as RFC 3339, which has no year past 9999.
pub fn time(time: SystemTime) -> String {
    let last = UNIX_EPOCH + Duration::from_millis(253_402_300_799_999);
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, last)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_has_its_two_largest_units() {
        let ages = [0, 59, 60, 3599, 3600, 86_399, 86_400, 40 * 86_400 + 7300];
        let expected = ["0s", "59s", "1m 0s", "59m 59s", "1h 0m", "23h 59m", "1d 0h", "40d 2h"];
        assert_eq!(ages.map(|seconds| age(Duration::from_secs(seconds))), expected);
    }

    #[test]
    fn a_time_from_a_wrong_clock_is_still_a_date() {
        assert_eq!(time(UNIX_EPOCH + Duration::from_secs(1 << 39)), "9999-12-31T23:59:59.999Z");
        assert_eq!(time(UNIX_EPOCH - Duration::from_secs(1)), "1970-01-01T00:00:00.000Z");
    }
}
