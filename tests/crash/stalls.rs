//! Under load the next segment is prepared in the background, so that no `Flushed` put waits for an
//! fsync. That must cost neither a unique id nor the truth of a source mark.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use diskq::sim::{Crash, Disk, Fault};
use diskq::{Options, Queue};

use crate::flushed::flushed;
use crate::{drain, explained};

const MEBIBYTE: u64 = 1 << 20;
/// The putter makes one put in each.
const TICK: Duration = Duration::from_millis(4);
const FSYNC_TICKS: u32 = 50;
/// In real time. Only a put that can never return takes so long.
const DEADLOCK: Duration = Duration::from_secs(60);

#[derive(Debug)]
struct Stalls {
    /// The fsyncs that the putter has made itself.
    own_fsyncs: u32,
    /// The time for which it has waited otherwise.
    waited: Duration,
}

/// Runs `tick` so many times on a thread of its own, while this thread does the background work.
///
/// The two take turns, so the run is deterministic. Each background fsync lasts until the putter
/// has made 200 ms of progress. A put that waited for one would therefore never return.
fn under_slow_fsyncs(disk: &Disk, ticks: u32, mut tick: impl FnMut() + Send + 'static) -> Stalls {
    let ((start, started), (finish, finished)) = (mpsc::channel::<u32>(), mpsc::channel());
    let (machine, mut remaining, begin) = (disk.clone(), ticks, disk.uptime());
    let putter = thread::spawn(move || {
        for turn in started {
            for _ in 0..turn.min(remaining) {
                machine.advance(TICK);
                tick();
            }
            remaining = remaining.saturating_sub(turn);
            finish.send(remaining > 0).unwrap();
        }
    });
    let finished = Mutex::new(finished);
    let take_turn = Arc::new(move |ticks| {
        start.send(ticks).unwrap();
        match finished.lock().unwrap().recv_timeout(DEADLOCK) {
            Err(RecvTimeoutError::Timeout) => panic!("a put waits for a background fsync"),
            has_more => has_more.expect("the putter has panicked"),
        }
    });

    let (own_fsyncs, putter_id) = (Arc::new(AtomicU32::new(0)), putter.thread().id());
    let hook = disk.during_fsync({
        let (own_fsyncs, take_turn) = (own_fsyncs.clone(), take_turn.clone());
        move || match thread::current().id() == putter_id {
            true => _ = own_fsyncs.fetch_add(1, SeqCst),
            false => _ = take_turn(FSYNC_TICKS),
        }
    });
    while take_turn(1) {
        disk.wait(Duration::ZERO);
    }
    drop((hook, take_turn));
    putter.join().unwrap();
    Stalls { own_fsyncs: own_fsyncs.load(SeqCst), waited: disk.uptime() - begin - ticks * TICK }
}

/// Puts 4 MB a second for 10 seconds, which fills nearly five segments of 8 MiB.
fn assert_no_stall(options: Options, is_consumed: bool) {
    let disk = Disk::new(1);
    let queue = disk.open(&options.segment_bytes(8 * MEBIBYTE)).unwrap();
    queue.put("The first put may wait.").unwrap();
    let (putter, payload) = (queue.clone(), vec![1; 16_000]);
    let stalls = under_slow_fsyncs(&disk, 2500, move || {
        putter.put(&payload).unwrap();
        if is_consumed {
            drain(&putter);
        }
    });
    assert!(stalls.own_fsyncs == 0 && stalls.waited.is_zero(), "{stalls:?}");
    assert_eq!(queue.put("in the fifth segment").unwrap() >> 24, 4);
    assert_eq!(disk.bytes() < 20 * MEBIBYTE, is_consumed);
}

#[test]
fn no_put_waits_for_an_fsync_while_a_backlog_grows() {
    assert_no_stall(flushed(), false);
}

#[test]
fn no_put_waits_for_an_fsync_while_a_consumer_keeps_up() {
    assert_no_stall(flushed(), true);
}

#[test]
fn no_put_waits_for_an_fsync_under_a_cap_or_an_age_limit_that_is_not_reached() {
    let options = flushed().max_disk_bytes(1 << 30).max_age(Duration::from_secs(3600));
    assert_no_stall(options, true);
}

#[cfg(feature = "mmap")]
#[test]
fn no_mapped_put_waits_for_an_fsync() {
    assert_no_stall(flushed().mapped_appends(true), true);
}

#[test]
fn the_fsyncs_of_a_put_that_has_to_roll_are_counted() {
    let disk = Disk::new(1);
    let queue = disk.open(&flushed().segment_bytes(1024)).unwrap();
    queue.put([1; 800]).unwrap();
    let stalls = under_slow_fsyncs(&disk, 1, move || _ = queue.put([1; 800]).unwrap());
    assert!(stalls.own_fsyncs > 0);
}

/// Ten of these fill a segment of 1 MiB.
fn payload(nth: u64) -> Vec<u8> {
    let mut payload = vec![1; 100_000];
    payload[..8].copy_from_slice(&nth.to_le_bytes());
    payload
}

/// Which messages are put with a mark. With the last, the first put of a new segment has none.
const PATTERNS: [fn(u64) -> bool; 3] = [|_| false, |_| true, |nth| nth % 4 == 3];

fn small_segments() -> Options {
    flushed().segment_bytes(MEBIBYTE)
}

/// Returns the ids that were given out before any crash.
fn put_many(disk: &Disk, queue: &Queue, messages: u64, is_marked: fn(u64) -> bool) -> Vec<u64> {
    let put = |nth| {
        // The next segment is prepared, and no checkpoint is due.
        disk.wait(Duration::ZERO);
        match is_marked(nth) {
            true => Some(queue.put_from("source", nth, [payload(nth)]).ok()?.unwrap().start),
            false => queue.put(payload(nth)).ok(),
        }
    };
    (0..messages).map_while(put).collect()
}

/// Checks the ids and the mark that a crash has left. Returns the messages that have survived.
fn check_survivors(disk: &Disk, ids: &[u64]) -> Vec<u64> {
    let (queue, mut found) = (disk.open(&small_segments()).unwrap(), BTreeMap::new());
    while let Some(message) = queue.try_get().unwrap() {
        let nth = u64::from_le_bytes(message[..8].try_into().unwrap());
        assert!(*message == payload(nth) && found.insert(nth, message.id()).is_none());
        assert!(ids.get(nth as usize).is_none_or(|&id| id == message.id()));
        message.ack().unwrap();
    }
    let new_id = queue.put("new").unwrap();
    assert!(ids.iter().chain(found.values()).all(|&id| id < new_id), "P6: {new_id} after {ids:?}");
    let first_lost = (0..).find(|nth| !found.contains_key(nth)).unwrap();
    let mark = queue.source_mark("source");
    assert!(mark.is_none_or(|mark| mark < first_lost), "mark {mark:?}, but only {found:?}");
    found.into_keys().collect()
}

#[test]
fn a_crash_at_any_call_of_two_rolls_repeats_no_id_and_puts_no_mark_past_a_lost_message() {
    let crashes = [Crash::PowerCut, Crash::Kill];
    for (nth, crash) in (0..PATTERNS.len()).flat_map(|nth| crashes.map(|crash| (nth, crash))) {
        let crashes_at = |&call: &u64| {
            let disk = Disk::new(100 * nth as u64 + call);
            let queue = disk.open(&small_segments()).unwrap();
            disk.inject(call, Fault::Crash(crash));
            let ids = put_many(&disk, &queue, 22, PATTERNS[nth]);
            let has_struck = disk.crashed().is_some();
            disk.heal();
            disk.restart(Some(queue), crash);
            // After a kill the power goes as well, once the next owner has recovered.
            if crash == Crash::Kill {
                disk.restart(Some(disk.open(&small_segments()).unwrap()), Crash::PowerCut);
            }
            let found = check_survivors(&disk, &ids);
            assert!(crash == Crash::PowerCut || found.len() >= ids.len());
            has_struck
        };
        let calls = (0..).take_while(|call| explained((nth, crash, call), || crashes_at(call)));
        assert!(calls.count() > 30);
    }
}

#[test]
fn a_power_cut_that_takes_the_end_of_the_old_segment_puts_no_mark_past_it() {
    for (nth, is_marked) in PATTERNS.into_iter().enumerate() {
        let leaves_a_gap = |&seed: &u64| {
            let disk = Disk::new(seed);
            let queue = disk.open(&small_segments()).unwrap();
            let ids = put_many(&disk, &queue, 12, is_marked);
            assert_eq!(ids[10], 1 << 24);
            disk.restart(Some(queue), Crash::PowerCut);
            let found = explained((nth, seed), || check_survivors(&disk, &ids));
            found.contains(&11) && !found.contains(&9)
        };
        // A put with a mark first syncs the old segment.
        assert_eq!((0..40).filter(leaves_a_gap).count() > 0, !is_marked(11));
    }
}
