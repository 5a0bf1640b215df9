//! `dump` exits with 1 unless its output is a faithful copy.

use diskq::{BatchLimits, Durability, Options, Queue};

use crate::sandbox::*;

#[test]
fn a_message_that_holds_the_delimiter_is_printed_and_makes_the_copy_unfaithful() {
    let sandbox = Sandbox::with(["fine", "a\nb", "c\n"]);
    let run = sandbox.run("dump spool q");
    assert_eq!(run.stderr.lines().count(), 1);
    assert_eq!(run.says(1, &["holds a newline", "--format hex"]), "fine\na\nb\nc\n\n");
    for flags in ["-n 1", "--id 0", "--format nul", "--format hex", "--format json"] {
        sandbox.run(&format!("dump spool q {flags}")).text();
    }
}

#[test]
fn only_damage_among_the_messages_that_were_asked_for_counts() {
    let sandbox = Sandbox::with(["one", "two", "three"]);
    sandbox.edit_segment(|bytes| bytes[96 + 35 + 32] ^= 1);
    assert_eq!(sandbox.run("dump spool q -n 1").text(), "one\n");
    assert_eq!(sandbox.run("dump spool q --id 2").text(), "three\n");
    assert_eq!(sandbox.run("dump spool q -n 2").says(1, &["1 message"]), "one\nthree\n");
}

/// Dumps 4 MB in many segments. `change` runs while the dump is held up near their start.
fn dump_during(change: impl FnOnce(&Sandbox, &Queue)) -> Run {
    let sandbox = Sandbox::new();
    let options = Options::new().durability(Durability::Flushed).segment_bytes(256 << 10);
    let owner = options.open(sandbox.path("spool"), "q").unwrap();
    for start in (0..40_000).step_by(100) {
        owner.put_batch(numbered(start..start + 100).lines()).unwrap();
    }
    owner.sync().unwrap();
    let mut dump = sandbox.spawn("dump spool q");
    receive_line(&mut dump);
    change(&sandbox, &owner);
    Run::finish(dump)
}

fn ack(owner: &Queue, thousands: usize) {
    for _ in 0..thousands {
        owner.get_batch(BatchLimits::new(1000)).unwrap().ack().unwrap();
    }
    owner.sync().unwrap();
}

/// The path of the last segment but one.
fn late_segment(sandbox: &Sandbox) -> std::path::PathBuf {
    sandbox.path(&format!("spool/q.diskq.{:06}.dat", sandbox.snapshot().write.segment - 1))
}

#[test]
fn messages_that_the_owner_acks_meanwhile_do_not_count() {
    let dumped = dump_during(|_, owner| ack(owner, 30)).text();
    assert!(dumped.lines().count() < 39_000 && dumped.ends_with(&numbered(30_000..40_000)));
    dump_during(|_, owner| ack(owner, 40)).text();
}

#[test]
fn the_owners_acks_do_not_hide_a_loss() {
    let corrupted = dump_during(|sandbox, owner| {
        ack(owner, 30);
        let mut bytes = std::fs::read(late_segment(sandbox)).unwrap();
        bytes[5000] ^= 1;
        std::fs::write(late_segment(sandbox), bytes).unwrap();
    });
    corrupted.says(1, &["warning: 100 messages could not be read"]);
    let deleted = dump_during(|sandbox, _| std::fs::remove_file(late_segment(sandbox)).unwrap());
    deleted.says(1, &["could not be read"]);
}
