//! The `diskq` tool. It uses only the library's public API. `docs/tool.md` is its manual.

// The print macros panic on a closed stream.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

// Imports point down this list.

mod commands;

mod flow;

mod opener;

mod flags;
mod target;

mod stderr;
mod streams;
mod usage;

mod failure;
mod text;

use std::process::ExitCode;

use clap::Parser;

use crate::commands::{Command, Outcome};

const AFTER_HELP: &str = "\
Examples:
  diskq stat spool                       Show each queue's depth, size and lag
  diskq dump spool events -n 5           Print the five oldest messages and leave them
  diskq verify spool events              Check for corruption
  diskq put spool events < lines.txt     Queue each line of a file as a message
  diskq get spool events > lines.txt     Move the backlog to a file
  diskq seek spool events '10m ago'      Replay the last ten minutes
  producer | diskq pipe spool events | consumer

stat, dump and verify take no lock and write nothing, so they are safe while a service is running.
Only put, pipe and import-go create a queue. They also store the key of --key-file, so that the
queue needs it from then on. Each command keeps to the limits that the queue records, unless a
flag changes them.
`diskq COMMAND --help` has more examples.

Exit status: 0 for success, 1 if verify found damage or if the output of dump or export-go is not
a faithful copy, 2 for an error.";

/// Fills, drains and inspects persistent queues on disk
#[derive(Parser)]
#[command(name = "diskq", bin_name = "diskq", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| usage::escape_quotes(error).exit());
    stderr::show_log();
    let outcome = cli.command.run().unwrap_or_else(|failure| {
        stderr::report(&failure);
        Outcome::Failed
    });
    if let Some(relay) = stderr::Relay::get() {
        relay.finish();
    }
    ExitCode::from(outcome as u8)
}
