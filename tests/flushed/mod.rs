//! The options of the tests that make many puts, and so should not wait for an fsync at each.

pub fn flushed() -> diskq::Options {
    diskq::Options::new().durability(diskq::Durability::Flushed)
}
