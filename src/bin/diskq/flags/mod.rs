//! The flags that several commands share.

mod keys;
mod limits;
mod open;
mod queue;
mod wait;

pub use self::keys::KeyFlags;
pub use self::limits::Limits;
pub use self::open::{CompactionFlags, OpenFlags};
pub use self::queue::QueueFlags;
pub use self::wait::WaitFlag;

/// Applies a flag only if it was given, so that the library's default or the stored value stays.
fn set<O, T>(options: O, flag: Option<T>, with: fn(O, T) -> O) -> O {
    flag.into_iter().fold(options, with)
}
