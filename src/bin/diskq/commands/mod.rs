//! The commands. Each file has the arguments, the help and the code of one command.

mod clear;
mod dump;
mod export_go;
mod get;
mod import_go;
mod pipe;
mod put;
mod redrive;
mod remove;
mod remove_consumer;
mod retry_now;
mod seek;
mod stat;
mod verify;

use crate::failure::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    Put(put::Put),
    Get(get::Get),
    Pipe(pipe::Pipe),
    Stat(stat::Stat),
    Dump(dump::Dump),
    Verify(verify::Verify),
    Redrive(redrive::Redrive),
    RetryNow(retry_now::RetryNow),
    Seek(seek::Seek),
    Remove(remove::Remove),
    RemoveConsumer(remove_consumer::RemoveConsumer),
    Clear(clear::Clear),
    ImportGo(import_go::ImportGo),
    ExportGo(export_go::ExportGo),
}

/// The exit status.
#[derive(Clone, Copy)]
pub enum Outcome {
    Success = 0,
    /// The queue is damaged, or a copy of it is not faithful.
    Damage = 1,
    /// The cause has been reported.
    Failed = 2,
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Put(command) => command.run(),
            Self::Get(command) => command.run(),
            Self::Pipe(command) => command.run(),
            Self::Stat(command) => command.run(),
            Self::Dump(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::Redrive(command) => command.run(),
            Self::RetryNow(command) => command.run(),
            Self::Seek(command) => command.run(),
            Self::Remove(command) => command.run(),
            Self::RemoveConsumer(command) => command.run(),
            Self::Clear(command) => command.run(),
            Self::ImportGo(command) => command.run(),
            Self::ExportGo(command) => command.run(),
        }
    }
}
