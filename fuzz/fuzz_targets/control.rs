//! Whatever a client sends to the control socket, the queue must stay sound and work on.

#![no_main]

use std::alloc::System;

#[path = "../../tests/control/checks/conversation.rs"]
mod conversation;

/// A run holds a few MiB at most, so an allocation that fails was sized by what the client claimed.
#[global_allocator]
static ALLOCATOR: cap::Cap<System> = cap::Cap::new(System, 256 << 20);

libfuzzer_sys::fuzz_target!(|input: (Vec<Vec<u8>>, &[u8])| {
    let (requests, rest) = input;
    conversation::check(&requests, rest);
});
