//! Options, operations, faults and crashes, held against the model.

#![no_main]

use std::alloc::System;

/// A run holds a few copies of 14 MiB at most, so an allocation that fails was sized by file content.
#[global_allocator]
static ALLOCATOR: cap::Cap<System> = cap::Cap::new(System, 256 << 20);

libfuzzer_sys::fuzz_target!(|scenario: diskq::sim::Scenario| {
    scenario.run();
});
