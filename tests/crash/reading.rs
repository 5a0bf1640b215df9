//! How far the reader reads ahead.

use std::time::Duration;

use diskq::sim::Disk;

use crate::flushed::flushed;

#[test]
fn a_long_run_reads_further_ahead_until_the_queue_is_idle() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed()).unwrap();
    // Each frame takes 1 KiB.
    let payload = |nth: u32| nth.to_le_bytes().repeat(248);
    (0..3072).for_each(|nth| _ = queue.put(payload(nth)).unwrap());
    let calls_for_a_mebibyte = |first: u32| {
        let start = disk.calls();
        for nth in first..first + 1024 {
            assert_eq!(queue.get().unwrap().ack_into_vec().unwrap(), payload(nth));
        }
        disk.calls() - start
    };
    assert_eq!([0, 1024].map(calls_for_a_mebibyte), [32, 4]);
    (0..3).for_each(|_| disk.wait(Duration::from_secs(1)));
    assert_eq!(calls_for_a_mebibyte(2048), 32);
}
