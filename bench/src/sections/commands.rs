//! Each command of the tool on a large backlog, beside `cat` of the same lines.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::tool::{self, LINE_BYTES};
use super::{Case, Env, Section, load};
use crate::report::{Target, Unit};
use crate::{child, machine};

pub const SECTION: Section = Section {
    method: |env| {
        tool::build()?;
        Ok(format!(
            "The tool, with its defaults, on {} lines of {LINE_BYTES} B. Each command runs once, on \
             what the earlier ones have left. `count` is `wc -l`, and must find every line.",
            lines(env)
        ))
    },
    cases: &[Case::new("commands", run)],
};

/// Each command, and what untimed work comes before it.
const SCRIPT: &[(&str, &str)] = &[
    ("cat lines | count", ""),
    ("cat lines > copy && sync copy", ""),
    ("diskq put q a < lines", "rm copy"),
    ("diskq stat q", ""),
    ("diskq verify q a", ""),
    ("diskq dump q a | count", ""),
    ("diskq dump q a --format hex | count", ""),
    ("diskq dump q a --format json | count", ""),
    ("diskq export-go q a go", ""),
    ("diskq get q a | count", ""),
    ("diskq import-go go a q", ""),
    ("diskq redrive q a b", "rm -r go && diskq put q b < /dev/null"),
    ("diskq get q b > copy", ""),
    ("diskq pipe q c --retain-acked 1h < lines | count", "cmp copy lines && rm copy"),
    ("diskq seek q c oldest", ""),
    ("diskq remove q c --id 1000", ""),
    ("diskq retry-now q c", ""),
    ("diskq remove-consumer q c other", "diskq put q c --consumers default,other < /dev/null"),
    ("diskq clear q c", ""),
];

fn lines(env: &Env) -> u64 {
    env.pick(2000, 10_000_000)
}

fn run(env: &Env) -> Result<Vec<Target>> {
    tool::write_lines(&env.dir.join("lines"), lines(env))?;
    let shell = |command: &str| {
        let script = format!(r#"diskq() {{ "$0" "$@"; }}; count() {{ wc -l; }}; {command}"#);
        let mut bash = Command::new("bash");
        bash.current_dir(&env.dir).args(["-eo", "pipefail", "-c", &script]).arg(tool::path());
        child::output(&mut bash).with_context(|| command.to_owned())
    };
    let time = |&(command, before): &(&str, &str)| {
        shell(before)?;
        machine::settle(&env.dir)?;
        machine::warm_memory(lines(env) * LINE_BYTES as u64);
        let (time, output) = load::timed(|| shell(command))?;
        let is_whole = !command.ends_with("count") || output.trim().parse() == Ok(lines(env));
        ensure!(is_whole, "{command} has counted {output}");
        let work = format!("`{}`", command.replace('|', r"\|"));
        Ok(Target::figure(work, Unit::Time.show(time.as_secs_f64())))
    };
    SCRIPT.iter().map(time).collect()
}
