//! Compaction and compression, against every other call.

use std::time::Duration;

use diskq::WhenFull;
use diskq::sim::race::Operation::*;
use diskq::sim::race::{Event, Race};

use crate::{CAP, explore};

fn compacting() -> Race {
    Race {
        consumers: 2,
        segment_bytes: 2 << 10,
        max_message_bytes: 400,
        puts: 12,
        operations: &[Inspect, Inspect, Inspect, Stats, Stats, Sync, Seek, Seek, Remove, Clear],
        ..Race::default()
    }
}

#[test]
fn pinned_segments() {
    explore(30, compacting(), &[Event::Compaction]);
}

#[test]
fn pinned_segments_at_the_cap() {
    let retain_acked = Duration::from_secs(1);
    let race = Race { cap: CAP, retain_acked, ..compacting() };
    explore(30, race.clone(), &[Event::Compaction, Event::BlockedPut]);
    let race = Race { when_full: WhenFull::DropOldest, ..race };
    explore(20, race, &[Event::Compaction, Event::Dropped]);
}

#[cfg(feature = "compression")]
mod compression {
    use super::*;

    fn compressing() -> Race {
        Race { compression: diskq::Compression::Zstd, ..compacting() }
    }

    #[test]
    fn a_seed_replays_its_run() {
        crate::replay(Race { max_failures: Some(2), ..compressing() });
    }

    #[test]
    fn a_backlog() {
        explore(30, compressing(), &[Event::CompressedSegment]);
    }

    #[test]
    fn a_backlog_under_retention() {
        let (when_full, max_age) = (WhenFull::DropOldest, Some(Duration::from_secs(2)));
        let race = Race { cap: CAP, when_full, max_age, ..compressing() };
        explore(30, race, &[Event::CompressedSegment, Event::Expired]);
    }
}
