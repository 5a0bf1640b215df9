//! `diskq dump`.

use clap::ValueEnum;
use clap::builder::PossibleValue;
use indicatif::ProgressBar;

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flags::KeyFlags;
use crate::stderr::{self, Unit};
use crate::streams::Output;
use crate::target::{self, Target};
use crate::text::framing::{Encoder, Format};
use crate::text::{human, json};

const EXAMPLES: &str = "\
Examples:
  diskq dump spool events -n 5
  diskq dump spool events --format json | jq -c 'select(.attempts > 1)'
  diskq dump spool events --id 1042 --format hex > poison.hex
  diskq dump spool events --format hex | diskq put other-spool events --format hex";

/// Print the messages and leave them in the queue
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Dump {
    #[command(flatten)]
    target: Target,
    /// Stop after this many messages. Default: no limit
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// How messages are delimited. Default: lines
    #[arg(long, value_enum, default_value = "lines", hide_default_value = true)]
    format: DumpFormat,
    /// Print only what this consumer has not acked. Default: what any consumer has not acked
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// Print only the message with this id. Default: all messages
    #[arg(long, conflicts_with = "count")]
    id: Option<u64>,
    #[command(flatten)]
    keys: KeyFlags,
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
        let json_help = "One object on each line, with the id, time, retries and payload";
        match self {
            Self::Plain(format) => format.to_possible_value(),
            Self::Json => Some(PossibleValue::new("json").help(json_help)),
        }
    }
}

impl Dump {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        let options = self.keys.inspect_options(self.consumer.as_deref())?;
        let snapshot = self.target.snapshot(&options)?;
        target::warn_of_losses(&self.target.name, &snapshot);
        let mut encoder = match self.format {
            DumpFormat::Plain(format) => Some(Encoder::new(format, output.is_terminal)),
            DumpFormat::Json => None,
        };
        let limit = self.id.map(|_| 1).or(self.count).unwrap_or(u64::MAX);
        let expected = snapshot.depth.min(limit);
        let progress = match output.is_file() {
            true => stderr::progress("dumping", Unit::Messages),
            false => ProgressBar::hidden(),
        };
        progress.set_length(expected);

        let messages = snapshot.messages().skip_while(
            |message| matches!((message, self.id), (Ok(message), Some(id)) if message.id() < id),
        );
        // A read error is passed out as a value, so that the messages before it are flushed.
        let written = output.buffered(|out| {
            let mut dumped = 0;
            for (_, message) in (0..limit).zip(messages) {
                let message = match message {
                    Ok(message) if self.id.is_some_and(|id| message.id() != id) => break,
                    Ok(message) => message,
                    Err(error) => return Ok(Err(error)),
                };
                match &mut encoder {
                    Some(encoder) => encoder.encode(message.id(), &message, out)?,
                    None => json::write_message(&message, &snapshot.history(message.id()), out)?,
                }
                dumped += 1;
                progress.set_position(dumped);
            }
            Ok(Ok(dumped))
        })?;
        let Ok(dumped) = written else { return Ok(Outcome::Success) };
        let dumped = dumped?;
        if let Some(id) = self.id.filter(|_| dumped == 0) {
            return Err(Failure::new(format!("there is no unacked message with the id {id}")));
        }
        if dumped < expected {
            log::warn!(
                "{} could not be read: removed meanwhile by the queue's owner, corrupted, or on \
                 unreadable blocks; `diskq verify` tells which",
                human::count(expected - dumped, "message")
            );
        }
        Ok(Outcome::Success)
    }
}
