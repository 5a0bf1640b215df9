//! The values of flags: units that are easy to mistake, and numbers at the ends of their ranges.

use crate::sandbox::*;

const TIME_FLAGS: [&str; 6] = [
    "--wait",
    "--sync-interval",
    "--max-age",
    "--retain-acked",
    "--skip-unreadable-after",
    "--max-disk-bytes 1mb --when-full",
];

#[test]
fn a_unit_of_time_with_two_meanings_is_refused_with_both_spellings() {
    let sandbox = Sandbox::new();
    for flag in TIME_FLAGS {
        for time in ["10M", "1h10M", "10M5s"] {
            sandbox.assert_refused(&format!("put spool q {flag} {time}"), &["10m or 10months"]);
        }
    }
    sandbox.run("put spool q --max-age 10months --retain-acked 10m --segment-bytes 10MB").text();
    assert_eq!(sandbox.stat()["retain_acked_seconds"], 600.0);
    Run::of(sandbox.command("seek spool q").arg("10 M ago")).says(2, &["10m or 10months"]);
}

#[test]
fn a_size_with_one_letter_is_a_power_of_1000() {
    let sandbox = Sandbox::new();
    let sizes =
        "--segment-bytes 64k --max-disk-bytes 10M --min-free-bytes 1K --max-message-bytes 2m";
    sandbox.run(&format!("put spool q {sizes}")).text();
    let limits = sandbox.snapshot().limits.unwrap();
    assert_eq!((limits.segment_bytes, limits.max_disk_bytes), (64_000, Some(10_000_000)));
    assert_eq!((limits.min_free_bytes, limits.max_message_bytes), (1000, 2_000_000));
    sandbox.feed("put spool q --min-message-bytes 1k", "a\n").says(2, &["bytes, 1000"]);
}

#[test]
fn a_time_that_overflows_is_refused() {
    let sandbox = Sandbox::new();
    for flag in TIME_FLAGS {
        for time in ["18446744073709551615s1000ms", "1s18446744073709551614s500ms500ms"] {
            sandbox.assert_refused(&format!("put spool q {flag} {time}"), &["too long"]);
        }
        sandbox.assert_refused(&format!("put spool q {flag} 18446744073709551616s"), &["large"]);
    }
}

#[test]
fn the_largest_values_work() {
    let times = TIME_FLAGS.map(|flag| format!("{flag} 18446744073709551615s999999999ns"));
    let counts = [
        format!("--max-in-flight {}", usize::MAX),
        format!("--sync-every {}", u64::MAX),
        format!("--segment-bytes {}", u64::MAX),
        format!("--max-disk-bytes {}", u64::MAX),
        "--max-disk-bytes 99999EiB --segment-bytes 99999EiB --compression zstd".to_owned(),
    ];
    for flags in times.iter().chain(&counts) {
        let sandbox = Sandbox::new();
        sandbox.feed(&format!("put spool q {flags}"), "a\n").text();
        assert_eq!(sandbox.feed(&format!("pipe spool q {flags}"), "b\n").text(), "a\nb\n");
        sandbox.run("stat spool q").text();
    }
    let sandbox = Sandbox::with(["a"]);
    for command in ["dump", "get"] {
        assert_eq!(sandbox.run(&format!("{command} spool q -n {}", u64::MAX)).text(), "a\n");
    }
    sandbox.run(&format!("seek spool q {}", u64::MAX)).text();
}
