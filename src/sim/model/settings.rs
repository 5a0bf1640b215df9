//! The options that a queue stores, and which of their earlier values its files may still hold.

use std::collections::BTreeSet;
use std::time::Duration;

/// Every consumer that a story can have, sorted.
pub(in crate::sim) const NAMES: [&str; 3] = ["a", "b", "default"];

/// An index into [`NAMES`].
pub(in crate::sim) type Name = usize;

const DEFAULT: Name = 2;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sim) struct Settings {
    pub consumers: Vec<Name>,
    pub retain_acked: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { consumers: vec![DEFAULT], retain_acked: Duration::ZERO }
    }
}

impl Settings {
    /// What an open with these options makes of the stored settings.
    pub fn opened_with(&self, names: Option<Vec<Name>>, retain_acked: Option<Duration>) -> Self {
        let mut consumers = names.unwrap_or_else(|| self.consumers.clone());
        if self.consumers != [DEFAULT] {
            consumers.extend(&self.consumers);
        }
        consumers.sort_unstable();
        consumers.dedup();
        Self { consumers, retain_acked: retain_acked.unwrap_or(self.retain_acked) }
    }

    /// Whether new consumers take the place of these, and with it their retries.
    pub fn is_replaced_by(&self, new: &Self) -> bool {
        self.consumers == [DEFAULT] && !new.consumers.contains(&DEFAULT)
    }
}

pub(in crate::sim) struct StoredSettings {
    in_metadata: BTreeSet<Settings>,
    in_newest_header: BTreeSet<Settings>,
    ever: BTreeSet<Settings>,
}

impl Default for StoredSettings {
    fn default() -> Self {
        let ever = BTreeSet::from([Settings::default()]);
        Self { in_metadata: ever.clone(), in_newest_header: ever.clone(), ever }
    }
}

impl StoredSettings {
    /// A call begins that may store them.
    pub fn propose(&mut self, settings: &Settings) {
        for set in [&mut self.in_metadata, &mut self.in_newest_header, &mut self.ever] {
            set.insert(settings.clone());
        }
    }

    pub fn sync(&mut self, settings: &Settings) {
        self.in_metadata = BTreeSet::from([settings.clone()]);
    }

    pub fn sync_header(&mut self, settings: &Settings) {
        self.in_newest_header = BTreeSet::from([settings.clone()]);
    }

    pub fn lose_header(&mut self) {
        self.in_newest_header = self.ever.clone();
    }

    /// P8: without the metadata, the newest header decides.
    pub fn check(&self, found: &Settings, may_lack_metadata: bool) {
        let Self { in_metadata, in_newest_header, .. } = self;
        assert!(
            in_metadata.contains(found) || (may_lack_metadata && in_newest_header.contains(found)),
            "P8: the files hold {found:?}, but {in_metadata:?} was stored"
        );
    }
}
