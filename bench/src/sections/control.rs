//! Puts from other processes, through the control socket.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use diskq::control::{self, Client};
use diskq::{Durability, Queue};

use super::load::{self, NAME, SIZE};
use super::tool::{self, LINE_BYTES};
use super::{Case, Env, Section, paired};
use crate::contestants::{Contestant, Handle, Setup};
use crate::messages::{Check, Source};
use crate::report::{Summary, Target, Unit};
use crate::work::rate;
use crate::{child, machine};

pub const SECTION: Section = Section {
    method: |_| {
        tool::build()?;
        let sqlite = match Contestant::Sqlite.is_built() {
            true => "SQLite is in WAL mode, with synchronous=FULL",
            false => "The comparison with SQLite needs the feature `peers`",
        };
        Ok(format!(
            "The control socket, under the default durability. The tool puts a file with lines of \
             {LINE_BYTES} B, and is timed from its start to its exit. Each client process makes \
             single puts of {SIZE} B. {sqlite}."
        ))
    },
    cases: &[Case::new("control-tool", tool_rate), Case::new("control-clients", clients_rate)],
};

const CLIENTS: usize = 16;

fn tool_rate(env: &Env) -> Result<Vec<Target>> {
    let (input, lines) = (env.dir.join("input"), env.pick(2000, 3_000_000));
    tool::write_lines(&input, lines)?;

    let pairs = paired::run(env, 5, |dir, is_served| time_tool(dir, &input, lines, is_served))?;
    let (work, of) = ("diskq put, through the socket", "its rate on a closed queue");
    Ok(vec![paired::at_least(work, 0.7, of, &pairs, |&rate| rate)])
}

/// Returns the lines a second, once they have come back from the reopened queue.
fn time_tool(dir: &Path, input: &Path, lines: u64, is_served: bool) -> Result<f64> {
    let owner = Queue::open(dir, NAME)?;
    let _server = control::serve(&owner)?;
    if !is_served {
        owner.close()?;
    }
    let mut put = Command::new(tool::path());
    put.arg("put").arg(dir).arg(NAME).stdin(File::open(input)?);
    machine::warm_memory(lines * LINE_BYTES as u64);
    let start = Instant::now();
    let output = put.output().context("cannot run the tool")?;
    let rate = rate(lines, start);
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    owner.close()?;

    let (queue, mut count) = (Queue::open(dir, NAME)?, 0);
    queue.finish();
    load::follow(&queue, |message| {
        ensure!(message == tool::line(count).as_bytes(), "line {count} is not what was put");
        count += 1;
        Ok(())
    })?;
    ensure!(count == lines, "{lines} lines were put, but {count} came back");
    queue.close()?;
    Ok(rate)
}

struct Sample {
    rate: f64,
    /// This is not counted for SQLite.
    puts_for_each_fsync: f64,
}

fn clients_rate(env: &Env) -> Result<Vec<Target>> {
    let (work, mut targets) = (format!("{CLIENTS} client processes"), Vec::new());
    let samples = if Contestant::Sqlite.is_built() {
        let pairs = paired::run(env, 5, |dir, is_diskq| match is_diskq {
            true => time_clients(env, dir),
            false => time_sqlite(env, dir),
        })?;
        let of = format!("{CLIENTS} processes that insert into SQLite");
        targets.push(paired::at_least(&work, 3.0, &of, &pairs, |sample| sample.rate));
        pairs.into_iter().map(|pair| pair.with).collect()
    } else {
        let round = |_| machine::with_scratch(&env.dir, |dir| time_clients(env, dir));
        (0..env.pick(1, 5)).map(round).collect::<Result<Vec<_>>>()?
    };
    let median =
        |figure: fn(&Sample) -> f64| Summary::of(samples.iter().map(figure).collect()).median;
    let shared = median(|sample| sample.puts_for_each_fsync);
    targets.push(Target {
        work: format!("{work}: puts for each fsync"),
        goal: "more than 1".into(),
        measured: format!("{shared:.1}, at {}", Unit::Rate.show(median(|sample| sample.rate))),
        is_met: shared > 1.0,
    });
    Ok(targets)
}

fn time_clients(env: &Env, dir: &Path) -> Result<Sample> {
    let queue = Queue::open(dir, NAME)?;
    let _server = control::serve(&queue)?;
    let putters = start_putters(env, dir, false)?;
    let syncs_before = queue.stats().syncs;
    let puts = run_putters(putters)?;
    let syncs = queue.stats().syncs - syncs_before;
    queue.close()?;
    load::read_back(&Queue::open(dir, NAME)?, Check::full(SIZE, CLIENTS), puts + CLIENTS as u64)?;
    let rate = puts as f64 / putting_time(env).as_secs_f64();
    Ok(Sample { rate, puts_for_each_fsync: puts as f64 / syncs as f64 })
}

fn time_sqlite(env: &Env, dir: &Path) -> Result<Sample> {
    let database = open_sqlite(dir)?;
    let puts = run_putters(start_putters(env, dir, true)?)?;
    let mut check = Check::full(SIZE, CLIENTS);
    database.read_back(&mut check)?;
    check.finish(puts + CLIENTS as u64)?;
    let rate = puts as f64 / putting_time(env).as_secs_f64();
    Ok(Sample { rate, puts_for_each_fsync: f64::NAN })
}

fn open_sqlite(dir: &Path) -> Result<Box<dyn Handle>> {
    Contestant::Sqlite.open(&Setup { dir: dir.into(), size: SIZE, durability: Durability::Synced })
}

/// SQLite may keep one process waiting for all of this time, and gives up after five seconds. Rates
/// are taken over this time alone, so that its last sleep does not count against it.
fn putting_time(env: &Env) -> Duration {
    env.millis(50, 2000)
}

/// Returns once each process has made one put, which is not timed.
fn start_putters(env: &Env, dir: &Path, is_sqlite: bool) -> Result<Vec<Child>> {
    let start = |number: usize| {
        let mut command = child::command(dir, env.is_quick)?;
        command.args(["--putter", &number.to_string()]).args(is_sqlite.then_some("--sqlite"));
        let mut putter = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        read_number(&mut putter)?;
        Ok(putter)
    };
    (0..CLIENTS).map(start).collect()
}

/// Lets them all go, and returns how many more puts they have made.
fn run_putters(mut putters: Vec<Child>) -> Result<u64> {
    for putter in &mut putters {
        drop(putter.stdin.take());
    }
    let mut puts = 0;
    for mut putter in putters {
        puts += read_number(&mut putter)?;
        ensure!(putter.wait()?.success(), "a putting process has failed");
    }
    Ok(puts)
}

fn read_number(putter: &mut Child) -> Result<u64> {
    let mut line = String::new();
    BufReader::new(putter.stdout.as_mut().context("it has no output")?).read_line(&mut line)?;
    line.trim().parse().context("a putting process has failed")
}

/// The side of a putting process. The end of its input is the signal to start.
pub fn run_putter(env: &Env, number: usize, is_sqlite: bool) -> Result<()> {
    if is_sqlite {
        let mut database = open_sqlite(&env.dir)?;
        return put_for_a_time(env, number, |message| database.put(message));
    }
    let client = Client::connect(&env.dir, NAME)?;
    put_for_a_time(env, number, |message| Ok(client.put(message).map(drop)?))
}

fn put_for_a_time(
    env: &Env,
    number: usize,
    mut put: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut source = Source::new(number, SIZE, 1);
    put(source.next())?;
    println!("1");
    io::read_to_string(io::stdin())?;

    let (deadline, mut puts) = (Instant::now() + putting_time(env), 0_u64);
    while Instant::now() < deadline {
        put(source.next())?;
        puts += 1;
    }
    println!("{puts}");
    Ok(())
}
