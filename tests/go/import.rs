//! Imports of what the real go-diskqueue wrote, and what an import refuses.

use std::sync::Mutex;

use super::*;

use crate::flushed::flushed;

#[test]
fn every_sample_gives_its_messages_and_its_report() {
    let cases = [
        ("closed", "q", 0, vec![]),
        ("drained", "q", 0, vec![]),
        ("two-queues", "orders", 0, vec![]),
        ("two-queues", "orders.eu", 0, vec![]),
        ("stale-metadata", "q", 30, vec![]),
        ("no-metadata", "q", 25, vec![]),
        ("torn-tail", "q", 9, vec![Reason::Torn]),
        ("zero-tail", "q", 0, vec![Reason::Zeros]),
    ];
    for (sample, name, salvaged, reasons) in cases {
        let site = Site::with_sample(sample);
        let queue = site.queue(flushed());
        let imported = Source::open(&site.go, name).unwrap().import(&queue, |_, _| ()).unwrap();

        assert_eq!(drain(&queue), expected(sample, name), "{sample}");
        assert_eq!(imported.salvaged, salvaged, "{sample}");
        assert_eq!(imported.passed_over.iter().map(|s| s.reason).collect::<Vec<_>>(), reasons);
        assert_eq!(imported.read_position_ignored, sample == "no-metadata");
        assert!(contents(site.go.path()) == contents(&samples().join(sample)));
    }
}

#[test]
fn queues_are_listed_by_name_and_other_files_are_not() {
    let site = Site::with_sample("two-queues");
    let others = ["a.diskqueue.1.dat", "b.diskqueue.-00001.dat", "c.diskq.000000.dat"];
    for name in others.into_iter().chain(["topic:channel.diskqueue.1234567.dat"]) {
        fs::write(site.go.path().join(name), "").unwrap();
    }
    assert_eq!(diskq::go::queues(&site.go).unwrap(), ["orders", "orders.eu", "topic:channel"]);
}

#[test]
fn a_mistyped_name_or_directory_is_not_found() {
    let site = Site::with_sample("two-queues");
    let nowhere = site.go.path().join("nowhere");
    assert_eq!(kind(Source::open(&site.go, "order").unwrap_err()), io::ErrorKind::NotFound);
    assert_eq!(kind(Source::open(&nowhere, "orders").unwrap_err()), io::ErrorKind::NotFound);
    assert!(!nowhere.exists());
}

#[cfg(unix)]
#[test]
fn an_import_and_nsqd_keep_each_other_out() {
    let site = Site::with_sample("closed");
    let source = Source::open(&site.go, "q").unwrap();
    assert!(site.start_nsqd().is_err());
    Source::open(&site.go, "q").expect("imports share the directory");
    drop(source);

    let _nsqd = site.start_nsqd().unwrap();
    assert!(matches!(Source::open(&site.go, "q"), Err(Error::Locked { .. })));
}

#[test]
fn progress_rises_to_the_unread_bytes() {
    let site = Site::with_sample("closed");
    let (queue, mut calls) = (site.queue(flushed()), Vec::new());
    let source = Source::open(&site.go, "q").unwrap();
    source.import(&queue, |done, total| calls.push((done, total))).unwrap();

    let total = records(&expected("closed", "q")).len() as u64;
    assert!(calls.is_sorted() && calls.iter().all(|call| call.1 == total));
    assert!(calls[0].0 < total);
    assert_eq!(calls.last(), Some(&(total, total)));
}

#[test]
fn a_length_beyond_the_destinations_limit_is_refused_before_it_is_read() {
    let len: u32 = 2_000_000_000;
    let site = Site::with_files(&[&[records(&["a"]), len.to_be_bytes().into()].concat()]);
    let sparse = fs::File::options().write(true).open(site.data(0)).unwrap();
    sparse.set_len(9 + u64::from(len)).unwrap();

    let queue = site.queue(flushed());
    let error = Source::open(&site.go, "q").unwrap().import(&queue, |_, _| ()).unwrap_err();
    assert!(matches!(error, Error::MessageSize { .. }));
    assert!(error.to_string().contains(&format!("offset 5 of {}", site.data(0).display())));
    assert_eq!(drain(&queue), messages(&["a"]));

    if cfg!(target_os = "linux") {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
        assert!(peak.unwrap().parse::<u64>().unwrap() * 1024 < u64::from(len));
    }
}

#[test]
fn open_warns_of_go_files_of_the_same_name_only() {
    struct Warnings(Mutex<Vec<String>>);
    impl log::Log for Warnings {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            self.0.lock().unwrap().push(record.args().to_string());
        }
        fn flush(&self) {}
    }
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);

    let site = Site::with_sample("two-queues");
    let warnings_at_open = |name| {
        WARNINGS.0.lock().unwrap().clear();
        assert_eq!(Queue::open(&site.go, name).unwrap().depth(), 0);
        let dir = site.go.path().to_str().unwrap();
        WARNINGS.0.lock().unwrap().extract_if(.., |line| line.contains(dir)).collect::<Vec<_>>()
    };
    assert_eq!(warnings_at_open("eu"), [""; 0]);
    let warnings = warnings_at_open("orders");
    assert!(warnings.len() == 1 && warnings[0].contains("orders.diskqueue.000000.dat"));
}
