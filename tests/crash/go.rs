//! Strikes every I/O call of an import and of an export, and checks what `docs/go-diskqueue.md`
//! promises of each.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use diskq::sim::{Crash, Disk, Fault};
use diskq::{Durability, Error, Options, Queue, Result};

use crate::flushed::flushed;
use crate::{CRASHES, drain, explained};

const GO_DIR: &str = "var/lib/nsqd";
const GO_METADATA: &str = "q.diskqueue.meta.dat";

/// A fault, and the number of calls that come before it.
type Strike = (u64, Fault);

/// Calls `run` with each fault at each call of a first attempt, and after each such fault with each
/// crash at each of the `further` calls that follow it. `run` returns the calls that it made.
fn sweep(seeds: u64, further: u64, run: impl Fn(u64, &[Strike]) -> u64) {
    let mut seed = 0;
    let mut run = |strikes: &[Strike]| {
        seed += 1;
        explained((seed, strikes), || run(seed, strikes))
    };
    for call in 0..run(&[]) {
        for first in Fault::ERRORS.into_iter().chain(CRASHES).map(|fault| (call, fault)) {
            let calls = (0..seeds).map(|_| run(&[first])).max().unwrap();
            if matches!(first.1, Fault::Io | Fault::Crash(_)) {
                for second in (call + 1..calls).take(further as usize) {
                    CRASHES.into_iter().for_each(|crash| _ = run(&[first, (second, crash)]));
                }
            }
        }
    }
}

fn payloads() -> Vec<Vec<u8>> {
    (1..=7).map(|nth| vec![nth; 300]).collect()
}

/// Lays out messages as go-diskqueue does.
fn records(payloads: &[Vec<u8>]) -> Vec<u8> {
    payloads.iter().flat_map(|p| [&(p.len() as u32).to_be_bytes()[..], p].concat()).collect()
}

fn kind(error: Error) -> ErrorKind {
    io::Error::from(error).kind()
}

fn assert_is_injected(error: &Error) {
    let is_full = matches!(error, Error::Io { source, .. } | Error::SyncFailed { source, .. }
        if matches!(source.kind(), ErrorKind::StorageFull | ErrorKind::FileTooLarge));
    assert!(is_full || error.to_string().contains("simulated "), "no fault explains: {error}");
}

/// A Go queue in two files. One message is consumed, and the last lies past the write position.
fn write_go_queue(go: &Disk) {
    let all = [&[vec![0xEE; 300]], &payloads()[..]].concat();
    go.corrupt("q.diskqueue.000000.dat", |bytes| *bytes = records(&all[..4]));
    go.corrupt("q.diskqueue.000001.dat", |bytes| *bytes = records(&all[4..]));
    go.corrupt(GO_METADATA, |bytes| *bytes = b"6\n0,304\n1,912\n".to_vec());
}

/// Imports into `queue`, which it opens if need be.
fn import(disk: &Disk, options: &Options, queue: &mut Option<Queue>) -> Result<()> {
    let source = disk.at(GO_DIR).open_go()?;
    if queue.is_none() {
        *queue = Some(disk.open(options)?);
    }
    let imported = source.import(queue.as_ref().unwrap(), |_, _| ())?;
    assert_eq!(imported.messages + imported.already_imported, payloads().len() as u64);
    assert!(imported.passed_over.is_empty() && !imported.read_position_ignored);
    Ok(())
}

fn import_until_done(durability: Durability, seed: u64, strikes: &[Strike]) -> u64 {
    // A batch is at most a segment, so there are three.
    let options = flushed().segment_bytes(1024).durability(durability);
    let disk = Disk::new(seed);
    write_go_queue(&disk.at(GO_DIR));
    let go_files = disk.at(GO_DIR).files();
    strikes.iter().for_each(|&(calls, fault)| disk.inject(calls, fault));

    let mut queue = None;
    for attempt in 0.. {
        assert!(attempt <= strikes.len(), "an import fails again with no fault");
        match (import(&disk, &options, &mut queue), disk.crashed()) {
            (_, Some(crash)) => disk.restart(queue.take(), crash),
            (Ok(()), None) => break,
            (Err(error), None) => {
                assert_is_injected(&error);
                // After any other error the same owner can try again.
                if queue.as_ref().is_some_and(|queue| queue.stats().sync_failed) {
                    disk.restart(queue.take(), Crash::Kill);
                }
            }
        }
    }
    let calls = disk.calls();
    disk.heal();
    disk.restart(queue.take(), Crash::PowerCut);
    let queue = disk.open(&options).unwrap();
    assert_eq!(drain(&queue), payloads(), "each message is on the disk once");
    import(&disk, &options, &mut Some(queue.clone())).unwrap();
    assert_eq!(queue.depth(), 0, "a further import adds nothing");
    assert_eq!(disk.at(GO_DIR).files(), go_files, "the source is left as it is");
    calls
}

#[test]
fn an_import_that_is_run_again_queues_each_message_once() {
    for durability in [Durability::Flushed, Durability::Synced] {
        sweep(4, 8, |seed, strikes| import_until_done(durability, seed, strikes));
    }
}

fn finished_export() -> BTreeMap<String, Vec<u8>> {
    BTreeMap::from([
        ("q.diskqueue.000001.dat".to_owned(), records(&payloads())),
        (GO_METADATA.to_owned(), b"7\n1,0\n2,0\n".to_vec()),
    ])
}

/// Checks that an export is either whole or of no effect, and returns whether it is whole.
fn is_exported(go: &Disk) -> bool {
    let files = go.files();
    if files.contains_key(GO_METADATA) {
        assert_eq!(files, finished_export());
        return true;
    }
    // Without metadata, go-diskqueue reads from file 0. The staged metadata makes an import refuse.
    assert!(!files.contains_key("q.diskqueue.000000.dat"));
    assert!(files.is_empty() || files.contains_key("q.diskqueue.meta.dat.export"), "{files:?}");
    false
}

/// A closed queue that holds `payloads`, behind one message that is acked.
fn filled(seed: u64) -> Disk {
    let disk = Disk::new(seed);
    let queue = disk.open(&flushed()).unwrap();
    queue.put("acked").unwrap();
    queue.put_batch(payloads()).unwrap();
    queue.get().unwrap().ack().unwrap();
    queue.close().unwrap();
    disk
}

fn export_until_done(seed: u64, strikes: &[Strike]) -> u64 {
    let disk = filled(seed);
    let (go, files, first_call) = (disk.at(GO_DIR), disk.files(), disk.calls());
    strikes.iter().for_each(|&(calls, fault)| disk.inject(calls, fault));

    // A crash may come after the last rename, and then the export is complete.
    let mut is_whole = false;
    for attempt in 0.. {
        assert!(attempt <= strikes.len(), "an export fails again with no fault");
        match (disk.export_go(&go), disk.crashed()) {
            (_, Some(crash)) => {
                disk.restart(None, crash);
                is_whole = is_exported(&go);
            }
            (Ok(exported), None) => {
                assert_eq!((exported.messages, exported.damaged, is_whole), (7, 0, false));
                break;
            }
            (Err(error), None) if is_whole => {
                assert_eq!(kind(error), ErrorKind::AlreadyExists);
                break;
            }
            (Err(error), None) => {
                assert_is_injected(&error);
                assert!(!is_exported(&go), "a failed export stands in the way of the next");
            }
        }
    }
    let calls = disk.calls() - first_call;
    disk.restart(None, Crash::PowerCut);
    assert_eq!(go.files(), finished_export(), "the export is on the disk");
    assert_eq!(disk.files(), files, "the source is left as it is");
    calls
}

#[test]
fn an_export_is_whole_or_can_be_run_again() {
    sweep(8, u64::MAX, export_until_done);
}

#[test]
fn an_import_refuses_what_an_interrupted_export_left() {
    let mut refusals = 0;
    for call in 0..export_until_done(0, &[]) {
        for crash in [Crash::Kill, Crash::PowerCut] {
            let disk = filled(call);
            let go = disk.at(GO_DIR);
            disk.inject(call, Fault::Crash(crash));
            disk.export_go(&go).unwrap_err();
            disk.restart(None, crash);
            let refusal = go.open_go().err().map(kind);
            let expected =
                if go.files().is_empty() { ErrorKind::NotFound } else { ErrorKind::InvalidData };
            assert_eq!(refusal, (!is_exported(&go)).then_some(expected), "{crash:?} at {call}");
            refusals += u32::from(refusal == Some(ErrorKind::InvalidData));
        }
    }
    assert!(refusals > 0);
}

#[test]
fn an_export_to_a_full_disk_gives_its_space_back() {
    let disk = filled(1);
    let go = disk.at(GO_DIR);
    disk.set_free_bytes(Some(1000));
    assert_eq!(disk.export_go(&go).map_err(kind), Err(ErrorKind::StorageFull));
    assert!(go.files().is_empty());
}

#[test]
fn an_export_keeps_away_from_an_owner_and_from_nsqd() {
    let disk = filled(1);
    let go = disk.at(GO_DIR);
    let owner = disk.open(&flushed()).unwrap();
    assert!(matches!(disk.export_go(&go), Err(Error::Locked { .. })));
    drop(owner);
    go.corrupt("nsqd.dat", |_| ());
    let _nsqd = go.lock_directory().unwrap();
    assert!(matches!(disk.export_go(&go), Err(Error::Locked { .. })));
}
