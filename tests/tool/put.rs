//! `put`: what goes in, what is refused, and the queue's options.

use std::io::Seek;

use crate::sandbox::*;

#[test]
fn any_bytes_pass_unchanged_in_every_format() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (format, delimiter) in [("lines", b'\n'), ("nul", 0), ("hex", b'\n')] {
        let awkward: [&[u8]; 7] =
            [b"\xef\xbb\xbfcr\r", b"", b"a\0b", b"\xff\xfe", b" \t", b"a\nb", b""];
        let mut messages = awkward.map(<[u8]>::to_vec).to_vec();
        messages.extend([1, 4096, 70_000, 9].map(|len| (0..len).map(|_| rng.u8(..)).collect()));
        let lines: Vec<_> = match format {
            "hex" => messages.iter().map(|message| hex::encode(message).into_bytes()).collect(),
            _ => {
                messages.iter_mut().for_each(|message| message.retain(|&byte| byte != delimiter));
                messages.clone()
            }
        };
        let unterminated = lines.join(&delimiter);
        let stream = [&unterminated[..], &[delimiter]].concat();

        let sandbox = Sandbox::new();
        let run = |command, input| sandbox.feed(&format!("{command} --format {format}"), input);
        for input in [&stream, &unterminated] {
            assert_eq!(run("put spool q", &input[..]).bytes(), b"");
            assert!(sandbox.messages() == messages, "{format}");
            assert!(run("dump spool q", b"").bytes() == stream, "{format}");
            assert!(run("get spool q", b"").bytes() == stream, "{format}");
            assert!(run("pipe spool q", input).bytes() == stream, "{format}");
        }
    }
}

#[test]
fn no_input_makes_an_empty_queue() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("put spool q --print-ids").text(), "");
    assert_eq!(sandbox.snapshot().depth, 0);
}

#[test]
fn a_long_line_is_refused_by_its_number_without_being_read_whole() {
    for (format, before) in [("lines", "a\nb\n"), ("nul", "a\0b\0"), ("hex", "61\n62\n")] {
        let sandbox = Sandbox::new();
        let mut input = file_of(format!("{before}{}", "a".repeat(2 << 20)));
        let mut put = sandbox.command(&format!("put spool q --format {format}"));
        Run::of(put.args(["--max-message-bytes", "100kb"]).stdin(input.try_clone().unwrap())).says(
            2,
            &["line 3: it is longer than --max-message-bytes, 100000", "including line 2"],
        );
        assert!(input.stream_position().unwrap() < 300_000);
        assert_eq!(sandbox.text(), "a\nb\n");
    }
}

#[test]
fn the_size_limits_are_exact() {
    let cases = [
        ("lines", "ab\nabc\nabcd\nab\n", "longer"),
        ("lines", "ab\nabc\na", "shorter"),
        ("hex", "6162\n616263\r\n61626364\n", "longer"),
    ];
    for (format, input, why) in cases {
        let sandbox = Sandbox::new();
        let limits = "--min-message-bytes 2 --max-message-bytes 3";
        let run = sandbox.feed(&format!("put spool q {limits} --format {format}"), input);
        run.says(2, &[&format!("line 3: it is {why}")]);
        assert_eq!(sandbox.text(), "ab\nabc\n");
    }
}

#[test]
fn hex_may_have_any_case_crlf_blanks_and_a_byte_order_mark() {
    let sandbox = Sandbox::new();
    sandbox.feed("put spool q --format hex", "\u{feff}4A6b\r\n\r\n  4c\t\n").text();
    assert_eq!(sandbox.text(), "Jk\n\nL\n");
}

#[test]
fn utf_16_input_is_named_as_the_cause() {
    let units = || "\u{feff}4a6b\r\n".encode_utf16();
    let little: Vec<u8> = units().flat_map(u16::to_le_bytes).collect();
    for input in [little, units().flat_map(u16::to_be_bytes).collect()] {
        let sandbox = Sandbox::new();
        sandbox.feed("put spool q --format hex", &input).says(2, &["line 1: it is UTF-16"]);
        sandbox.feed("put spool q", &input).says(0, &["warning: the input looks like UTF-16"]);
        assert!(sandbox.run("get spool q").bytes().starts_with(&input));
    }
}

#[test]
fn bad_hex_is_refused_by_its_line_number() {
    let cases = [
        ("6g", "'g' is not a hex digit"),
        ("616", "it has an odd number"),
        ("61\r62", "it has a CR without an LF"),
    ];
    for (bad, why) in cases {
        let sandbox = Sandbox::new();
        let input = format!("{}{bad}\n62\n", "61\n".repeat(30_000));
        sandbox.feed("put spool q --format hex", input).says(2, &[&format!("line 30001: {why}")]);
        assert_eq!(sandbox.snapshot().depth, 30_000);
    }
}

#[test]
fn a_lone_line_is_queued_and_its_id_printed_while_the_input_stays_open() {
    for durability in ["flushed", "synced"] {
        let sandbox = Sandbox::new();
        let mut put = sandbox.spawn(&format!("put spool q --print-ids --durability {durability}"));
        for (sent, queued) in [("one\ntw", "one"), ("o\n", "two")] {
            send(&mut put, sent);
            let id: u64 = receive_line(&mut put).trim().parse().unwrap();
            let last = sandbox.snapshot().messages().last().unwrap().unwrap();
            assert_eq!((last.id(), &last[..]), (id, queued.as_bytes()));
        }
        put.kill().unwrap();
        put.wait().unwrap();
        let warning = ["diskq: warning:", "not closed cleanly"];
        assert_eq!(sandbox.run("get spool q").says(0, &warning), "one\ntwo\n");
    }
}

#[test]
fn bulk_input_shares_frames_that_stay_modest() {
    let sandbox = Sandbox::new();
    let ids = sandbox.feed("put spool q --print-ids", numbered(0..5000)).text();
    let snapshot = sandbox.snapshot();
    assert_eq!(
        ids,
        snapshot.messages().map(|m| format!("{}\n", m.unwrap().id())).collect::<String>()
    );
    assert!(snapshot.write.offset < 5000 * 105, "a frame for each line takes 131 bytes");

    sandbox.edit_segment(|bytes| bytes[5000] ^= 1);
    assert!((4800..4990).contains(&sandbox.messages().len()));
}

#[test]
fn put_stops_at_the_cap_since_nobody_can_make_room() {
    for when_full in ["", " --when-full block", " --when-full reject", " --when-full 20ms"] {
        let sandbox = Sandbox::new();
        let run = sandbox
            .feed(&format!("put spool q --max-disk-bytes 16KiB{when_full}"), numbered(0..500));
        let depth = sandbox.snapshot().depth as usize;
        run.says(2, &[&format!("line {}: the queue is at its disk cap", depth + 1)]);
        assert!(depth > 44 && sandbox.snapshot().disk_bytes <= 16 << 10);
        assert_eq!(sandbox.text(), numbered(0..depth));
    }
}

#[test]
fn a_line_that_can_never_fit_the_cap_is_refused_by_its_number() {
    let causes = [(16_000, "line 2: cannot put"), (20_000, "line 2: it is longer than --max-disk")];
    for (len, cause) in causes {
        let sandbox = Sandbox::new();
        let input = format!("a\n{}\nb\n", "x".repeat(len));
        sandbox.feed("put spool q --max-disk-bytes 16KiB", input).says(2, &[cause]);
        assert_eq!(sandbox.text(), "a\n");
    }
}

#[test]
fn an_endless_line_is_refused_as_soon_as_it_exceeds_the_cap() {
    for args in ["put spool q", "pipe spool q --format hex"] {
        let (sandbox, mut input) = (Sandbox::new(), file_of("a".repeat(4 << 20)));
        let mut command = sandbox.command(&format!("{args} --max-disk-bytes 100kb"));
        command.args(["--max-message-bytes", "1GiB"]).stdin(input.try_clone().unwrap());
        Run::of(&mut command).says(2, &["line 1: it is longer than --max-disk-bytes, 100000"]);
        assert!(input.stream_position().unwrap() < 300_000);
    }
}

#[test]
fn drop_oldest_keeps_the_newest_lines_and_warns() {
    let sandbox = Sandbox::new();
    let args = "put spool q --max-disk-bytes 50kb --when-full drop-oldest";
    sandbox.feed(args, numbered(0..1000)).says(0, &["diskq: warning:", "drop"]);
    let depth = sandbox.snapshot().depth as usize;
    assert!((200..500).contains(&depth));
    assert_eq!(sandbox.text(), numbered(1000 - depth..1000));
}

#[test]
fn every_option_reaches_the_queue() {
    let impossible = [
        ("--segment-bytes 1kb", "segment_bytes is 1000"),
        ("--max-message-bytes 2GiB", "max_message_bytes is 2147483648"),
        ("--min-message-bytes 50mb", "min_message_bytes is 50000000"),
        ("--max-disk-bytes 1.5KiB", "max_disk_bytes is 1536"),
        ("--sync-interval 0s", "sync_interval must"),
        ("--sync-every 0", "sync_every must"),
        ("--max-in-flight 0", "max_in_flight must"),
        ("--max-age 0s", "max_age must"),
        ("--file-mode 444", "file_mode is 0o444"),
        ("--file-mode rw", "expected an octal mode"),
        ("--compression gzip", "none, zstd"),
        ("--skip-unreadable-after 5", "time unit needed"),
        ("--segment-bytes lots", "expected a size"),
        ("--max-age 5", "time unit needed"),
        ("--max-disk-bytes 1mb --when-full panic", "expected block"),
        ("--when-full reject", "--max-disk-bytes"),
        ("--stop-encrypting --key-file k", "cannot be used with"),
    ];
    let sandbox = Sandbox::new();
    for (flags, complaint) in impossible {
        for command in ["put", "pipe"] {
            sandbox.run(&format!("{command} spool q {flags}")).says(2, &[complaint]);
        }
    }
    assert!(sandbox.files().is_empty());

    let flags = "--segment-bytes 4KiB --sync-interval 2s --sync-every 50 --max-age 7d";
    sandbox.feed(&format!("put spool q {flags}"), numbered(0..200)).text();
    assert_eq!((sandbox.snapshot().segments, sandbox.text()), (6, numbered(0..200)));
}

#[test]
fn put_fails_if_nobody_reads_its_ids() {
    let sandbox = Sandbox::new();
    let mut put = sandbox.spawn("put spool q --print-ids");
    drop(put.stdout.take());
    // Until it fails: a process that another test is starting may hold the pipe for a moment.
    wait_until(|| std::io::Write::write_all(put.stdin.as_mut().unwrap(), b"a\n").is_err());
    let run = Run::finish(put);
    run.says(2, &["has gone", &format!("including line {}", sandbox.snapshot().depth)]);
}

#[test]
fn the_longest_message_by_default_is_the_librarys() {
    let sandbox = Sandbox::new();
    for (len, fits) in [(16 << 20, true), ((16 << 20) + 1, false)] {
        let message = vec![b'x'; len];
        assert_eq!(sandbox.open("library").put(&message).is_ok(), fits);
        assert_eq!(sandbox.feed("put spool q", &message).status == Some(0), fits);
    }
}
