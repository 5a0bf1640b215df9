//! Options, operations, faults and crashes, held against the model.

#![no_main]

use std::alloc::System;

/// The files are a few KiB each, so an allocation that fails was sized by their content.
#[global_allocator]
static ALLOCATOR: cap::Cap<System> = cap::Cap::new(System, 64 << 20);

libfuzzer_sys::fuzz_target!(|scenario: diskq::sim::Scenario| {
    scenario.run();
});
