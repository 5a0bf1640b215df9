//! The engine on the simulated disk. `docs/durability.md` says what each part shows.

#![cfg(feature = "sim")]

mod properties;
mod sweep;

/// Runs `run`, and says which input it failed on.
fn explained<T>(input: impl std::fmt::Debug, run: impl FnOnce() -> T) -> T {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
    result.unwrap_or_else(|_| panic!("failed on {input:?}"))
}
