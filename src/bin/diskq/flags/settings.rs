//! The flags that only a process which opens the queue can act on.

use std::time::Duration;

use diskq::control::Client;
use diskq::inspect::Snapshot;

use super::keys::Key;

/// Each field is what the flags have given.
#[derive(Default)]
pub struct Settings {
    /// The first flag whose value in another process cannot be seen.
    pub(super) unseen: Option<&'static str>,
    pub key: Option<Key>,
    pub(super) stops_encrypting: bool,
    pub(super) consumers: Vec<String>,
    pub(super) retain_acked: Option<Duration>,
}

impl Settings {
    /// The first flag that the queue's owner is not known to agree with.
    pub fn first_difference_from(
        &self,
        snapshot: &Snapshot,
        owner: &Client,
    ) -> Option<&'static str> {
        let is_stored =
            |name: &String| snapshot.consumers.iter().any(|consumer| consumer.name == *name);
        let differences = [
            ("--key-file", self.key.as_ref().is_some_and(|key| !owner.encrypts_with(**key))),
            ("--stop-encrypting", self.stops_encrypting && snapshot.encrypted),
            ("--consumers", !self.consumers.iter().all(is_stored)),
            ("--retain-acked", self.retain_acked.is_some_and(|time| time != snapshot.retain_acked)),
        ];
        super::first_that_holds(differences).or(self.unseen)
    }
}
