//! A limit that cannot be kept gets an error with both figures, and costs no message.

use diskq::sim::DISK_BYTES;

use crate::common::*;

fn with_backlog() -> Disk {
    let disk = Disk::new(1);
    put_each(&disk.open(&flushed()).unwrap(), 0..50, 1000);
    disk
}

#[track_caller]
fn assert_names(error: &Error, figures: &[u64]) {
    let text = error.to_string();
    assert!(figures.iter().all(|figure| text.contains(&figure.to_string())), "{text}");
}

#[test]
fn a_floor_that_the_disk_could_never_have_is_refused() {
    for floor in [DISK_BYTES, DISK_BYTES + 1, u64::MAX] {
        let disk = with_backlog();
        let before = disk.files();
        let options = capped(16 * KIB, WhenFull::DropOldest).min_free_bytes(floor);
        let error = disk.open(&options).unwrap_err();
        assert!(matches!(error, Error::InvalidOptions { .. }));
        assert_names(&error, &[floor, DISK_BYTES]);
        assert!(disk.files() == before);
    }
}

#[test]
fn a_cap_that_not_even_an_empty_queue_fits_is_refused() {
    let disk = with_backlog();
    let error = disk.open(&capped(16 * KIB - 1, WhenFull::DropOldest)).unwrap_err();
    assert_names(&error, &[16 * KIB - 1, 16 * KIB]);

    let queue = disk.open(&flushed()).unwrap();
    for source in 0..100 {
        queue.put_from(&format!("{source:0200}"), 1, [""; 0]).unwrap();
    }
    queue.close().unwrap();
    let before = disk.files();
    let error = disk.open(&capped(20_000, WhenFull::DropOldest)).unwrap_err();
    assert_names(&error, &[20_000]);
    assert!(error.to_string().contains("alone need") && disk.files() == before);
}

#[test]
fn a_put_that_could_never_fit_fails_at_once_under_every_policy() {
    let floor = DISK_BYTES - 100 * KIB;
    for when_full in [WhenFull::DropOldest, WhenFull::Reject, WhenFull::BlockFor(DAY)] {
        let limits = [
            (capped(100 * KIB, when_full), 90 * KIB, vec![90 * KIB + 32]),
            (capped(100 * KIB, when_full), 200 * KIB, vec![200 * KIB, 100 * KIB]),
            (flushed().min_free_bytes(floor).when_full(when_full), MIB, vec![floor, DISK_BYTES]),
        ];
        for (options, len, figures) in limits {
            let disk = with_backlog();
            let queue = disk.open(&options).unwrap();
            let error = queue.put(message(50, len)).unwrap_err();
            assert!(matches!(error, Error::MessageSize { .. }), "{error}");
            assert_names(&error, &figures);
            assert_drains(&queue, 0..50);
        }
    }
}

#[test]
fn the_largest_put_that_a_cap_does_not_refuse_is_stored() {
    for cap in [16 * KIB, 100 * KIB] {
        let disk = Disk::new(2);
        let queue = disk.open(&capped(cap, WhenFull::DropOldest)).unwrap();
        put_each(&queue, 0..30, 100);
        let is_refused = |len| match queue.put(vec![0; len as usize]) {
            Err(Error::MessageSize { .. }) => true,
            put => put.map(|_| false).unwrap(),
        };
        let largest = (0..cap).rev().find(|&len| !is_refused(len)).unwrap();
        assert!(largest > cap * 5 / 6 - 9 * KIB && disk.bytes() <= cap);
        assert_eq!((queue.depth(), queue.stats().dropped), (1, 30));
    }
}
