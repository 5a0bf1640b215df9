//! The move of the older golden queues to format 3: on a full disk, and with a fault at every call.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use diskq::sim::{Crash, Disk, Fault};
use diskq::{Options, Queue, inspect};

use crate::{
    assert_has_two_suspects, assert_undamaged, describe, expected_of, inspecting, log_capture,
    path_of,
};

/// In format 3, the records of these do not fit in their metadata files.
const CROWDED: [&str; 2] = ["format-1/many-unacked", "format-2/killed-with-many-records"];

/// The other queues that this build can read.
fn roomy() -> Vec<String> {
    let names_in = |format| {
        let entries = fs::read_dir(path_of(format)).unwrap().map(Result::unwrap);
        entries.map(move |entry| format!("{format}/{}", entry.file_name().display()))
    };
    let mut names = Vec::from_iter(["format-1", "format-2"].into_iter().flat_map(names_in));
    assert_eq!(names.len(), 12);
    names.retain(|name| {
        !CROWDED.contains(&name.as_str())
            && (cfg!(feature = "compression") || !name.contains("compressed"))
            && (cfg!(feature = "encryption") || !name.contains("encrypted"))
    });
    names.sort();
    names
}

/// A golden queue on a simulated disk.
struct Upgrade {
    disk: Disk,
    /// Its directory, which tells its log lines from those of other tests.
    dir: String,
    options: Options,
    expected: String,
}

impl Upgrade {
    /// `case` must be unique within the test.
    fn new(name: &str, seed: u64, case: &str) -> Self {
        log_capture::start();
        let dir = format!("{:?} {name} {case};", std::thread::current().id()).replace('/', " ");
        let disk = Disk::new(seed).at(&dir);
        for entry in fs::read_dir(path_of(name)).unwrap().map(Result::unwrap) {
            let file = entry.file_name().into_string().unwrap();
            if file != "expected.txt" {
                disk.corrupt(&file, |bytes| *bytes = fs::read(entry.path()).unwrap());
            }
        }
        let options = match name.contains("encrypted") {
            #[cfg(feature = "encryption")]
            true => crate::with_keys(),
            _ => Options::new(),
        };
        Self { disk, dir, options: options.compaction(false), expected: expected_of(name) }
    }

    fn open(&self) -> Queue {
        self.disk.open(&self.options).unwrap()
    }

    fn snapshot(&self, options: inspect::Options) -> inspect::Snapshot {
        self.disk.observe_with(&options, Ok).unwrap()
    }

    /// Drains the queue up to `end_id`, and asserts that it was whole but for the rewinds that were
    /// logged. Returns their number.
    fn assert_as_logged(&self, queue: &Queue, end_id: Option<u64>) -> usize {
        assert_undamaged(&self.snapshot(inspecting()));
        let found = describe(queue, end_id, |options| self.snapshot(options));
        let warnings = log_capture::take(Path::new(&self.dir), log::Level::Warn);
        let rewinds = Vec::from_iter(warnings.iter().filter_map(|line| Rewind::parse(line)));
        if found == self.expected {
            return 0;
        }
        assert!(found.lines().take(2).eq(self.expected.lines().take(2)), "the uid and the marks");
        let (found, expected) = (lines_by_consumer(&found), lines_by_consumer(&self.expected));
        assert!(found.keys().eq(expected.keys()));
        for (consumer, expected) in &expected {
            let found = &found[consumer];
            let mut own = rewinds
                .iter()
                .filter(|it| it.line.contains(&format!("{consumer:?}")) || *consumer == "default");
            assert!(
                found == expected || own.any(|rewind| rewind.explains(expected, found)),
                "{consumer}: {found:#?} is not {expected:#?} after {warnings:#?}"
            );
        }
        rewinds.len()
    }

    /// Opens the queue again on a sound disk. Returns the number of rewinds.
    fn assert_recovers(&self) -> usize {
        self.disk.heal();
        let queue = self.open();
        let snapshot = self.snapshot(inspecting());
        assert!(snapshot.format == 3 && snapshot.limits.is_some());
        let rewinds = self.assert_as_logged(&queue, Some(queue.put("new").unwrap()));
        queue.close().unwrap();
        rewinds
    }
}

impl Drop for Upgrade {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("case: {}", self.dir);
        }
    }
}

/// The line of each message in a description, by consumer and id.
fn lines_by_consumer(description: &str) -> BTreeMap<&str, BTreeMap<u64, &str>> {
    let (mut consumers, mut consumer) = (BTreeMap::<_, BTreeMap<_, _>>::new(), "default");
    for line in description.lines().skip(2) {
        match line.strip_prefix("consumer ").or((line == "retained").then_some(line)) {
            Some(name) => consumer = name,
            None => {
                let id = line.split(' ').find_map(|word| word.parse().ok()).unwrap();
                assert!(consumers.entry(consumer).or_default().insert(id, line).is_none());
            }
        }
    }
    consumers
}

/// The warning that a consumer's cursor has moved back.
struct Rewind<'a> {
    line: &'a str,
    first_id: u64,
    repeated: usize,
}

impl<'a> Rewind<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let first_id = line.split_once("records from message ")?.1.split(' ').next()?;
        let repeated = line.strip_suffix(" acked messages will repeat")?.rsplit(' ').next()?;
        Some(Self { line, first_id: first_id.parse().ok()?, repeated: repeated.parse().ok()? })
    }

    /// Whether the earlier messages are unchanged, and the later ones start afresh with so many more.
    fn explains(&self, expected: &BTreeMap<u64, &str>, found: &BTreeMap<u64, &str>) -> bool {
        let starts_afresh = |(id, old): (&u64, &&str)| {
            let Some(new) = found.get(id) else { return false };
            let [old, new] = [old, new].map(|line| Vec::from_iter(line.split(' ')));
            new[2] == "1" && (old[0] == "scheduled" || (old[1], old[3]) == (new[1], new[3]))
        };
        found.range(..self.first_id).eq(expected.range(..self.first_id))
            && expected.range(self.first_id..).all(starts_afresh)
            && found.len() == expected.len() + self.repeated
    }
}

#[test]
fn the_move_rewrites_no_segment_and_puts_format_3_in_both_slots() {
    for name in roomy().into_iter().chain(CROWDED.map(String::from)) {
        let upgrade = Upgrade::new(&name, 0, "");
        let (before, queue) = (upgrade.disk.files(), upgrade.open());
        let after = upgrade.disk.files();
        for (file, old) in before.iter().filter(|(file, _)| file.ends_with(".dat")) {
            // Only preallocated zeros may go, or a segment that has nothing but a header.
            let Some(new) = after.get(file) else { continue };
            assert!(old.starts_with(new) && old[new.len()..].iter().all(|&byte| byte == 0));
        }
        let (_, newest) = after.iter().rfind(|(file, _)| file.ends_with(".dat")).unwrap();
        let metadata = &after["q.diskq.meta"];
        assert_eq!([newest[8], metadata[8], metadata[4096 + 8]], [3; 3], "{name}");
        upgrade.disk.restart(Some(queue), Crash::PowerCut);
        assert_eq!(upgrade.assert_recovers(), 0);
    }
}

#[test]
fn suspects_outlast_the_move_and_a_kill() {
    let upgrade = Upgrade::new("format-2/killed", 0, "");
    upgrade.disk.restart(Some(upgrade.open()), Crash::Kill);
    let dead = upgrade.disk.open_named(&Options::new(), "dead").unwrap();
    assert_has_two_suspects(&upgrade.open(), &dead);
}

#[test]
fn a_queue_opens_whole_and_drains_on_a_full_disk() {
    for name in roomy() {
        let upgrade = Upgrade::new(&name, 0, "");
        upgrade.disk.set_free_bytes(Some(0));
        let queue = upgrade.open();
        assert_eq!(upgrade.snapshot(inspecting()).format, 3, "{name}");
        assert_eq!(upgrade.assert_as_logged(&queue, None), 0);
        queue.close().unwrap();
    }
}

#[test]
fn on_a_full_disk_the_cursor_moves_back_to_the_first_record_that_does_not_fit() {
    for name in CROWDED {
        let upgrade = Upgrade::new(name, 0, "");
        upgrade.disk.set_free_bytes(Some(0));
        let queue = upgrade.open();
        let snapshot = upgrade.snapshot(inspecting());
        let kept: u64 = snapshot.consumers.iter().map(|consumer| consumer.pending).sum();
        assert!(snapshot.format == 3 && kept > 100, "{name}: {kept} records are kept");
        upgrade.disk.restart(Some(queue), Crash::PowerCut);
        assert_eq!(upgrade.assert_recovers(), 1);
    }
}

#[test]
fn a_queue_whose_cursor_has_moved_back_drains_on_the_full_disk() {
    for name in CROWDED {
        let upgrade = Upgrade::new(name, 0, "");
        upgrade.disk.set_free_bytes(Some(0));
        let queue = upgrade.open();
        for (consumer, expected) in lines_by_consumer(&upgrade.expected) {
            let (consumer, mut ids) = (queue.consumer(consumer).unwrap(), Vec::new());
            consumer.retry_now().unwrap();
            while let Some(message) = consumer.try_get().unwrap() {
                ids.push(message.id());
                message.ack().unwrap();
            }
            assert!(consumer.depth() == 0 && expected.keys().all(|id| ids.contains(id)), "{name}");
        }
        queue.close().unwrap();
        assert_eq!(upgrade.open().depth(), 0);
    }
}

/// Strikes each call of the first `open`, with each kind of fault.
fn sweep(name: &str, free_bytes: Option<usize>) {
    let start = |seed, case: &str| {
        let upgrade = Upgrade::new(name, seed, case);
        upgrade.disk.set_free_bytes(free_bytes);
        upgrade
    };
    let trial = start(0, "trial");
    let queue = trial.open();
    let calls = trial.disk.calls();
    drop((queue, trial));

    let crashes = [Crash::Kill, Crash::PowerCut, Crash::PowerCut].map(Fault::Crash);
    for (nth, fault) in (0..).zip(crashes.into_iter().chain(Fault::ERRORS)) {
        for call in 0..calls {
            let upgrade =
                start(nth * calls + call, &format!("{free_bytes:?} {nth} {fault:?} at {call}"));
            let disk = &upgrade.disk;
            disk.inject(call, fault);
            let queue = disk.open(&upgrade.options).ok();
            assert!(queue.is_some() || !matches!(fault, Fault::Short | Fault::Interrupted));
            disk.wait(Duration::ZERO);
            // After an error, the process ends in one of three ways.
            match disk
                .crashed()
                .or([None, Some(Crash::Kill), Some(Crash::PowerCut)][call as usize % 3])
            {
                Some(crash) => disk.restart(queue, crash),
                None => drop(queue),
            }
            // On a full disk the number of calls varies, so a crash may have struck the close.
            if let Some(crash) = disk.crashed() {
                disk.restart(None, crash);
            }
            let lacks_space =
                free_bytes.is_some() || matches!(fault, Fault::NoSpace | Fault::TooLarge);
            let rewinds = upgrade.assert_recovers();
            assert!(rewinds == 0 || (lacks_space && CROWDED.contains(&name)));
        }
    }
}

#[test]
fn the_move_survives_a_fault_at_any_call() {
    roomy().iter().for_each(|name| sweep(name, None));
}

#[test]
fn the_move_on_a_full_disk_survives_a_fault_at_any_call() {
    roomy().iter().for_each(|name| sweep(name, Some(0)));
}

#[test]
fn the_move_of_many_records_survives_a_fault_at_any_call() {
    for name in CROWDED {
        sweep(name, None);
        sweep(name, Some(0));
    }
}
