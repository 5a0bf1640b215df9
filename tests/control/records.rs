//! Dead-letter records, and the reasons in them.

use std::time::UNIX_EPOCH;

use diskq::DeadLetter;

use crate::checks::record;
use crate::support::*;

/// The envelope, the numbers, and then the texts and the payload.
const GOLDEN: &[u8] = b"diskqded\x03\0\0\0\x28\0\0\0\x7e\xbc\x92\xa7\
    \x02\0\0\x01\0\0\0\0\x7b\x68\xe5\xcf\x8b\x01\x00\x00\x03\0\0\0\
    \x04jobs\x07default\x03\x00404hi";

/// A queue of the messages `0..count`, and the queue that gets their records.
fn with_records(count: u64, max_failures: u32) -> (Queue, Queue, [Spool; 2]) {
    let (spool, queue) = filled(untimed(), count);
    let (dead_spool, dead) = fresh(untimed());
    queue.consumer("default").unwrap().dead_letter_records(&dead, max_failures).unwrap();
    (queue, dead, [spool, dead_spool])
}

fn awaited(dead: &Queue) -> Vec<u8> {
    dead.get_timeout(PATIENCE).unwrap().expect("no dead letter came").ack_into_vec().unwrap()
}

fn next_reason(dead: &Queue) -> Option<String> {
    DeadLetter::parse(&awaited(dead)).unwrap().reason.map(str::to_owned)
}

#[test]
fn the_golden_record_is_read() {
    let letter = DeadLetter::parse(GOLDEN).unwrap();
    assert_eq!((letter.queue, letter.consumer, letter.id), ("jobs", "default", 0x100_0002));
    assert_eq!(letter.enqueued_at, UNIX_EPOCH + Duration::from_millis(1_700_000_000_123));
    assert_eq!((letter.failures, letter.reason, letter.payload), (3, Some("404"), &b"hi"[..]));
    assert!(!format!("{letter:?}").contains("payload"));
}

#[test]
fn a_flipped_bit_a_cut_or_a_further_byte_makes_it_no_record() {
    for bit in 0..GOLDEN.len() * 8 {
        let mut bytes = GOLDEN.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(DeadLetter::parse(&bytes), None, "bit {bit}");
    }
    for len in 0..GOLDEN.len() {
        assert_eq!(DeadLetter::parse(&GOLDEN[..len]), None);
        assert_eq!(DeadLetter::parse(&GOLDEN[GOLDEN.len() - len..]), None);
    }
    assert_eq!(DeadLetter::parse(&[GOLDEN, &[0]].concat()), None);
}

#[test]
fn a_record_says_where_its_message_came_from_and_why_it_last_failed() {
    let (_spool, queue) = filled(untimed().consumers(["mail", "audit"]), 2);
    let (_dead_spool, dead) = fresh(untimed());
    let mail = queue.consumer("mail").unwrap();
    mail.dead_letter_records(&dead, 2).unwrap();
    mail.get().unwrap().ack().unwrap();
    mail.get().unwrap().with_reason("earlier").nack();
    let last = mail.get().unwrap();
    let (id, time) = (last.id(), last.enqueued_at());
    last.with_reason("replaced").with_reason(format_args!("{}\n\x1b[0m", 503)).nack();

    let millis = time.duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let body = record::body(id, millis, 2, ["q", "mail"], Some("503\n\x1b[0m"), &message(1));
    assert_eq!(awaited(&dead), record::wrap(&body));
}

#[test]
fn every_kind_of_failure_carries_its_reason() {
    let (queue, dead, _spools) = with_records(4, 1);
    next(&queue).with_reason("nack").nack();
    drop(next(&queue).with_reason("drop"));
    next(&queue).with_reason("retry").retry_after(HOUR);
    next(&queue).with_reason("").reject().unwrap();
    for reason in ["nack", "drop", "retry", ""] {
        assert_eq!(next_reason(&dead).as_deref(), Some(reason));
    }
}

#[test]
fn the_reason_of_an_earlier_delivery_is_not_kept() {
    let (queue, dead, _spools) = with_records(1, 2);
    next(&queue).with_reason("first").nack();
    next(&queue).with_reason("no failure").release();
    next(&queue).nack();
    assert_eq!(next_reason(&dead), None);
}

#[test]
fn a_reason_is_cut_at_1_kib_on_a_character_boundary() {
    let (queue, dead, _spools) = with_records(7, 1);
    let cases =
        [(1019, 1023), (1020, 1024), (1021, 1021), (1022, 1022), (1023, 1023), (1024, 1024)];
    let reason = |ascii| "x".repeat(ascii) + "\u{1f980}";
    for (ascii, _) in cases {
        next(&queue).with_reason(reason(ascii)).nack();
    }
    next(&queue).with_reason("y".repeat(100_000)).nack();
    for (ascii, kept) in cases {
        assert_eq!(next_reason(&dead).unwrap(), reason(ascii)[..kept]);
    }
    assert_eq!(next_reason(&dead).unwrap(), "y".repeat(1024));
}

#[test]
fn the_reason_of_a_batch_is_cut_and_given_to_each_message() {
    let (queue, dead, _spools) = with_records(3, 5);
    let batch = queue.get_batch(BatchLimits::new(3)).unwrap();
    batch.with_reason("€".repeat(400)).reject().unwrap();
    for number in 0..3 {
        let bytes = awaited(&dead);
        let letter = DeadLetter::parse(&bytes).unwrap();
        assert_eq!((letter.reason, letter.failures), (Some(&*"€".repeat(341)), 1));
        assert_eq!(letter.payload, message(number));
    }
}

#[test]
fn a_payload_that_fits_only_without_its_record_is_moved_alone() {
    let (_spool, queue) = fresh(untimed());
    let (_dead_spool, dead) = fresh(untimed().max_message_bytes(200));
    queue.consumer("default").unwrap().dead_letter_records(&dead, 1).unwrap();
    queue.put_batch([sized(0, 200), sized(1, 20)]).unwrap();
    take(&queue, 2).into_iter().for_each(Delivery::nack);
    assert_eq!(awaited(&dead), sized(0, 200));
    assert_eq!(DeadLetter::parse(&awaited(&dead)).unwrap().payload, sized(1, 20));
}

#[test]
fn a_message_that_is_moved_after_a_restart_has_no_reason() {
    let (queue, dead, [spool, dead_spool]) = with_records(1, 1);
    dead.close().unwrap();
    next(&queue).with_reason("only in memory").nack();
    let (queue, dead) = (spool.reopen(queue), dead_spool.open());
    queue.consumer("default").unwrap().dead_letter_records(&dead, 1).unwrap();
    let bytes = awaited(&dead);
    let letter = DeadLetter::parse(&bytes).unwrap();
    assert_eq!((letter.reason, letter.failures, letter.payload), (None, 1, &*message(0)));
}
