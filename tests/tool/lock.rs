//! `--wait`: commands that wait for the lock.

use std::time::{Duration, Instant};

use crate::sandbox::*;

const LOCKING: [&str; 9] = [
    "put spool q",
    "get spool q --consumer one",
    "pipe spool q --consumer one",
    "seek spool q end --consumer one",
    "remove spool q --consumer kept --id ID",
    "remove-consumer spool q removed",
    "export-go spool q out",
    "import-go go q spool",
    "clear spool q",
];

#[test]
fn twenty_concurrent_puts_all_succeed() {
    let sandbox = Sandbox::new();
    let put = |number| {
        let mut command = sandbox.command("put spool q --wait 10m");
        command.stdin(file_of(numbered(number..number + 1))).spawn().unwrap()
    };
    for child in Vec::from_iter((0..20).map(put)) {
        Run::finish(child).text();
    }
    let mut messages = sandbox.messages();
    messages.sort();
    assert!(messages.iter().eq(numbered(0..20).lines().map(str::as_bytes)));
}

#[test]
fn every_command_that_takes_the_lock_waits_for_it_and_gives_up_in_time() {
    let sandbox = Sandbox::new();
    let id = sandbox.feed("put spool q --consumers one,kept,removed --print-ids", "a\n").text();
    sandbox.run("export-go spool q go").text();
    for args in LOCKING.map(|args| args.replace("ID", id.trim())) {
        let owner = sandbox.open("q");
        let mut waiting = sandbox.spawn(&format!("{args} --wait 10m"));
        sandbox.run(&args).says(2, &["another owner", "--wait TIME"]);
        let start = Instant::now();
        sandbox.run(&format!("{args} --wait 100ms")).says(2, &["gave up after waiting 100ms"]);
        assert!(start.elapsed() >= Duration::from_millis(100));
        assert!(waiting.try_wait().unwrap().is_none(), "{args}");
        drop(owner);
        Run::finish(waiting).says(0, &[]);
    }
}

// An emulator for 32-bit ARM has threads of its own, so counting them would prove nothing.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[test]
fn a_signal_ends_the_wait() {
    let sandbox = Sandbox::with(["a"]);
    let _owner = sandbox.open("q");
    for (command, status) in [("put", 2), ("get", 2), ("pipe", 0)] {
        let child = sandbox.spawn(&format!("{command} spool q --wait 1h"));
        // The thread that waits is started once the handlers are installed.
        let threads = format!("/proc/{}/task", child.id());
        wait_until(|| std::fs::read_dir(&threads).unwrap().count() > 1);
        assert_eq!(signal(child, rustix::process::Signal::TERM).says(status, &[]), "");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_queue_that_is_deleted_during_the_wait_is_not_created_again() {
    let sandbox = Sandbox::with(["a"]);
    let owner = sandbox.open("q");
    let get = sandbox.spawn("get spool q --wait 10m");
    // It starts threads only once it has found the queue.
    let threads = format!("/proc/{}/task", get.id());
    wait_until(|| std::fs::read_dir(&threads).unwrap().count() > 2);
    owner.delete().unwrap();
    Run::finish(get).says(2, &["there is no queue \"q\""]);
    assert_eq!(std::fs::read_dir(sandbox.path("spool")).unwrap().count(), 0);
}
