//! `DeadLetter::parse` on any bytes, and on any body behind a checksum that matches.

#![no_main]

#[path = "../../tests/control/checks/record.rs"]
mod record;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    record::check(bytes);
});
