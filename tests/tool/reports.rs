//! `stat`, `dump`, `verify` and `clear`, as a script sees them.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::*;

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn stat_lines_up_all_queues() {
    let sandbox = Sandbox::with_numbered(12_000);
    drop(sandbox.open("注文.eu"));
    let table = sandbox.run("stat spool").text();
    let [head, q, orders] = table.lines().collect::<Vec<_>>()[..] else { panic!("{table}") };
    assert!(head.starts_with("NAME      DEPTH  PENDING     SIZE  "), "{table}");
    assert!(q.starts_with("q        12,000        0  1.2 MiB  "), "{table}");
    assert!(orders.starts_with("注文.eu       0        0  8.0 KiB  "), "{table}");
    assert_eq!(head.find("STATE"), q.find("clean"));
}

#[test]
fn stat_of_one_queue_has_its_figures_in_text_and_in_json() {
    let sandbox = Sandbox::with(["a", "b"]);
    let owner = sandbox.open("q");
    owner.put_from("app.log", u64::MAX, ["c"]).unwrap();
    let held = owner.get().unwrap();
    owner.sync().unwrap();
    let (uid, snapshot) = (format!("{:032x}", owner.uid()), sandbox.snapshot());
    let phrases = ["3 messages", "1 handed out", "in use", &uid, "app.log at mark 1844"];
    assert_has(&sandbox.run("stat spool q").text(), &phrases);

    let stat = parse(&sandbox.run("stat spool q --json").text());
    let lag = stat["lag_seconds"].as_f64().unwrap();
    assert!(lag <= held.enqueued_at().elapsed().unwrap().as_secs_f64());
    let expected = json!({
        "name": "q", "uid": uid, "clean": false, "depth": 3, "pending": 1, "segments": 1,
        "metadata_lost": false, "missing": 0,
        "disk_bytes": owner.stats().disk_bytes, "oldest": stat["oldest"], "lag_seconds": lag,
        "read": { "segment": held.id() >> 24, "offset": 123 + 33 },
        "write": { "segment": held.id() >> 24, "offset": snapshot.write.offset },
        "source_marks": { "app.log": "18446744073709551615" },
        "scheduled": 0, "next_due": null, "dead": 0, "format": 3, "encrypted": false,
        "limits": {
            "max_disk_bytes": null, "min_free_bytes": 0, "when_full": "block",
            "segment_bytes": 64 << 20, "max_message_bytes": 16 << 20,
        },
        "compressed_bytes": 0, "uncompressed_bytes": 0, "compression_ratio": null,
        "retain_acked_seconds": 0.0,
        "consumers": [{
            "name": "default", "depth": 3, "pending": 1, "scheduled": 0, "next_due": null,
            "dead": 0, "failing": 0, "oldest": stat["oldest"],
            "lag_seconds": stat["consumers"][0]["lag_seconds"].as_f64().unwrap(),
        }],
    });
    assert_eq!(stat, expected);
    assert_eq!(humantime::parse_rfc3339(stat["oldest"].as_str().unwrap()), Ok(held.enqueued_at()));
}

#[cfg(unix)]
#[test]
fn stat_goes_on_past_an_unreadable_queue() {
    let sandbox = Sandbox::with(["a"]);
    // Not even root can read a link to itself.
    let path = sandbox.path("spool/broken.diskq.meta");
    std::os::unix::fs::symlink(&path, &path).unwrap();
    let table = sandbox.run("stat spool").says(2, &["broken.diskq.meta"]);
    assert_has(&table, &["unreadable\nq  "]);
    let all = parse(&sandbox.run("stat spool --json").says(2, &["broken.diskq.meta"]));
    assert!(all[0]["error"].is_string() && all[0]["name"] == "broken" && all[1]["depth"] == 1);
}

#[cfg(target_os = "linux")]
#[test]
fn stat_lists_the_directory_once_however_many_queues_it_holds() {
    use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};

    let sandbox = Sandbox::new();
    (0..10).for_each(|number| drop(sandbox.open(&format!("q{number}"))));
    let watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&watcher, sandbox.path("spool"), WatchFlags::ACCESS).unwrap();
    assert_eq!(sandbox.run("stat spool").text().lines().count(), 11);

    let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
    let (mut events, mut listings) = (Reader::new(&watcher, &mut buffer), 0);
    while let Ok(event) = events.next() {
        listings += usize::from(event.file_name().is_none());
    }
    assert_eq!(listings, 1);
}

#[test]
fn stat_of_a_directory_without_queues_says_so() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("stat .").text(), "there are no queues in .\n");
    assert_eq!(sandbox.run("stat . --json").text(), "[]\n");
}

#[test]
fn dump_as_json_has_the_id_the_time_and_any_payload() {
    let payloads: [&[u8]; 4] = [b"", b"\"\\\n\0\x7f", "é\u{9b}\u{2028}😀".as_bytes(), b"\xff\xc3"];
    let sandbox = Sandbox::with(payloads);
    let dump = sandbox.run("dump spool q --format json").text();
    assert_eq!(dump.lines().count(), 4);
    for (object, message) in dump.lines().map(parse).zip(sandbox.snapshot().messages()) {
        let message = message.unwrap();
        let payload = match object["text"].as_str() {
            Some(text) => text.as_bytes().to_vec(),
            None => hex::decode(object["hex"].as_str().unwrap()).unwrap(),
        };
        let time = humantime::parse_rfc3339(object["time"].as_str().unwrap()).unwrap();
        assert_eq!((object["id"].as_u64(), time), (Some(message.id()), message.enqueued_at()));
        assert_eq!(payload, &message[..]);
    }
}

#[test]
fn dump_stops_at_its_count_and_consumes_nothing() {
    let sandbox = Sandbox::with_numbered(5);
    assert_eq!(sandbox.run("dump spool q -n 0").text(), "");
    assert_eq!(sandbox.run("dump spool q -n 2").text(), numbered(0..2));
    assert_eq!(sandbox.run("dump spool q -n 9").text(), numbered(0..5));
}

#[test]
fn verify_names_the_file_the_offset_and_the_ids_of_damage() {
    let sandbox = Sandbox::with(["a", "b", "c", "d"]);
    let first = sandbox.snapshot().messages().next().unwrap().unwrap().id();
    sandbox.edit_segment(|bytes| bytes[167..197].fill(0));
    let before = sandbox.files();
    let report = sandbox.run("verify spool q").says(1, &[]);
    let file = sandbox.segment().file_name().unwrap().display().to_string();
    let place = format!("{file}, 66 bytes at offset 156\n");
    let lost = format!("lost: 2 messages, ids {} to {}\n", first + 1, first + 2);
    let summary = "q: damage in 1 place, 2 messages lost";
    assert_has(&report, &["damaged frames: ", &place, &lost, "next: the reader steps", summary]);
    assert_eq!(sandbox.files(), before);

    fs::remove_file(sandbox.segment()).unwrap();
    let report = sandbox.run("verify spool q").says(1, &[]);
    assert_has(&report, &["missing or emptied segment", &file, "4 messages lost"]);
}

#[test]
fn verify_passes_a_torn_tail() {
    let sandbox = Sandbox::with(["a"]);
    sandbox.edit_segment(|bytes| bytes.extend(b"half a frame"));
    let phrases = ["torn write: ", "12 bytes at offset 156", "q: no damage, 1 message queued"];
    assert_has(&sandbox.run("verify spool q").text(), &phrases);
}

#[test]
fn clear_does_not_ask_in_a_pipe_and_spares_other_queues() {
    let sandbox = Sandbox::with(["a", "b"]);
    sandbox.open("q.a").put("kept").unwrap();
    assert_eq!(sandbox.run("clear spool q").text(), "q: removed 2 messages\n");
    assert_eq!(sandbox.run("get spool q").text(), "");
    assert_eq!(sandbox.run("get spool q.a").text(), "kept\n");
}

#[test]
fn lost_metadata_and_missing_segments_are_told_once_by_every_command_that_looks() {
    let [no_metadata, no_segment] = [(); 2].map(|()| Sandbox::with(["a", "b"]));
    fs::remove_file(no_metadata.path("spool/q.diskq.meta")).unwrap();
    fs::remove_file(no_segment.segment()).unwrap();
    let cases = [(no_metadata, "the metadata is lost", 0), (no_segment, "2 messages", 1)];
    for (sandbox, warning, status_of_copy) in cases {
        for args in ["stat spool", "stat spool q", "dump spool q", "export-go spool q go"] {
            let run = sandbox.run(args);
            assert_eq!(run.stderr.lines().count(), 1, "{args}: {}", run.stderr);
            let output =
                run.says(if args.starts_with("stat") { 0 } else { status_of_copy }, &[warning]);
            assert!(!args.starts_with("stat") || output.contains("damaged"), "{output}");
        }
        let verify = sandbox.run("verify spool q");
        assert_eq!((verify.status, verify.stderr.as_str()), (Some(1), ""));
    }
}
