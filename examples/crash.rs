//! Kills a writer with SIGKILL, opens its queue again, and checks that nothing was lost.
//!
//! ```sh
//! cargo run --example crash
//! ```

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use diskq::{Options, Queue};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Set in the copy of this program that is the writer.
const WRITER_DIR: &str = "DISKQ_CRASH_WRITER_DIR";
const NAME: &str = "events";
const SYNC_AFTER_MESSAGES: usize = 1000;
const KILL_AFTER_MESSAGES: usize = 3000;
/// The messages of a batch share one fsync.
const BATCH: usize = 100;

fn main() -> Result<()> {
    if let Some(dir) = env::var_os(WRITER_DIR) {
        return write_until_killed(dir.as_ref());
    }
    log::set_logger(&PrintLog).map_err(|error| error.to_string())?;
    log::set_max_level(log::LevelFilter::Warn);
    let dir = tempfile::tempdir()?;

    println!("1. Start a writer, and kill it while it puts.");
    let returned = start_and_kill_writer(dir.path())?;
    print_segments(dir.path())?;

    println!("\n2. Open the queue again.");
    let queue = Queue::open(&dir, NAME)?;
    let (recovery, depth) = (queue.recovery(), queue.depth());
    println!("   {recovery:?}");
    if !recovery.rotated || recovery.salvaged == 0 {
        return Err("nothing was salvaged".into());
    }

    println!("\n3. Put one more. It goes to a fresh file; the old one is never appended to.");
    queue.put(payload(depth as usize))?;
    print_segments(dir.path())?;

    println!("\n4. Get everything.");
    let mut delivered = Vec::new();
    while let Some(message) = queue.try_get()? {
        if *message != *payload(delivered.len()).as_bytes() {
            return Err(format!("message {} is missing or changed", delivered.len()).into());
        }
        delivered.push(message.id());
        message.ack()?;
    }
    queue.close()?;
    if !delivered.starts_with(&returned) || delivered.len() as u64 != depth + 1 {
        let (puts, gets) = (returned.len(), delivered.len());
        return Err(format!("{puts} were reported, depth was {depth}, and {gets} came out").into());
    }
    println!("   All {} came out, in order, and then the new one.", returned.len());
    if depth > returned.len() as u64 {
        println!("   So did the messages that the writer had no time to report.");
    }
    println!("   Nothing was lost.");
    Ok(())
}

fn payload(number: usize) -> String {
    format!("message {number}")
}

/// Prints the id of each message once its put has returned.
fn write_until_killed(dir: &Path) -> Result<()> {
    // With the timer out of the way, all that follows the one sync is left to salvage.
    let queue = Options::new().sync_interval(Duration::from_secs(3600)).open(dir, NAME)?;
    for first in (0..).step_by(BATCH) {
        if first == SYNC_AFTER_MESSAGES {
            queue.sync()?;
        }
        for id in queue.put_batch((first..first + BATCH).map(payload))? {
            writeln!(io::stdout(), "{id}")?;
        }
    }
    Ok(())
}

/// Returns the ids that the writer reported.
fn start_and_kill_writer(dir: &Path) -> Result<Vec<u64>> {
    let mut writer =
        Command::new(env::current_exe()?).env(WRITER_DIR, dir).stdout(Stdio::piped()).spawn()?;
    let mut ids = Vec::new();
    for line in BufReader::new(writer.stdout.take().ok_or("the writer has no pipe")?).lines() {
        ids.push(line?.parse()?);
        if ids.len() == KILL_AFTER_MESSAGES {
            writer.kill()?;
        }
    }
    let status = writer.wait()?;
    if ids.len() < KILL_AFTER_MESSAGES {
        return Err(format!("the writer ended by itself, with {status}").into());
    }
    println!("   It ended with {status}.");
    println!(
        "   It had reported {} messages; the metadata records the first {SYNC_AFTER_MESSAGES}.",
        ids.len()
    );
    Ok(ids)
}

fn print_segments(dir: &Path) -> Result<()> {
    let mut files = fs::read_dir(dir)?.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.path().extension().is_some_and(|extension| extension == "dat"));
    files.sort_by_key(fs::DirEntry::file_name);
    for file in files {
        println!("   {} {:>8} bytes", file.file_name().display(), file.metadata()?.len());
    }
    Ok(())
}

/// The library never prints. It reports through the `log` crate.
struct PrintLog;

impl log::Log for PrintLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        println!("   {}: {}", record.level(), record.args());
    }

    fn flush(&self) {}
}
