//! Mapped appends. The simulated disk panics if a file is truncated while it is mapped.

use diskq::sim::{Crash, Disk, Fault};
use diskq::{Durability, Options, Queue};

use crate::flushed::flushed;
use crate::{CRASHES, drain, explained};

fn mapped() -> Options {
    flushed().mapped_appends(true).segment_bytes(16 << 10)
}

fn payload(nth: u8) -> Vec<u8> {
    vec![nth; 700]
}

/// Returns the payloads that were accepted before the first error.
fn put_until_error(queue: &Queue) -> Vec<Vec<u8>> {
    (1..=50).map(payload).take_while(|payload| queue.put(payload).is_ok()).collect()
}

#[test]
fn most_puts_go_through_the_mapping_and_leave_the_same_files() {
    let [with, without] = [mapped(), mapped().mapped_appends(false)].map(|options| {
        let disk = Disk::new(1);
        assert_eq!(put_until_error(&disk.open(&options).unwrap()).len(), 50);
        disk
    });
    assert!(with.mapped_writes() > 35, "{}", with.mapped_writes());
    assert_eq!(without.mapped_writes(), 0);
    assert!(with.files() == without.files());
}

#[test]
fn no_error_strikes_a_write_through_the_mapping() {
    let disk = Disk::new(1);
    let queue = disk.open(&mapped()).unwrap();
    queue.put("maps the zeros behind it").unwrap();
    Fault::ERRORS.into_iter().for_each(|fault| disk.inject(0, fault));
    queue.put("is only copied").unwrap();
    assert_eq!(disk.mapped_writes(), 1);
    disk.heal();
    assert_eq!(drain(&queue).len(), 2);
}

#[test]
fn a_crash_at_any_call_takes_no_put_that_was_promised_to_survive() {
    let [kill, power_cut] = CRASHES;
    for (fault, durability) in
        [(kill, Durability::Flushed), (kill, Durability::Synced), (power_cut, Durability::Synced)]
    {
        let options = mapped().durability(durability);
        let crashes_at = |call: &u64| {
            let disk = Disk::new(*call);
            let queue = disk.open(&options).unwrap();
            disk.inject(*call, fault);
            let accepted = put_until_error(&queue);
            let crash = disk.crashed();
            disk.heal();
            disk.restart(Some(queue), crash.unwrap_or(Crash::Kill));
            let found = drain(&disk.open(&options).unwrap());
            assert!(found.starts_with(&accepted) && found.len() <= accepted.len() + 1);
            crash.is_some()
        };
        let calls = (0..).take_while(|call| explained((fault, call), || crashes_at(call)));
        assert!(calls.count() > 50);
    }
}
