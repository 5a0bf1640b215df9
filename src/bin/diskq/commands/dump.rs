//! `diskq dump`.

use clap::ValueEnum;
use clap::builder::PossibleValue;
use diskq::DeadLetter;
use diskq::inspect::{Messages, Snapshot};
use indicatif::ProgressBar;

use super::Outcome;
use crate::failure::{Failure, Result};
use crate::flags::KeyFlags;
use crate::stderr::{self, Unit};
use crate::streams::{Destination, Hangup, Output};
use crate::target::{self, Target};
use crate::text::framing::{Encoder, Format};
use crate::text::{human, json};

const EXAMPLES: &str = "\
Exit status: 0 for a faithful copy, 1 if a message could not be read or holds the delimiter, 2 for
an error. A message that the queue's owner acks meanwhile may be left out, and does not count.

Examples:
  diskq dump spool events -n 5
  diskq dump spool events --format json | jq -c 'select(.attempts > 1)'
  diskq dump spool jobs.dead --payloads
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
    /// Of a dead-letter record, print only the payload. Default: the whole record, except in JSON
    #[arg(long)]
    payloads: bool,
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
        let has_unreadable_blocks = snapshot.has_unreadable_blocks()?;
        let mut messages = snapshot.messages();
        let Ok(printed) = self.print(&snapshot, &mut messages, &mut output)? else {
            return Ok(Outcome::Success);
        };
        // The next command may remove the original.
        output.sync()?;

        let is_complete = match self.id {
            Some(id) if printed.messages == 0 => {
                return Err(Failure::new(format!("there is no unacked message with the id {id}")));
            }
            Some(_) => true,
            None => {
                let unreadable = messages.unreadable()?;
                if unreadable > 0 || has_unreadable_blocks {
                    warn_of_unreadable(unreadable);
                }
                unreadable == 0 && !has_unreadable_blocks && snapshot.missing() == 0
            }
        };
        Ok(if is_complete && !printed.has_split { Outcome::Success } else { Outcome::Damage })
    }

    fn print(
        &self,
        snapshot: &Snapshot,
        messages: &mut Messages,
        output: &mut Output,
    ) -> Result<Result<Printed, Hangup>> {
        let encoder = match self.format {
            DumpFormat::Plain(format) => Some(Encoder::new(format, output.is_terminal)),
            DumpFormat::Json => None,
        };
        let limit = self.id.map(|_| 1).or(self.count).unwrap_or(u64::MAX);
        // With a file, no pager shares the terminal with the bar.
        let progress = match output.destination {
            Destination::File => stderr::progress("dumping", Unit::Messages),
            _ => ProgressBar::hidden(),
        };
        progress.set_length(snapshot.depth.min(limit));

        let messages = messages.skip_while(
            |message| matches!((message, self.id), (Ok(message), Some(id)) if message.id() < id),
        );
        let mut printed = Printed::default();
        // A read error is passed out as a value, so that the messages before it are flushed.
        let written = output.buffered(|out| {
            for (_, message) in (0..limit).zip(messages) {
                let message = match message {
                    Ok(message) if self.id.is_some_and(|id| message.id() != id) => break,
                    Ok(message) => message,
                    Err(error) => return Ok(Err(error)),
                };
                if let Some(encoder) = &encoder {
                    let letter = self.payloads.then(|| DeadLetter::parse(&message)).flatten();
                    let bytes = letter.map_or(&message[..], |letter| letter.payload);
                    if !printed.has_split && encoder.would_split(bytes) {
                        let split = encoder.describe_split(message.id());
                        log::warn!("{split}; --format hex makes a faithful copy");
                        printed.has_split = true;
                    }
                    encoder.encode(bytes, out)?;
                } else {
                    json::write_message(&message, &snapshot.history(message.id()), out)?;
                }
                printed.messages += 1;
                // The bar reads the clock at each call.
                if printed.messages.is_multiple_of(64) {
                    progress.set_position(printed.messages);
                }
            }
            Ok(Ok(()))
        })?;
        match written {
            Ok(Ok(())) => Ok(Ok(printed)),
            Ok(Err(error)) => Err(error.into()),
            Err(Hangup) => Ok(Err(Hangup)),
        }
    }
}

#[derive(Default)]
struct Printed {
    messages: u64,
    /// Whether one of them holds the delimiter.
    has_split: bool,
}

/// The count is zero if the messages lie where no checkpoint has counted them.
fn warn_of_unreadable(count: u64) {
    let messages =
        if count > 0 { human::count(count, "message") } else { "part of the queue".into() };
    log::warn!("{messages} could not be read, so the copy is partial; `diskq verify` tells why");
}
