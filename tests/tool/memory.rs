//! The tool makes no copies of a long message beyond those that the library makes.
//!
//! Each case runs with two lengths of message and compares the peaks, so that the memory of the
//! program itself cancels out.

use std::fs;
use std::io::Read;
use std::process::{Child, Command};

use serde_json::Value;

use crate::sandbox::*;
use crate::terminal::open_terminal;

const SHORTER: usize = 2 << 20;
const LONGER: usize = 10 << 20;

/// Has characters of every width, and ones that JSON and a terminal need escaped.
const TEXT: &str = "some \"plain\" text of a log line, \\ é€😀\u{9b}\t";
const ESCAPED_TEXT: &str = "some \"plain\" text of a log line, \\ é€😀\\u{9b}\\t";

fn text(len: usize) -> String {
    TEXT.repeat(len / TEXT.len())
}

fn line(format: &str, message: &str) -> String {
    match format {
        "hex" => hex::encode(message) + "\n",
        "nul" => format!("{message}\0"),
        _ => format!("{message}\n"),
    }
}

fn command(sandbox: &Sandbox, args: &str) -> Command {
    let mut command = sandbox.command(args);
    // Otherwise glibc would keep freed buffers, and they would look like copies.
    command.env("MALLOC_MMAP_THRESHOLD_", "131072");
    command
}

fn memory(child: &Child, key: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    value.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

/// `peak` takes a length of message and returns the peak memory.
#[track_caller]
fn assert_copies(what: &str, allowed: u8, peak: impl Fn(usize) -> usize) {
    let copies = (peak(LONGER) as f64 - peak(SHORTER) as f64) / (LONGER - SHORTER) as f64;
    assert!(copies < f64::from(allowed) + 0.5, "{what} takes {copies:.1} times the message");
}

/// Reads all but the last MiB or so of `len` bytes, which leaves the child blocked in a write near
/// its end. Returns its peak memory at that point, and its whole output.
fn peak_and_output(child: Child, mut from: impl Read, len: usize) -> (usize, Vec<u8>) {
    let mut output = vec![0; len - (1 << 20)];
    from.read_exact(&mut output).unwrap();
    let peak = memory(&child, "VmHWM:");
    // Linux ends a terminal's output with an error.
    _ = from.read_to_end(&mut output);
    Run::finish(child).text();
    (peak, output)
}

fn print(message: &[u8], args: &str, min_output_len: usize) -> (usize, Vec<u8>) {
    let sandbox = Sandbox::with([message]);
    let mut child = command(&sandbox, args).spawn().unwrap();
    let stdout = child.stdout.take().unwrap();
    peak_and_output(child, stdout, min_output_len)
}

/// Each holds only the frame that the library has read.
const PRINTERS: [&str; 2] = ["get", "dump"];

#[test]
fn put_holds_a_long_line_beside_the_librarys_frame_and_no_more() {
    for format in ["lines", "nul", "hex"] {
        assert_copies(format, 2, |len| {
            let (sandbox, message) = (Sandbox::new(), text(len));
            let args = format!("put spool q --print-ids --format {format}");
            let mut child = command(&sandbox, &args).spawn().unwrap();
            send(&mut child, &["before", &message, "after"].map(|m| line(format, m)).concat());
            (0..3).for_each(|_| _ = receive_line(&mut child));
            let peak = memory(&child, "VmHWM:");
            Run::finish(child).text();
            assert!(sandbox.text() == format!("before\n{message}\nafter\n"));
            peak
        });
    }
}

#[test]
fn pipe_frees_a_long_line_once_it_has_passed() {
    assert_copies("an idle pipe", 0, |len| {
        let (sandbox, line) = (Sandbox::new(), line("lines", &text(len)));
        let mut child = command(&sandbox, "pipe spool q --sync-interval 10ms").spawn().unwrap();
        let mut output = vec![0; line.len()];
        send(&mut child, &line);
        child.stdout.as_mut().unwrap().read_exact(&mut output).unwrap();
        assert!(output == line.as_bytes());
        send(&mut child, "next\n");
        assert_eq!(receive_line(&mut child), "next\n");
        sandbox.await_depth(|depth| depth == 0);
        let resident = memory(&child, "RssAnon:");
        Run::finish(child).text();
        resident
    });
}

#[test]
fn get_and_dump_encode_a_long_message_in_pieces() {
    for printer in PRINTERS {
        for format in ["lines", "nul", "hex"] {
            let args = format!("{printer} spool q --format {format}");
            assert_copies(&args, 1, |len| {
                let message = text(len);
                let expected = line(format, &message);
                let (peak, output) = print(message.as_bytes(), &args, expected.len());
                assert!(output == expected.as_bytes());
                peak
            });
        }
    }
}

#[test]
fn json_is_written_in_pieces() {
    for key in ["text", "hex"] {
        assert_copies(key, 1, |len| {
            let message = if key == "text" { text(len).into_bytes() } else { vec![0xfe; len] };
            let expected = if key == "text" { text(len) } else { "fe".repeat(len) };
            let (peak, output) = print(&message, "dump spool q --format json", expected.len());
            assert!(serde_json::from_slice::<Value>(&output).unwrap()[key] == expected);
            peak
        });
    }
}

#[test]
fn a_long_message_is_escaped_for_a_terminal_in_pieces() {
    for printer in PRINTERS {
        assert_copies(printer, 1, |len| {
            let (sandbox, (master, slave)) = (Sandbox::with([text(len)]), open_terminal());
            let args = format!("{printer} spool q");
            let child = command(&sandbox, &args).stdout(slave).spawn().unwrap();
            let expected = ESCAPED_TEXT.repeat(len / TEXT.len()) + "\r\n";
            let (peak, output) = peak_and_output(child, master, expected.len());
            assert!(output == expected.as_bytes());
            peak
        });
    }
}
