//! Arguments that are endless, huge, or different at each look.

use std::cell::Cell;

use crate::common::*;

#[test]
fn an_endless_batch_is_read_no_further_than_the_cap() {
    let (spool, queue) = fresh(untimed().max_disk_bytes(MIB));
    let taken = Cell::new(0);
    let one_more = || {
        taken.set(taken.get() + 1);
        [7; KIB as usize]
    };
    assert_changes_nothing(&spool, || {
        assert_fails!(queue.put_batch(std::iter::repeat_with(one_more)), MessageSize);
        assert!(taken.take() <= 1025);
        let without_a_hint = || std::iter::from_fn(|| Some(one_more()));
        let error = assert_fails!(queue.put_batch(without_a_hint()), MessageSize);
        assert_mentions(&error, &[&"max_disk_bytes"]);
        assert!(taken.take() <= 1025);
        assert_fails!(queue.put_from("source", 1, without_a_hint()), MessageSize);
        assert!(taken.take() <= 1025);
    });
    assert_drains(&queue, []);
}

#[test]
fn a_huge_name_gets_a_short_error() {
    let (spool, queue) = fresh(untimed());
    for name in ["n".repeat(10 << 20), "\u{1b}".repeat(10 << 20)] {
        let errors = [
            Queue::open(spool.path(), &name).err(),
            Queue::open(spool.path().join(&name), "q").err(),
            untimed().consumers([&name]).open(spool.path(), "other").err(),
            queue.consumer(&name).err(),
            queue.remove_consumer(&name).err(),
            queue.put_from(&name, 1, ["x"]).err(),
            inspect::snapshot(spool.path(), &name).err(),
            inspect::Options::new().consumer(&name).snapshot(spool.path(), "q").err(),
            diskq::go::Source::open(spool.path(), &name).err(),
            diskq::go::export(spool.path(), &name, spool.path(), |_, _| ()).err(),
        ];
        for (nth, error) in errors.into_iter().enumerate() {
            let len = error.expect("a huge name is accepted").to_string().len();
            assert!(len < 32 << 10, "error {nth} has {len} bytes");
        }
    }
    assert_drains(&queue, []);
}

/// A message that gives `first` at the first look, and `later` from then on.
struct Fickle {
    first: Vec<u8>,
    later: Vec<u8>,
    was_seen: Cell<bool>,
}

impl AsRef<[u8]> for Fickle {
    fn as_ref(&self) -> &[u8] {
        if self.was_seen.replace(true) { &self.later } else { &self.first }
    }
}

#[test]
fn the_bytes_that_are_checked_are_the_bytes_that_are_stored() {
    let (_spool, queue) = fresh(untimed().max_message_bytes(100));
    let fickle = |first, later| Fickle {
        first: sized(1, first),
        later: sized(2, later),
        was_seen: false.into(),
    };
    assert_fails!(queue.put(fickle(101, 100)), MessageSize);
    assert_fails!(queue.put_batch([fickle(101, 100)]), MessageSize);
    assert_fails!(queue.put_from("source", 1, [fickle(101, 100)]), MessageSize);
    queue.put(fickle(100, 101)).unwrap();
    queue.put_batch([fickle(100, 101)]).unwrap();
    queue.put_from("source", 1, [fickle(100, 101)]).unwrap();
    assert_drains(&queue, [1; 3]);
}
