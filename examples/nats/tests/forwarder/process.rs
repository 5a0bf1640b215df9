//! Child processes that never outlive their test.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// Long enough for a machine under heavy load.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `attempt` gives a value.
pub async fn wait_for<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt().await {
            return value;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Dropping it kills it, and shows its output if the test has failed.
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(file()).stderr(file()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { child, output }
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    pub async fn wait_for_output(&self, text: &str) {
        wait_for(text, async || self.output().contains(text).then_some(())).await;
    }

    pub async fn wait(&mut self) -> ExitStatus {
        wait_for("a process to end", async || self.child.try_wait().unwrap()).await
    }

    pub async fn end_with(&mut self, signal: Signal) -> ExitStatus {
        assert_eq!(self.child.try_wait().unwrap(), None, "it has ended before the signal");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.wait().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            let output = fs::read_to_string(&self.output).unwrap_or_default();
            eprintln!("--- output of process {}\n{output}", self.child.id());
        }
    }
}
