//! `diskq dump`.

use diskq::Message;
use indicatif::ProgressBar;
use serde_json::json;

use super::Outcome;
use crate::failure::Result;
use crate::stderr::{self, Unit};
use crate::streams::Output;
use crate::target::Target;
use crate::text::framing::{Encoder, Format};
use crate::text::{human, json};

const WRITE_BYTES: usize = 64 << 10;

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

#[derive(Clone, Copy, clap::ValueEnum)]
enum DumpFormat {
    /// A newline after each message
    Lines,
    /// A NUL after each message
    Nul,
    /// A line of hex digits for each message: right for any bytes
    Hex,
    /// An object a line: id, time, and text or, if it is not UTF-8, hex
    Json,
}

impl Dump {
    pub fn run(self) -> Result<Outcome> {
        let (mut output, snapshot) = (Output::new()?, self.target.snapshot()?);
        let format = match self.format {
            DumpFormat::Lines => Some(Format::Lines),
            DumpFormat::Nul => Some(Format::Nul),
            DumpFormat::Hex => Some(Format::Hex),
            DumpFormat::Json => None,
        };
        let mut encoder = format.map(|format| Encoder::new(format, output.is_terminal));
        let limit = self.count.unwrap_or(u64::MAX);
        let expected = snapshot.depth.min(limit);
        let progress = match output.is_file() {
            true => stderr::progress("dumping", Unit::Messages),
            false => ProgressBar::hidden(),
        };
        progress.set_length(expected);

        let (mut bytes, mut dumped) = (Vec::new(), 0);
        for (_, message) in (0..limit).zip(snapshot.messages()) {
            let message = match message {
                Ok(message) => message,
                Err(error) => return output.write_all(&bytes).and(Err(error.into())),
            };
            match &mut encoder {
                Some(encoder) => encoder.encode(message.id(), &message, &mut bytes),
                None => bytes.extend(json_line(&message).as_bytes()),
            }
            dumped += 1;
            if bytes.len() >= WRITE_BYTES {
                if output.write_all(&bytes)?.is_err() {
                    return Ok(Outcome::Success);
                }
                bytes.clear();
                progress.set_position(dumped);
            }
        }
        if output.write_all(&bytes)?.is_ok() && dumped < expected {
            log::warn!(
                "{} could not be read: removed meanwhile by the queue's owner, or damaged; \
                 `diskq verify` tells which",
                human::count(expected - dumped, "message")
            );
        }
        Ok(Outcome::Success)
    }
}

fn json_line(message: &Message) -> String {
    let (id, time) = (message.id(), human::time(message.enqueued_at()));
    let object = match str::from_utf8(message) {
        Ok(text) => json!({ "id": id, "time": time, "text": text }),
        Err(_) => json!({ "id": id, "time": time, "hex": hex::encode(message) }),
    };
    json::render(&object) + "\n"
}
