//! The `diskq` tool, and the lines that it is given.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::child;

const CRATE_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
pub const LINE_BYTES: usize = 100;

/// Builds the tool with the benchmark's own profile.
pub fn build() -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(CRATE_DIR).args(["build", "--features", "cli", "--target-dir", "target"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release")).stderr(Stdio::inherit());
    child::output(&mut cargo).context("cannot build the tool")?;
    Ok(())
}

pub fn path() -> PathBuf {
    let profile = if cfg!(debug_assertions) { "debug" } else { "release" };
    [CRATE_DIR, "target", profile, "diskq"].iter().collect()
}

pub fn line(number: u64) -> String {
    format!("{number:0LINE_BYTES$}")
}

pub fn write_lines(path: &Path, lines: u64) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for number in 0..lines {
        writeln!(file, "{}", line(number))?;
    }
    Ok(file.into_inner()?.sync_all()?)
}
