//! Measures diskq beside its peers and the bare system calls. It runs on Linux.
//!
//! `rows.rs` says what is measured, `work.rs` how, and `contestants.rs` how each one is set up.
//! `sections` holds the measurements of diskq alone.

mod buffered;
mod chart;
mod child;
mod contestants;
mod footprint;
mod machine;
mod mapped;
mod messages;
#[cfg(feature = "peers")]
mod peers;
mod report;
mod rows;
mod sections;
mod tasks;
mod threads;
mod work;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::contestants::{Contestant, Setup};
use crate::report::Results;
use crate::rows::{ROWS, Row};
use crate::sections::{Env, SECTIONS};
use crate::work::Limit;

const ROUNDS: usize = 5;
/// Without `--rounds`, no round starts that would end after this.
const BUDGET: Duration = Duration::from_secs(240);
/// A getter whose last message was lost would wait for ever.
const PATIENCE: Duration = Duration::from_secs(120);
/// Enough to take yaque past its first file, of 4 MiB.
const QUICK_LIMIT: Limit = Limit { time: Duration::from_millis(80), bytes: 6 << 20 };

/// Measures diskq beside its peers and the bare system calls, and prints Markdown.
///
/// It fails if a message does not come back as it was put. A missed target is only reported.
#[derive(Parser)]
#[command(after_help = format!("Rows: {}", names().join(", ")))]
struct Args {
    /// Runs only the rows whose names start like this. `growth` runs only when it is named: it
    /// takes minutes, and 12 GiB of disk. The `slow-disk` rows need the feature `sim`.
    rows: Vec<String>,
    /// How often to run each row [default: 5, or as many as fit in four minutes; 1 for growth]
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// Leaves the other contestants out, for a profiler.
    #[arg(long)]
    only_diskq: bool,
    /// Runs everything once at a tiny size, to show that it works. The figures mean nothing.
    #[arg(long, conflicts_with = "chart")]
    quick: bool,
    /// Where the data goes. It should be on a real disk.
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/data"))]
    dir: PathBuf,
    /// Draws the rows that have a target to this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
    /// At least 64 KiB of real log text, for the rows that compress [default: the system's logs]
    #[arg(long, value_name = "FILE")]
    log_text: Option<PathBuf>,

    #[arg(long, hide = true, requires = "bytes")]
    step: Option<footprint::Step>,
    #[arg(long, hide = true)]
    bytes: Option<u64>,
    #[arg(long, hide = true)]
    case: Option<String>,
    #[arg(long, hide = true)]
    walrus_row: Option<String>,
    #[arg(long, hide = true)]
    putter: Option<usize>,
    #[arg(long, hide = true, requires = "putter")]
    sqlite: bool,
}

impl Args {
    fn wants(&self, name: &str) -> bool {
        match self.rows.is_empty() {
            true if name.starts_with("slow-disk") => cfg!(feature = "sim"),
            true => name != "growth" || self.quick,
            false => self.rows.iter().any(|start| name.starts_with(start)),
        }
    }

    fn rounds_or(&self, default: usize) -> usize {
        self.rounds.map_or(if self.quick { 1 } else { default }, NonZeroUsize::get)
    }
}

fn names() -> Vec<&'static str> {
    let cases = sections::cases().map(|case| case.name);
    ROWS.iter().map(|row| row.name).chain(["memory", "growth"]).chain(cases).collect()
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some((step, bytes)) = args.step.zip(args.bytes) {
        return footprint::run_step(step, args.dir, bytes);
    }
    if let Some(name) = &args.walrus_row {
        let row = ROWS.iter().find(|row| row.name == name).context("there is no such row")?;
        println!("{}", run_row(&args, row, Contestant::Walrus, &args.dir)?[0]);
        return Ok(());
    }
    let env = Env { dir: args.dir.clone(), is_quick: args.quick, log_text: args.log_text.clone() };
    if let Some(number) = args.putter {
        return sections::run_putter(&env, number, args.sqlite);
    }
    if let Some(name) = &args.case {
        return sections::run_case(name, &env);
    }
    for start in &args.rows {
        let is_known = names().iter().any(|name| name.starts_with(start));
        ensure!(is_known, "no row starts with {start:?}; there are {}", names().join(", "));
    }
    let dir = &args.dir;
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    machine::settle(dir)?;
    println!("Hardware: {}.", machine::describe(dir)?);
    if args.quick || cfg!(debug_assertions) {
        println!("\nThis is a quick run or a debug build: its figures and verdicts mean nothing.");
    }

    // Planned first, so that a missing input is reported before minutes of other work.
    let plans = SECTIONS.iter().map(|section| section.plan(&env, |name| args.wants(name)));
    let plans = plans.collect::<Result<Vec<_>>>()?;

    let results = compare(&args)?;
    let mut targets = report::rates(&results);
    targets.extend(results.iter().filter(|results| !results.is_rate()).map(report::latencies));
    if args.wants("memory") {
        targets.push(footprint::memory(dir, if args.quick { 40 << 20 } else { 256 << 20 })?);
    }
    if args.wants("growth") {
        let sizes = if args.quick { [1 << 20, 10 << 20] } else { [1 << 30, 10 << 30] };
        targets.extend(footprint::growth(dir, sizes, args.rounds_or(1))?);
    }
    report::targets(&targets);
    if let Some(path) = &args.chart {
        let written = fs::write(path, chart::draw(&results));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    plans.iter().flatten().try_for_each(|plan| plan.run(&env))
}

/// Runs each chosen row once a round, so that a noisy minute cannot spoil all samples of one row.
fn compare(args: &Args) -> Result<Vec<Results>> {
    let mut all = Vec::new();
    for row in ROWS.iter().filter(|row| args.wants(row.name)) {
        let built = row.contestants.iter().filter(|one| one.is_built());
        let chosen = built.filter(|one| one.is_diskq() || !args.only_diskq);
        all.push(Results { row, samples: chosen.map(|&one| (one, Vec::new())).collect() });
    }
    if all.is_empty() {
        return Ok(all);
    }

    let (start, mut rounds) = (Instant::now(), 0);
    while rounds < args.rounds_or(ROUNDS) {
        for Results { row, samples } in &mut all {
            let count = samples.len();
            // Each takes its turn at going first.
            for turn in rounds..rounds + count {
                let (contestant, figures) = &mut samples[turn % count];
                let sample = sample(args, row, *contestant);
                figures
                    .push(sample.with_context(|| format!("{}: {}", row.name, contestant.name()))?);
            }
        }
        rounds += 1;
        let spent = start.elapsed();
        eprintln!("round {rounds} ended at {spent:.0?}");
        if args.rounds.is_none() && spent + spent / rounds as u32 > BUDGET {
            break;
        }
    }
    println!(
        "\nRounds: {rounds}. A figure is their median, with their range in brackets. The spread"
    );
    println!("is that range over the median. Ratios are taken within each round.");
    Ok(all)
}

fn sample(args: &Args, row: &'static Row, contestant: Contestant) -> Result<Vec<f64>> {
    machine::with_scratch(&args.dir, |dir| {
        if contestant != Contestant::Walrus {
            return run_row(args, row, contestant, dir);
        }
        // walrus-rust takes its directory from the environment, keeps its fsync schedule in a
        // global, and never stops its threads. So each of its samples gets a process.
        let mut command = child::command(dir, args.quick)?;
        command
            .args(["--walrus-row", row.name])
            .env("WALRUS_DATA_DIR", dir)
            .env("WALRUS_QUIET", "1");
        Ok(vec![child::output(&mut command)?.trim().parse()?])
    })
}

fn run_row(args: &Args, row: &'static Row, contestant: Contestant, dir: &Path) -> Result<Vec<f64>> {
    let limit = if args.quick { QUICK_LIMIT } else { row.limit };
    machine::warm_memory(limit.bytes);
    let setup = Setup { dir: dir.into(), size: row.size, durability: row.durability };
    let (done, result) = mpsc::channel();
    thread::spawn(move || done.send(row.work.run(contestant, &setup, limit)));
    result.recv_timeout(PATIENCE).context("the run did not end")?
}
