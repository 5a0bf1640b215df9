//! Several queues and directories on one simulated disk, and their locks.

use std::collections::BTreeSet;

use diskq::sim::{Crash, Disk};
use diskq::{Durability, Error, Options};

use crate::drain;
use crate::flushed::flushed;

#[test]
fn queues_keep_their_own_messages_and_locks() {
    let (disk, options) = (Disk::new(1), Options::new().durability(Durability::Synced));
    let places = [("a", "q"), ("a", "r"), ("a/b/c", "q")];
    let open = |(dir, name)| disk.at(dir).open_named(&options, name);
    let queues = places.map(|place| open(place).unwrap());
    for (place, queue) in places.into_iter().zip(&queues) {
        queue.put(format!("{place:?}")).unwrap();
        assert!(matches!(open(place), Err(Error::Locked { .. })));
    }
    queues.into_iter().for_each(|queue| disk.restart(Some(queue), Crash::Kill));
    disk.restart(None, Crash::PowerCut);
    for place in places {
        assert_eq!(drain(&open(place).unwrap()), [format!("{place:?}").into_bytes()]);
    }
}

#[test]
fn shared_locks_admit_each_other_and_keep_an_exclusive_one_out() {
    let disk = Disk::new(1);
    disk.corrupt("q.diskqueue.000000.dat", |_| ());
    let [first, second] = [(); 2].map(|()| disk.open_go().unwrap());
    drop(first);
    assert!(matches!(disk.lock_directory(), Err(Error::Locked { .. })));
    drop(second);
    let _nsqd = disk.lock_directory().unwrap();
    assert!(matches!(disk.open_go(), Err(Error::Locked { .. })));
}

#[test]
fn a_power_cut_may_take_a_directory_whose_parent_is_not_synced() {
    let survives = |seed| {
        let disk = Disk::new(seed).at("a/b");
        // The directory is created by the first call, and nothing is synced before the crash.
        disk.inject(1, diskq::sim::Fault::Crash(Crash::PowerCut));
        disk.open(&flushed()).unwrap_err();
        disk.restart(None, Crash::PowerCut);
        disk.lock_directory().is_ok()
    };
    assert_eq!(BTreeSet::from_iter((0..20).map(survives)), BTreeSet::from([false, true]));
}
