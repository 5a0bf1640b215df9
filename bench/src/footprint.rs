//! What a long backlog or a very large message costs diskq.
//!
//! Each step is a child process, so that its peak memory and its reads are its own. It prints its
//! figures, a name and a number on each line.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use diskq::Queue;
use rustix::process::{Signal, getpid, kill_process};

use crate::contestants::drain;
use crate::contestants::flushed;
use crate::messages::{Check, Source};
use crate::report::{self, MIB, Summary, Target, Unit};
use crate::work::rate;
use crate::{child, machine};

const SIZE: usize = 256;
const FRAME_BYTES: f64 = SIZE as f64 + 32.0;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Step {
    Fill,
    FillMapped,
    Killed,
    Clean,
    Drain,
    Large,
}

/// Every round's value of each figure.
#[derive(Default)]
struct Figures(HashMap<String, Vec<f64>>);

impl Figures {
    fn take(&mut self, step: Step, dir: &Path, bytes: u64) -> Result<()> {
        let name = step.to_possible_value().context("a step has no name")?.get_name().to_owned();
        let mut command = child::command(dir, false)?;
        let output = command.args(["--step", &name, "--bytes", &bytes.to_string()]).output()?;
        let status = output.status;
        let was_killed = status.signal() == Some(Signal::KILL.as_raw());
        ensure!(if step == Step::Fill { was_killed } else { status.success() }, "{name}: {status}");
        for line in String::from_utf8(output.stdout)?.lines() {
            let (figure, value) = line.split_once(' ').context("a figure has no value")?;
            self.0.entry(format!("{name}.{figure}")).or_default().push(value.parse()?);
        }
        Ok(())
    }

    fn get(&self, name: &str) -> Result<Summary> {
        Ok(Summary::of(self.0.get(name).with_context(|| format!("no step gave {name}"))?.clone()))
    }

    fn median(&self, name: &str) -> Result<f64> {
        Ok(self.get(name)?.median)
    }
}

/// Fills, kills, reopens and drains a backlog of each size, and prints the table.
pub fn growth(dir: &Path, sizes: [u64; 2], rounds: usize) -> Result<Vec<Target>> {
    let mut figures = [Figures::default(), Figures::default()];
    for _ in 0..rounds {
        for (figures, bytes) in figures.iter_mut().zip(sizes) {
            machine::with_scratch(dir, |dir| {
                [Step::Fill, Step::Killed, Step::Clean, Step::Drain].iter().try_for_each(|&step| {
                    machine::evict(dir)?;
                    figures.take(step, dir, bytes)
                })
            })?;
            machine::with_scratch(dir, |dir| figures.take(Step::FillMapped, dir, bytes))?;
        }
    }

    let names = sizes.map(|bytes| Unit::Bytes.show(bytes as f64));
    let [short, long] = &figures;
    println!("\nBacklogs of {SIZE} B messages. The files leave the page cache before each reopen");
    println!("and before the gets, so both sizes are read cold.");
    report::header(&["Backlog", &names[0], &names[1]]);
    for (title, name, unit) in [
        ("put", "fill.rate", Unit::Rate),
        ("get and ack", "drain.rate", Unit::Rate),
        ("peak memory, putting", "fill.peak", Unit::Bytes),
        ("peak memory, putting with mapped appends", "fill-mapped.peak", Unit::Bytes),
        ("peak memory, getting", "drain.peak", Unit::Bytes),
        ("peak memory, reopening after a kill", "killed.peak", Unit::Bytes),
        ("clean reopen: time", "clean.time", Unit::Time),
        ("clean reopen: read", "clean.read", Unit::Bytes),
        ("reopen after a kill: time", "killed.time", Unit::Time),
        ("reopen after a kill: read", "killed.read", Unit::Bytes),
        ("unsynced at the kill", "fill.unsynced", Unit::Bytes),
        ("the tail past the last checkpoint", "killed.tail", Unit::Bytes),
    ] {
        report::line(&[title, &short.get(name)?.show(unit), &long.get(name)?.show(unit)]);
    }

    let mut targets = Vec::new();
    for (work, name) in [("put", "fill.rate"), ("get and ack", "drain.rate")] {
        let ratio = long.median(name)? / short.median(name)?;
        targets.push(Target {
            work: format!("{work}, a backlog of {}", names[1]),
            goal: format!("within 20 % of the rate at {}", names[0]),
            measured: Unit::Ratio.show(ratio),
            is_met: (0.8..=1.2).contains(&ratio),
        });
    }
    for (figures, size) in figures.iter().zip(&names) {
        let mut peak = 0.0;
        for step in ["fill", "fill-mapped", "killed", "clean", "drain"] {
            peak = figures.get(&format!("{step}.peak"))?.max.max(peak);
        }
        let work = format!("peak memory, a backlog of {size}");
        targets.push(Target::at_most(work, "", 32.0 * MIB, peak, Unit::Bytes));
        for (work, step) in [("a clean reopen", "clean"), ("a reopen after a kill", "killed")] {
            let figure = |name| figures.median(&format!("{step}.{name}"));
            // A page for each file's header, and a few for the metadata. A frame that one read
            // of the tail cuts in two is read again by the next.
            let bound = figure("tail")? * 1.01 + (figure("files")? + 4.0) * 4096.0;
            let (work, why) = (format!("read by {work}, {size}"), ": headers and the tail");
            targets.push(Target::at_most(work, why, bound, figure("read")?, Unit::Bytes));
        }
    }
    Ok(targets)
}

/// Passes one message of `bytes` through a queue, and prints the table.
pub fn memory(dir: &Path, bytes: u64) -> Result<Target> {
    let mut figures = Figures::default();
    machine::with_scratch(dir, |dir| figures.take(Step::Large, dir, bytes))?;
    let size = Unit::Bytes.show(bytes as f64);
    report::header(&[&format!("One message of {size}"), "Resident memory"]);
    for (title, name) in [
        ("before", "large.before"),
        ("after its put", "large.put"),
        ("while its delivery is held", "large.held"),
        ("after its ack", "large.after"),
        ("at the peak, with the caller's copy", "large.peak"),
    ] {
        report::line(&[title, &figures.get(name)?.show(Unit::Bytes)]);
    }
    let (bound, after) =
        (figures.median("large.before")? + 4.0 * MIB, figures.median("large.after")?);
    let work = format!("memory after one message of {size}");
    Ok(Target::at_most(work, ": as before, and 4 MiB", bound, after, Unit::Bytes))
}

/// The child's side.
pub fn run_step(step: Step, dir: PathBuf, bytes: u64) -> Result<()> {
    let messages = bytes / SIZE as u64;
    let (read_before, start) = (machine::read_bytes()?, Instant::now());
    let options = flushed().max_message_bytes(1 << 30);
    let queue = options.mapped_appends(step == Step::FillMapped).open(&dir, "bench")?;
    match step {
        Step::Fill | Step::FillMapped => {
            let (mut source, start) = (Source::new(0, SIZE, 1), Instant::now());
            (0..messages).try_for_each(|_| queue.put(source.next()).map(drop))?;
            println!("rate {}\nunsynced {}", rate(messages, start), queue.stats().unsynced_bytes);
            if step == Step::FillMapped && !queue.stats().mapped_appends {
                eprintln!("This file system has no mapped appends, so that step measures `write`.");
            }
        }
        Step::Killed | Step::Clean => {
            let (time, read) = (start.elapsed(), machine::read_bytes()? - read_before);
            let (recovery, depth) = (queue.recovery(), queue.depth());
            ensure!(depth == messages, "{messages} messages were put, but the depth is {depth}");
            let tail = recovery.salvaged as f64 * FRAME_BYTES + recovery.torn_bytes as f64;
            let files = std::fs::read_dir(&dir)?.count();
            println!("time {}\nread {read}\ntail {tail}\nfiles {files}", time.as_secs_f64());
        }
        Step::Drain => {
            let (mut check, start) = (Check::cheap(SIZE), Instant::now());
            drain(&queue, &mut check)?;
            println!("rate {}", rate(messages, start));
            check.finish(messages)?;
        }
        Step::Large => large_message(&queue, bytes as usize)?,
    }
    println!("peak {}", machine::peak_resident_bytes()?);
    if step == Step::Fill {
        kill_process(getpid(), Signal::KILL)?;
    }
    Ok(queue.close()?)
}

fn large_message(queue: &Queue, bytes: usize) -> Result<()> {
    let note = |name| machine::resident_bytes().map(|bytes| println!("{name} {bytes}"));
    // So that "before" includes what any running queue holds.
    queue.put(Source::new(0, SIZE, 1).next())?;
    drain(queue, &mut Check::full(SIZE, 1))?;
    note("before")?;

    queue.put(vec![0xA5; bytes])?;
    note("put")?;
    let message = queue.try_get()?.context("the large message did not come back")?;
    let is_whole = message.len() == bytes && message.iter().all(|&byte| byte == 0xA5);
    ensure!(is_whole, "the large message is not what was put");
    note("held")?;
    message.ack()?;
    note("after")
}
