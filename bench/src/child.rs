//! Runs part of the benchmark in a child process, whose memory, threads and I/O are its own.

use std::path::Path;
use std::process::{self, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

/// This program again, with its data in `dir`.
pub fn command(dir: &Path, is_quick: bool) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--dir").arg(dir).args(is_quick.then_some("--quick")).stderr(Stdio::inherit());
    Ok(command)
}

/// Runs the child to its end, and returns what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "the child process failed with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Makes this process fail after `timeout`. A getter whose message was lost would wait for ever.
pub fn exit_after(timeout: Duration) {
    thread::spawn(move || {
        thread::sleep(timeout);
        eprintln!("Error: the run did not end within {timeout:?}");
        process::exit(1);
    });
}
