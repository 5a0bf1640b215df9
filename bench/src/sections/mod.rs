//! The measurements of diskq alone. A section is one table, and a case gives some of its rows.
//!
//! Each case runs in a child process, so that the process's counters show that case alone. The
//! child prints one target on each line.

mod commands;
mod compaction;
mod consumers;
mod control;
mod costs;
mod dead_letters;
mod encryption;
mod interfaces;
mod load;
mod log_text;
mod paired;
mod scheduled;
mod space;
mod stalls;
mod tool;
mod trickle;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

pub use self::control::run_putter;
use crate::report::{self, Target};
use crate::{child, machine};

pub const SECTIONS: &[Section] = &[
    costs::SECTION,
    trickle::SECTION,
    stalls::SECTION,
    consumers::SECTION,
    scheduled::SECTION,
    dead_letters::SECTION,
    compaction::SECTION,
    space::SECTION,
    encryption::SECTION,
    control::SECTION,
    interfaces::SECTION,
    commands::SECTION,
];

const TMPFS: &str = "/dev/shm";
const CASE_TIMEOUT: Duration = Duration::from_secs(600);

/// What a case is given.
pub struct Env {
    /// In the child, this is an empty directory.
    pub dir: PathBuf,
    pub is_quick: bool,
    pub log_text: Option<PathBuf>,
}

impl Env {
    fn pick<T>(&self, quick: T, full: T) -> T {
        if self.is_quick { quick } else { full }
    }

    fn millis(&self, quick: u64, full: u64) -> Duration {
        Duration::from_millis(self.pick(quick, full))
    }
}

pub struct Section {
    /// The paragraph above the table, which says how it is measured.
    method: fn(&Env) -> Result<String>,
    cases: &'static [Case],
}

pub struct Case {
    /// What the command line calls it.
    pub name: &'static str,
    run: fn(&Env) -> Result<Vec<Target>>,
    is_on_tmpfs: bool,
}

impl Case {
    const fn new(name: &'static str, run: fn(&Env) -> Result<Vec<Target>>) -> Self {
        Self { name, run, is_on_tmpfs: false }
    }

    /// For a case in which the time of an fsync would hide what is measured.
    const fn on_tmpfs(self) -> Self {
        Self { is_on_tmpfs: true, ..self }
    }

    fn run_in_child(&self, env: &Env) -> Result<Vec<Target>> {
        let parent = if self.is_on_tmpfs && !env.is_quick { Path::new(TMPFS) } else { &env.dir };
        let output = machine::with_scratch(parent, |dir| {
            let mut command = child::command(dir, env.is_quick)?;
            if let Some(path) = &env.log_text {
                command.arg("--log-text").arg(path);
            }
            child::output(command.args(["--case", self.name]))
        })?;
        output.lines().map(parse_target).collect()
    }
}

/// The cases that were chosen from one section.
pub struct Plan {
    method: String,
    cases: Vec<&'static Case>,
}

impl Section {
    pub fn plan(&self, env: &Env, wants: impl Fn(&str) -> bool) -> Result<Option<Plan>> {
        let cases: Vec<_> = self.cases.iter().filter(|case| wants(case.name)).collect();
        if cases.is_empty() {
            return Ok(None);
        }
        Ok(Some(Plan { method: (self.method)(env)?, cases }))
    }
}

impl Plan {
    pub fn run(&self, env: &Env) -> Result<()> {
        let mut targets = Vec::new();
        for case in &self.cases {
            let start = Instant::now();
            targets.extend(case.run_in_child(env).context(case.name)?);
            eprintln!("{} took {:.1?}", case.name, start.elapsed());
        }
        println!("\n{}", self.method);
        report::targets(&targets);
        Ok(())
    }
}

pub fn cases() -> impl Iterator<Item = &'static Case> {
    SECTIONS.iter().flat_map(|section| section.cases)
}

/// The child's side.
pub fn run_case(name: &str, env: &Env) -> Result<()> {
    let case = cases().find(|case| case.name == name).context("there is no such case")?;
    child::exit_after(env.pick(Duration::from_secs(60), CASE_TIMEOUT));
    for Target { work, goal, measured, is_met } in (case.run)(env)? {
        println!("{work}\t{goal}\t{measured}\t{is_met}");
    }
    Ok(())
}

fn parse_target(line: &str) -> Result<Target> {
    let [work, goal, measured, is_met] = line.split('\t').collect::<Vec<_>>()[..] else {
        bail!("the child printed {line:?}, which is not a target");
    };
    let [work, goal, measured] = [work, goal, measured].map(str::to_owned);
    Ok(Target { work, goal, measured, is_met: is_met.parse()? })
}
