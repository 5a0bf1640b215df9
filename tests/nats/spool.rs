//! A queue with a backlog, and the example that forwards it.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use diskq::{Options, Queue};
use tempfile::TempDir;

use super::broker::{Record, SUBJECT};
use super::process::Process;

const NAME: &str = "spool";

/// `cargo test --test nats` builds no example, so one that lay in `target` could be stale.
pub static EXAMPLE: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit());
    cargo.args(["build", "--quiet", "--all-features", "--example", "nats"]);
    cargo.arg("--message-format=json-render-diagnostics");
    // Cargo sets these for a test, and build scripts that watch them would run again.
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "cannot build the example");
    let reports = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let mut reports = reports.map(Result::<serde_json::Value, _>::unwrap);
    reports.find_map(|report| report["executable"].as_str().map(PathBuf::from)).unwrap()
});

pub struct Spool {
    pub dir: TempDir,
    /// What was put, with the `Nats-Msg-Id` that each message must get.
    pub records: Vec<Record>,
}

impl Spool {
    /// A closed queue with a message of each length. No two are the same.
    pub fn new(lengths: impl IntoIterator<Item = usize>) -> Self {
        let dir = TempDir::new().unwrap();
        let queue = Options::new().segment_bytes(256 << 10).open(&dir, NAME).unwrap();
        let put = |(number, length): (usize, usize)| {
            let mut payload = number.to_string().into_bytes();
            payload.resize(length, b'.');
            (format!("{:032x}-{}", queue.uid(), queue.put(&payload).unwrap()), payload)
        };
        let records = lengths.into_iter().enumerate().map(put).collect();
        queue.close().unwrap();
        Self { dir, records }
    }

    pub fn forward_to(&self, server: SocketAddr) -> Process {
        let mut command = Command::new(&*EXAMPLE);
        Process::start(command.arg(server.to_string()).arg(SUBJECT).arg(self.dir.path()).arg(NAME))
    }

    pub fn open(&self) -> Queue {
        Queue::open(&self.dir, NAME).unwrap()
    }

    pub fn take_dead_letters(&self) -> Vec<Vec<u8>> {
        let queue = Queue::open(&self.dir, &format!("{NAME}.dead")).unwrap();
        std::iter::from_fn(|| queue.try_get().unwrap())
            .map(|message| message.ack_into_vec().unwrap())
            .collect()
    }
}
