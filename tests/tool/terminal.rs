//! What differs on a terminal: escapes, progress and the question before `clear`.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

use crate::sandbox::*;

/// Opens a new terminal. Returns the side that a user holds, and the side that a program gets.
pub fn open_terminal() -> (File, OwnedFd) {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    pty::grantpt(&master).unwrap();
    pty::unlockpt(&master).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let name = pty::ptsname(&master, Vec::new()).unwrap();
    (master.into(), rustix::fs::open(name, flags, Mode::empty()).unwrap())
}

/// Runs `command` with all streams on a new terminal, but for what `redirect` changes. Returns the
/// exit status and what the terminal was sent.
fn on_terminal(
    mut command: Command,
    typed: &str,
    redirect: impl FnOnce(&mut Command),
) -> (i32, String) {
    let ((mut master, slave), mut shown) = (open_terminal(), Vec::new());
    command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
    redirect(&mut command);
    master.write_all(typed.as_bytes()).unwrap();
    let mut child = command.spawn().unwrap();
    drop(command);
    // Linux ends a terminal's output with an error.
    let _ = master.read_to_end(&mut shown);
    let status = child.wait().unwrap().code().unwrap();
    (status, String::from_utf8(shown).unwrap().replace("\r\n", "\n"))
}

pub fn shown(sandbox: &Sandbox, args: &str) -> String {
    on_terminal(sandbox.command(args), "", |_| ()).1
}

#[test]
fn a_payload_cannot_drive_the_terminal() {
    let payload = ["\x1b[2J\r\n\t\0\x7f é😀\u{9b}\u{202e}".as_bytes(), b"\x9b\xff"].concat();
    let sandbox = Sandbox::with([&payload[..], "\u{9b}\x7f".as_bytes()]);
    assert_has(&shown(&sandbox, "dump spool q --format json"), &[r#""text":"\u009b\u007f""#]);
    let escaped = "\\x1b[2J\\r\\n\\t\\x00\\x7f é😀\\u{9b}\\u{202e}\\x9b\\xff\n\\u{9b}\\x7f\n";
    for args in ["dump spool q", "dump spool q --format nul", "get spool q"] {
        assert_eq!(shown(&sandbox, args), escaped);
    }
}

#[test]
fn a_name_cannot_drive_the_terminal() {
    let (sandbox, name) = (Sandbox::new(), "\x1b[31m\u{9b}");
    sandbox.open(name).put_from(name, 1, ["a"]).unwrap();
    let commands = ["stat", "verify", "clear -y"].map(|command| format!("{command} spool {name}"));
    for args in commands.iter().map(String::as_str).chain(["stat spool", "get spool typo"]) {
        let shown = shown(&sandbox, args);
        assert_has(&shown, &["\\x1b[31m\\u{9b}"]);
        assert!(!shown.contains("\x1b[31m") && !shown.contains('\u{9b}'), "{shown:?}");
    }
}

#[test]
fn clear_asks_first_and_needs_a_yes() {
    let cases =
        [("", "\n", 2), ("", "no\n", 2), ("", "\x04", 2), ("", "Y\n", 0), (" --yes", "", 0)];
    for (flag, typed, expected_status) in cases {
        let sandbox = Sandbox::with(["a", "b"]);
        let (status, shown) =
            on_terminal(sandbox.command(&format!("clear spool q{flag}")), typed, |_| ());
        assert_eq!(shown.contains("Remove 2 messages from q in spool"), flag.is_empty());
        assert_eq!((status, sandbox.messages().is_empty()), (expected_status, status == 0));
    }
}

/// That they show none in a pipe is checked by every test that expects silence.
#[test]
fn long_work_shows_progress() {
    let sandbox = Sandbox::new();
    let commands = [
        ("put spool q", "queued"),
        ("verify spool q", "verifying"),
        ("dump spool q", "dumping"),
        ("export-go spool q go", "exporting"),
        ("import-go go q back", "importing"),
        ("get spool q", "getting"),
    ];
    for (args, doing) in commands {
        let (status, shown) = on_terminal(sandbox.command(args), "", |command| {
            command.stdin(file_of(numbered(0..1000))).stdout(file_of(""));
        });
        assert_eq!(status, 0);
        assert_has(&shown, &[doing]);
    }
}
