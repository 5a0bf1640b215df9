//! `diskq dump`.

use clap::ValueEnum;
use clap::builder::PossibleValue;
use indicatif::ProgressBar;

use super::Outcome;
use crate::failure::Result;
use crate::stderr::{self, Unit};
use crate::streams::Output;
use crate::target::{self, Target};
use crate::text::framing::{Encoder, Format};
use crate::text::{human, json};

const EXAMPLES: &str = "\
Examples:
  diskq dump spool events -n 5
  diskq dump spool events --format json | jq -r .time
  diskq dump spool events --format hex | diskq put other-spool events --format hex";

/// Print the messages and leave them in the queue
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Dump {
    #[command(flatten)]
    target: Target,
    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// How messages are told apart
    #[arg(long, value_enum, default_value = "lines")]
    format: DumpFormat,
}

#[derive(Clone, Copy)]
enum DumpFormat {
    Plain(Format),
    Json,
}

impl ValueEnum for DumpFormat {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::Plain(Format::Lines),
            Self::Plain(Format::Nul),
            Self::Plain(Format::Hex),
            Self::Json,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let json_help = "An object a line: id, time, and text or, if it is not UTF-8, hex";
        match self {
            Self::Plain(format) => format.to_possible_value(),
            Self::Json => Some(PossibleValue::new("json").help(json_help)),
        }
    }
}

impl Dump {
    pub fn run(self) -> Result<Outcome> {
        let (mut output, snapshot) = (Output::new()?, self.target.snapshot()?);
        target::warn_of_losses(&self.target.name, &snapshot);
        let mut encoder = match self.format {
            DumpFormat::Plain(format) => Some(Encoder::new(format, output.is_terminal)),
            DumpFormat::Json => None,
        };
        let limit = self.count.unwrap_or(u64::MAX);
        let expected = snapshot.depth.min(limit);
        let progress = match output.is_file() {
            true => stderr::progress("dumping", Unit::Messages),
            false => ProgressBar::hidden(),
        };
        progress.set_length(expected);

        // A read error is passed out as a value, so that the messages before it are flushed.
        let written = output.buffered(|out| {
            let mut dumped = 0;
            for (_, message) in (0..limit).zip(snapshot.messages()) {
                let message = match message {
                    Ok(message) => message,
                    Err(error) => return Ok(Err(error)),
                };
                match &mut encoder {
                    Some(encoder) => encoder.encode(message.id(), &message, out)?,
                    None => json::write_message(&message, out)?,
                }
                dumped += 1;
                progress.set_position(dumped);
            }
            Ok(Ok(dumped))
        })?;
        let Ok(dumped) = written else { return Ok(Outcome::Success) };
        let dumped = dumped?;
        if dumped < expected {
            log::warn!(
                "{} could not be read: removed meanwhile by the queue's owner, or damaged; \
                 `diskq verify` tells which",
                human::count(expected - dumped, "message")
            );
        }
        Ok(Outcome::Success)
    }
}
