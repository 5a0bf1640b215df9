//! Mutated, made-up and forged files: the queue must open, drain and work on.

#![no_main]

use std::alloc::System;

/// The files are a few KiB each, so an allocation that fails was sized by their content.
#[global_allocator]
static ALLOCATOR: cap::Cap<System> = cap::Cap::new(System, 64 << 20);

libfuzzer_sys::fuzz_target!(|forgery: diskq::sim::Forgery| {
    forgery.run();
});
