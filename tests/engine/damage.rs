//! Damage is told apart from what a crash explains.

use crate::machine::*;

fn damage_found(disk: &Disk) -> Vec<inspect::Finding> {
    let findings = disk.observe(|snapshot| snapshot.verify(|_, _| ())).unwrap();
    findings.into_iter().filter(|finding| finding.kind.is_damage()).collect()
}

/// The machine after three puts, a kill, and a flipped bit at `offset` in their segment.
fn corrupted(options: &Options, offset: usize) -> Disk {
    let (disk, queue) = started(options, 3);
    disk.restart(Some(queue), Crash::Kill);
    disk.corrupt(&newest_segment(&disk), |bytes| bytes[offset] ^= 4);
    disk
}

#[test]
fn a_corrupted_synced_put_before_a_later_one_is_damaged() {
    for offset in frame_at(0)..frame_at(2) {
        let disk = corrupted(&Options::new(), offset);
        let lost = u64::from(offset >= frame_at(1));
        let found = damage_found(&disk);
        assert_eq!(found.iter().map(|finding| finding.lost).sum::<u64>(), 1, "at {offset}");
        let queue = disk.open(&Options::new()).unwrap();
        assert_drains(&queue, all_but(3, lost..lost + 1));
        assert_eq!(queue.stats().damaged, 1, "at {offset}");
        assert_eq!(reopened(&disk, queue, &plain()).stats().damaged, 0, "at {offset}");
    }
}

#[test]
fn a_put_that_is_not_known_to_be_synced_is_torn() {
    for (options, nth) in [(Options::new(), 2), (plain(), 1)] {
        let disk = corrupted(&options, frame_at(nth) + 50);
        assert_eq!(damage_found(&disk), []);
        let queue = disk.open(&options).unwrap();
        assert_drains(&queue, all_but(3, nth as u64..nth as u64 + 1));
        assert_eq!(queue.stats().damaged, 0);
    }
}

#[test]
fn an_interrupted_truncation_is_no_damage() {
    let (disk, queue) = started(&plain(), 100);
    disk.restart(Some(queue), Crash::Kill);
    let (queue, name) = (disk.open(&plain()).unwrap(), newest_segment(&disk));
    assert_eq!(drain(&queue), range(0..100));
    queue.sync().unwrap();
    assert_eq!(disk.files()[&name].len(), frame_at(0), "the drained segment is cut to its header");
    disk.restart(Some(queue), Crash::PowerCut);
    disk.corrupt(&name, |bytes| bytes.resize(frame_at(100), 0));

    assert_eq!(damage_found(&disk), []);
    let queue = disk.open(&plain().retain_acked(HOUR)).unwrap();
    warnings();
    assert_eq!(default(&queue).seek(Seek::Oldest).unwrap().depth, 0);
    assert_drains(&queue, []);
    assert_eq!((queue.stats().damaged, damage_found(&disk), warnings()), (0, vec![], vec![]));
}

#[test]
fn a_corrupted_batch_before_a_synced_point_counts_all_its_messages() {
    let cases = [
        Options::new(),
        Options::new().consumers(["default", "other"]),
        #[cfg(feature = "encryption")]
        Options::new().encryption_key(key(1)),
    ];
    for (options, crash) in cases.iter().flat_map(|it| [(it, Crash::Kill), (it, Crash::PowerCut)]) {
        let (disk, queue) = started(options, 0);
        queue.put_batch((0..20).map(message)).unwrap();
        put(&queue, [20]);
        disk.restart(Some(queue), crash);
        disk.corrupt(&newest_segment(&disk), |bytes| bytes[700] ^= 1);
        let queue = disk.open(options).unwrap();
        for consumer in queue.consumers().iter().map(|name| queue.consumer(name).unwrap()) {
            assert_eq!((consumer.drain(), consumer.stats().damaged), (vec![20], 20), "{options:?}");
        }
    }
}
