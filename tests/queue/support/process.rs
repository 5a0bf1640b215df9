//! Runs a test again in a process of its own.

#![allow(dead_code, reason = "each test binary needs only some of this")]

use std::env;
use std::ffi::OsStr;
use std::process::Command;

/// A command that runs one test of this binary, and nothing else, in a new process.
pub fn rerun(test: &str) -> Command {
    rerun_with(env::current_exe().unwrap(), test)
}

fn rerun_with(program: impl AsRef<OsStr>, test: &str) -> Command {
    let mut command = Command::new(program);
    command.args([test, "--exact", "--nocapture", "--test-threads=1"]);
    command
}

/// Runs the body of the calling test in a new process.
pub fn alone(test: impl FnOnce()) {
    run_alone(rerun, test);
}

/// The id of an unprivileged user, and of its group.
pub const NOBODY: u32 = 65_534;

/// Whether this process may become [`NOBODY`], or give files to that user.
#[cfg(unix)]
pub fn can_act_as_nobody() -> bool {
    let file = tempfile::tempfile().unwrap();
    std::os::unix::fs::fchown(file, Some(NOBODY), Some(NOBODY)).is_ok()
}

/// Like [`alone`], but never as root, to whom some limits do not apply.
#[cfg(target_os = "linux")]
pub fn alone_without_root(test: impl FnOnce()) {
    use std::os::unix::process::CommandExt;

    if !rustix::process::geteuid().is_root() {
        return alone(test);
    }
    if !can_act_as_nobody() {
        return eprintln!("skipped: root is the only user in this user namespace");
    }
    let as_nobody = |test: &str| {
        // That user may be unable to enter the directory of this binary, or root's `TMPDIR`.
        let mut command = rerun_with("/proc/self/exe", test);
        command.uid(NOBODY).gid(NOBODY).env_remove("TMPDIR");
        command
    };
    run_alone(as_nobody, test);
}

fn run_alone(command: impl FnOnce(&str) -> Command, test: impl FnOnce()) {
    const ALONE: &str = "DISKQ_TEST_ALONE";
    if env::var_os(ALONE).is_some() {
        return test();
    }
    let mut command = command(std::thread::current().name().unwrap());
    // Or glibc would keep freed buffers, and they would look like the queue's.
    command.env("MALLOC_MMAP_THRESHOLD_", "4096");
    // Or a thread would have address space in reserve, which a limit that is set later cannot take.
    command.env("MALLOC_ARENA_MAX", "1");
    let output = command.env(ALONE, "1").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{}: {text}", output.status);
}
