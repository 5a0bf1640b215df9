//! A scratch directory in which the tool runs. Most tests use the queue `q` in its `spool`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use diskq::{Durability, Options, Queue, inspect};
use serde_json::Value;
use tempfile::TempDir;

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With these messages in `q`, a frame each.
    pub fn with(messages: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let sandbox = Self::new();
        let queue = sandbox.open("q");
        messages.into_iter().for_each(|message| _ = queue.put(message).unwrap());
        sandbox
    }

    /// With the [`numbered`] lines `0..count` in `q`.
    pub fn with_numbered(count: usize) -> Self {
        let sandbox = Self::new();
        sandbox.open("q").put_batch(numbered(0..count).lines()).unwrap();
        sandbox
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn open(&self, name: &str) -> Queue {
        Options::new().durability(Durability::Flushed).open(self.path("spool"), name).unwrap()
    }

    /// The first segment of `q`.
    pub fn segment(&self) -> PathBuf {
        let mut paths = self.files().into_keys();
        paths.find(|path| path.extension().is_some_and(|extension| extension == "dat")).unwrap()
    }

    pub fn edit_segment(&self, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.segment()).unwrap();
        change(&mut bytes);
        fs::write(self.segment(), bytes).unwrap();
    }

    pub fn snapshot(&self) -> inspect::Snapshot {
        inspect::snapshot(self.path("spool"), "q").unwrap()
    }

    /// What `stat --json` says about `q`.
    pub fn stat(&self) -> Value {
        serde_json::from_str(&self.run("stat spool q --json").text()).unwrap()
    }

    /// The objects that `dump --format json` prints for `q` with these further `flags`.
    pub fn dump_json(&self, flags: &str) -> Vec<Value> {
        let text = self.run(format!("dump spool q --format json {flags}").trim_end()).text();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Checks that `args` fail with all of `phrases`, print nothing, and change no file.
    #[track_caller]
    pub fn assert_refused(&self, args: &str, phrases: &[&str]) {
        let before = self.files();
        assert_eq!(self.feed(args, "a line\n").says(2, phrases), "", "{args}");
        assert!(self.files() == before, "`{args}` changed a file");
    }

    pub fn messages(&self) -> Vec<Vec<u8>> {
        self.snapshot().messages().map(|message| message.unwrap().into_vec()).collect()
    }

    /// The messages as lines.
    pub fn text(&self) -> String {
        self.messages().into_iter().map(|bytes| String::from_utf8(bytes).unwrap() + "\n").collect()
    }

    pub fn await_depth(&self, is_enough: impl Fn(u64) -> bool) {
        wait_until(|| inspect::snapshot(self.path("spool"), "q").is_ok_and(|s| is_enough(s.depth)));
    }

    /// Every file and directory, with its content.
    pub fn files(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        fn walk(dir: &Path) -> Vec<PathBuf> {
            let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
            paths.flat_map(|path| [walk(&path), vec![path]].concat()).collect()
        }
        walk(self.0.path()).into_iter().map(|path| (path.clone(), fs::read(path).ok())).collect()
    }

    /// `args` are split at spaces. All three streams are pipes.
    pub fn command(&self, args: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_diskq"));
        command.args(args.split(' '));
        command
    }

    /// Runs a line of shell, in which the tool is `$DISKQ`.
    #[cfg(unix)]
    pub fn shell(&self, line: &str) -> Run {
        Run::of(&mut self.shell_command(line))
    }

    #[cfg(unix)]
    pub fn shell_command(&self, line: &str) -> Command {
        let mut command = self.program("sh");
        command.args(["-c", line]).env("DISKQ", env!("CARGO_BIN_EXE_diskq"));
        command
    }

    /// Compiles a library for `LD_PRELOAD`.
    #[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
    pub fn library(&self, name: &str, source: &str) -> PathBuf {
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-x", "c", "-", "-o"]).arg(self.path(name));
        assert!(compile.stdin(file_of(source)).status().unwrap().success());
        self.path(name)
    }

    fn program(&self, path: &str) -> Command {
        let mut command = Command::new(path);
        command.current_dir(&self.0).env("TERM", "xterm").env_remove("NO_COLOR");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, args: &str) -> Child {
        self.command(args).spawn().unwrap()
    }

    pub fn run(&self, args: &str) -> Run {
        self.feed(args, "")
    }

    pub fn feed(&self, args: &str, input: impl AsRef<[u8]>) -> Run {
        Run::of(self.command(args).stdin(file_of(input)))
    }
}

#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        Self::finish(command.spawn().unwrap())
    }

    /// Ends the child's input, and reads whatever output has not been taken.
    pub fn finish(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        Self { status: output.status.code(), stdout: output.stdout, stderr }
    }

    /// The output of a run that succeeded in silence.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!((self.status, self.stderr.as_str()), (Some(0), ""));
        self.stdout
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    /// Checks the exit status, and that standard error has all of `phrases`.
    #[track_caller]
    pub fn says(self, status: i32, phrases: &[&str]) -> String {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert_has(&self.stderr, phrases);
        String::from_utf8_lossy(&self.stdout).into()
    }
}

#[track_caller]
pub fn assert_has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

/// Lines of 100 bytes, their ends included.
pub fn numbered(numbers: Range<usize>) -> String {
    numbers.map(|number| format!("{number:099}\n")).collect()
}

pub fn file_of(content: impl AsRef<[u8]>) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file.rewind().unwrap();
    file
}

pub fn send(child: &mut Child, text: &str) {
    child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
}

/// Reads no further than the end of the line.
pub fn receive_line(child: &mut Child) -> String {
    let (mut line, mut byte) = (String::new(), [0]);
    while !line.ends_with('\n') {
        child.stdout.as_mut().unwrap().read_exact(&mut byte).unwrap();
        line.push(byte[0].into());
    }
    line
}

/// How many bytes of the child's output wait in the pipe.
#[cfg(target_os = "linux")]
pub fn unread_bytes(child: &Child) -> u64 {
    rustix::io::ioctl_fionread(child.stdout.as_ref().unwrap()).unwrap()
}

/// Sends a signal, and waits for the child while its streams stay open and unread.
#[cfg(unix)]
pub fn signal(mut child: Child, signal: rustix::process::Signal) -> Run {
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), signal).unwrap();
    await_exit(&mut child);
    Run::finish(child)
}

/// Checks that each of `all` lines was delivered or is still queued, in order. Lines that had not
/// arrived for certain are in both.
#[cfg(unix)]
#[track_caller]
pub fn assert_none_lost(delivered: &str, queued: &str, all: &str) {
    assert!(all.starts_with(delivered) && all.ends_with(queued));
    assert!(delivered.is_empty() || delivered.ends_with('\n'));
    assert!(delivered.len() + queued.len() >= all.len());
}

/// Waits for the child while its streams stay open and unread.
#[track_caller]
pub fn await_exit(child: &mut Child) {
    wait_until(|| child.try_wait().unwrap().is_some());
}

#[track_caller]
pub fn wait_until(mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting");
        thread::sleep(Duration::from_millis(10));
    }
}
