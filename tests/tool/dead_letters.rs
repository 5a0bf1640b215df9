//! How the tool shows a dead-letter record.

use diskq::Queue;
use serde_json::json;

use crate::sandbox::*;

/// Lets each payload die in the queue `jobs`, with its reason, and leaves the records in `q`. Returns
/// the ids that they had.
pub fn bury(sandbox: &Sandbox, letters: &[(&[u8], Option<&str>)]) -> Vec<u64> {
    let (jobs, dead) = (sandbox.open("jobs"), sandbox.open("q"));
    jobs.consumer("default").unwrap().dead_letter_records(&dead, 1).unwrap();
    let die = |&(payload, reason): &(&[u8], Option<&str>)| {
        let (depth, id) = (dead.depth(), jobs.put(payload).unwrap());
        match reason {
            Some(reason) => jobs.get().unwrap().with_reason(reason).nack(),
            None => jobs.get().unwrap().nack(),
        }
        wait_until(|| dead.depth() > depth);
        id
    };
    let ids = letters.iter().map(die).collect();
    [jobs, dead].iter().try_for_each(Queue::close).unwrap();
    ids
}

#[test]
fn dump_shows_the_fields_of_a_record_and_the_payload_inside() {
    let sandbox = Sandbox::new();
    let ids = bury(&sandbox, &[(b"job", Some("timeout")), (b"\xff", None)]);
    sandbox.feed("put spool q", "plain\n").text();
    let dump = sandbox.dump_json("");
    for ((object, id), reason) in dump.iter().zip(ids).zip([Some("timeout"), None]) {
        let time = object["dead_letter"]["time"].as_str().unwrap();
        assert!(time > "2020" && time <= object["time"].as_str().unwrap());
        let fields = json!({
            "queue": "jobs", "consumer": "default", "id": id, "failures": 1, "reason": reason,
            "time": time,
        });
        assert_eq!(object["dead_letter"], fields);
    }
    assert_eq!(
        json!([dump[0]["text"], dump[1]["hex"], dump[2]["text"]]),
        json!(["job", "ff", "plain"])
    );
    assert!(dump[2].get("dead_letter").is_none());
}

#[test]
fn a_hex_dump_keeps_a_record_whole() {
    let (sandbox, copy) = (Sandbox::new(), Sandbox::new());
    bury(&sandbox, &[(b"job", Some("timeout"))]);
    copy.feed("put spool q --format hex", sandbox.run("dump spool q --format hex").text())
        .says(0, &["dead-letter record", "--payloads"]);
    assert_eq!(copy.dump_json("")[0]["dead_letter"], sandbox.dump_json("")[0]["dead_letter"]);
}

#[test]
fn dump_can_print_the_payloads_alone() {
    let sandbox = Sandbox::new();
    bury(&sandbox, &[(b"job", Some("two\nlines"))]);
    sandbox.feed("put spool q", "plain\n").text();
    assert_eq!(sandbox.run("dump spool q --payloads").text(), "job\nplain\n");
}

#[test]
fn a_hostile_reason_stays_text() {
    let reason = "\"}\\\x1b[2J\nforged\r\0\x7f\u{9b}\u{202e}\u{2028}";
    let sandbox = Sandbox::new();
    bury(&sandbox, &[(b"job", Some(reason))]);
    assert_eq!(sandbox.dump_json("")[0]["dead_letter"]["reason"], reason);

    let mut outputs = vec![sandbox.run("dump spool q --format json").text()];
    #[cfg(unix)]
    for args in ["dump spool q", "dump spool q --format nul", "dump spool q --format json"] {
        outputs.push(crate::terminal::shown(&sandbox, args));
    }
    assert!(outputs.iter().all(|output| output.contains("forged")), "{outputs:?}");
    for args in ["stat spool", "stat spool q", "verify spool q", "redrive spool q jobs"] {
        outputs.push(sandbox.run(args).text());
    }
    for output in outputs {
        let hazards = ["\x1b[2J", "\nforged", "\r", "\0", "\x7f", "\u{9b}", "\u{202e}", "\u{2028}"];
        assert!(!hazards.iter().any(|hazard| output.contains(hazard)), "{output:?}");
    }
}
