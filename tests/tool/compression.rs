//! `--compression` and `--compaction`.

use diskq::{BatchLimits, Durability, Options};

use crate::sandbox::*;

fn log_lines(count: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let line = |number| {
        let (user, millis) = (rng.u32(..500), rng.u32(..900));
        format!(
            "{number:06} INFO http: GET /api/v1/users/{user}/orders returned 200 in {millis} ms\n"
        )
    };
    (0..count).map(line).collect()
}

#[test]
fn one_put_fits_three_times_as_many_lines_under_a_cap_with_compression() {
    let lines = log_lines(40_000);
    let fill = |flags: &str, keys: &str| {
        let sandbox = Sandbox::new();
        std::fs::write(sandbox.path("key"), "7".repeat(64)).unwrap();
        let args = format!("put spool q --durability flushed --max-disk-bytes 256KiB{flags}{keys}");
        sandbox.feed(&args, &lines).says(2, &["at its disk cap"]);
        let (stat, details) = (sandbox.stat(), sandbox.run("stat spool q").text());
        assert!(stat["disk_bytes"].as_u64().unwrap() <= 256 << 10);
        assert_has(&sandbox.run("verify spool q").text(), &["no damage"]);
        let stored = sandbox.run(&format!("get spool q{keys}")).text();
        assert!(lines.starts_with(&stored) && stat["depth"] == stored.lines().count());
        (stored.lines().count(), stat["compression_ratio"].as_f64(), details)
    };
    let (plain, ratio, _) = fill(" --compression none", "");
    assert_eq!(ratio, None);
    for keys in ["", " --key-file key"] {
        let (compressed, ratio, details) = fill(" --compression zstd", keys);
        assert!(compressed >= 3 * plain, "{compressed} lines fit, and {plain} without it");
        assert!(ratio > Some(3.0));
        assert_has(&details, &[&format!("{:.1} times, from ", ratio.unwrap())]);
    }
}

/// Ten of its 1,000 messages are left, spread over all segments.
fn with_stuck_messages() -> Sandbox {
    let sandbox = Sandbox::new();
    let options = Options::new().durability(Durability::Flushed).segment_bytes(16 << 10);
    let queue = options.compaction(false).open(sandbox.path("spool"), "q").unwrap();
    numbered(0..1000).lines().for_each(|line| _ = queue.put(line).unwrap());
    let batch = queue.get_batch(BatchLimits::new(1000)).unwrap();
    for (number, delivery) in batch.into_iter().enumerate() {
        if number % 100 == 0 { delivery.nack() } else { delivery.ack().unwrap() }
    }
    queue.close().unwrap();
    sandbox
}

#[test]
fn compaction_frees_the_space_that_a_few_stuck_messages_hold() {
    for flags in [" --compaction", " --no-compaction --compaction"] {
        let sandbox = with_stuck_messages();
        let (stuck, args) = (sandbox.text(), "put spool q --max-disk-bytes 200KiB");
        sandbox.feed(&format!("{args}{flags}"), numbered(1000..2000)).text();
        assert!(stuck.lines().count() == 10 && sandbox.text() == stuck + &numbered(1000..2000));
    }
}

#[test]
fn without_compaction_a_few_stuck_messages_fill_the_cap() {
    // The queue records that its owner has turned compaction off.
    for flags in ["", "--no-compaction", "--compaction --no-compaction"] {
        let args = format!("put spool q --max-disk-bytes 200KiB {flags}");
        with_stuck_messages()
            .feed(args.trim_end(), numbered(1000..2000))
            .says(2, &["at its disk cap"]);
    }
}

#[test]
fn a_compressed_queue_is_compressed_further_before_anything_is_dropped() {
    let (sandbox, lines) = (Sandbox::new(), log_lines(7000));
    let (first, second) = lines.split_at(lines.find("004000 INFO").unwrap());
    let args = "put spool q --max-disk-bytes 256KiB --when-full drop-oldest --compression zstd";
    sandbox.feed(args, first).text();
    sandbox.feed("put spool q", second).text();
    assert!(sandbox.text() == lines);
}

#[test]
fn a_queue_that_is_filled_without_compaction_loses_nothing_to_the_next_command() {
    let sandbox = Sandbox::new();
    let args = "put spool q --max-disk-bytes 256KiB --when-full drop-oldest --no-compaction";
    // The records of short messages would take the room that compaction does not.
    let line = "x".repeat(2000) + "\n";
    sandbox.feed(args, line.repeat(200)).says(0, &[]);
    // With compaction, an eighth of the cap would have to be free.
    let mut most_kept = 0;
    for _ in 0..20 {
        sandbox.feed("put spool q", &line).says(0, &[]);
        most_kept = most_kept.max(sandbox.snapshot().disk_bytes);
    }
    assert!(most_kept > (256 << 10) * 7 / 8, "{most_kept}");
    let limits = sandbox.snapshot().limits.unwrap();
    assert!(!limits.compaction && !limits.compression);
}
