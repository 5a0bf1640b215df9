//! `diskq stat`.

use std::path::PathBuf;
use std::time::Duration;

use diskq::inspect::{self, Position, Snapshot};
use indicatif::HumanCount;
use serde_json::{Map, Value, json};

use super::Outcome;
use crate::failure::Result;
use crate::stderr;
use crate::streams::Output;
use crate::target::{self, Target};
use crate::text::table::Align::{Left, Right};
use crate::text::{escape, human, json, table};

const HEADINGS: [&str; 8] = ["NAME", "DEPTH", "PENDING", "SIZE", "LAG", "READ", "WRITE", "STATE"];

const EXAMPLES: &str = "\
DEPTH counts the messages that are not acked, and PENDING those of them that have been handed out.
LAG is the age of the oldest. READ and WRITE are segment:offset. A running owner's acks show after
its next checkpoint, which is every second by default.

Examples:
  diskq stat spool
  diskq stat spool events
  diskq stat spool --json | jq '.[] | select(.lag_seconds > 60) | .name'";

/// Show depth, size, lag and positions
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Stat {
    /// The directory that holds the queues' files
    dir: PathBuf,
    /// One queue, in detail; without it, a table of all
    name: Option<String>,
    /// Print an object for NAME, or an array of them
    #[arg(long)]
    json: bool,
}

impl Stat {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        let Some(name) = &self.name else { return self.run_on_all(&mut output) };
        let snapshot = Target { dir: self.dir, name: name.clone() }.snapshot()?;
        target::warn_of_losses(name, &snapshot);
        let lines = match self.json {
            true => vec![json::render(&object(name, &snapshot))],
            false => details(name, &snapshot),
        };
        lines.iter().try_for_each(|line| output.line(line))?;
        Ok(Outcome::Success)
    }

    fn run_on_all(&self, output: &mut Output) -> Result<Outcome> {
        let (mut rows, mut objects) = (vec![HEADINGS.map(String::from)], Vec::new());
        let mut outcome = Outcome::Success;
        for name in target::queues_in(&self.dir)? {
            // Here rather than on the way out, since it changes the column's width.
            let shown = escape::for_stream(&name, output.is_terminal);
            match inspect::snapshot(&self.dir, &name) {
                Ok(snapshot) => {
                    target::warn_of_losses(&name, &snapshot);
                    rows.push(row(shown, &snapshot));
                    objects.push(object(&name, &snapshot));
                }
                Err(error) => {
                    let unreadable = [&shown, "?", "?", "?", "?", "?", "?", "unreadable"];
                    rows.push(unreadable.map(String::from));
                    objects.push(json!({ "name": name, "error": error.to_string() }));
                    stderr::report(&error.into());
                    outcome = Outcome::Failed;
                }
            }
        }
        let lines = match (self.json, objects.is_empty()) {
            (true, _) => vec![json::render(&objects.into())],
            (false, true) => {
                let none = format!("there are no queues in {}", self.dir.display());
                [none].into_iter().chain(target::go_hint(&self.dir)).collect()
            }
            (false, false) => {
                table::render([Left, Right, Right, Right, Right, Right, Right, Left], &rows)
            }
        };
        lines.iter().try_for_each(|line| output.line(line))?;
        Ok(outcome)
    }
}

fn row(name: String, snapshot: &Snapshot) -> [String; 8] {
    let position = |Position { segment, offset, .. }| format!("{segment}:{offset}");
    [
        name,
        HumanCount(snapshot.depth).to_string(),
        HumanCount(snapshot.pending).to_string(),
        human::size(snapshot.disk_bytes),
        lag(snapshot).map_or("-".into(), human::age),
        position(snapshot.read),
        position(snapshot.write),
        state(snapshot).into(),
    ]
}

fn details(name: &str, snapshot: &Snapshot) -> Vec<String> {
    let position = |Position { segment, offset, .. }| format!("segment {segment}, offset {offset}");
    let (size, segments) = (snapshot.disk_bytes, human::count(snapshot.segments, "segment"));
    let fields = [
        ("name", name.into()),
        ("state", state(snapshot).into()),
        ("depth", human::count(snapshot.depth, "message")),
        ("pending", format!("{} handed out and not acked", HumanCount(snapshot.pending))),
        ("size", format!("{} in {segments}", human::size(size))),
        ("lag", lag(snapshot).map_or("-".into(), human::age)),
        ("oldest", snapshot.oldest.map_or("-".into(), human::time)),
        ("read", position(snapshot.read)),
        ("write", position(snapshot.write)),
        ("uid", uid(snapshot).unwrap_or("-".into())),
    ];
    let marks = snapshot.source_marks.iter();
    let marks = marks.map(|(source, mark)| ("source", format!("{source} at mark {mark}")));
    let rows = fields.into_iter().chain(marks).map(|(label, value)| [label.into(), value]);
    table::render([Left, Left], &rows.collect::<Vec<_>>())
}

/// The uid and the marks are strings, because many parsers round a number above 2^53.
fn object(name: &str, snapshot: &Snapshot) -> Value {
    let position =
        |Position { segment, offset, .. }| json!({ "segment": segment, "offset": offset });
    let marks = snapshot.source_marks.iter();
    let marks = marks.map(|(source, mark)| (source.clone(), mark.to_string().into()));
    json!({
        "name": name,
        "uid": uid(snapshot),
        "clean": snapshot.clean,
        "metadata_lost": snapshot.is_metadata_lost(),
        "missing": snapshot.missing(),
        "depth": snapshot.depth,
        "pending": snapshot.pending,
        "disk_bytes": snapshot.disk_bytes,
        "segments": snapshot.segments,
        "oldest": snapshot.oldest.map(human::time),
        "lag_seconds": lag(snapshot).map(|lag| lag.as_millis() as f64 / 1000.0),
        "read": position(snapshot.read),
        "write": position(snapshot.write),
        "source_marks": marks.collect::<Map<_, _>>(),
    })
}

fn lag(snapshot: &Snapshot) -> Option<Duration> {
    snapshot.oldest.map(|oldest| oldest.elapsed().unwrap_or_default())
}

/// Only the lock could tell a running owner from a dead one, and to try it could turn one away.
fn state(snapshot: &Snapshot) -> &'static str {
    match snapshot.clean {
        _ if snapshot.is_metadata_lost() || snapshot.missing() > 0 => "damaged",
        true => "clean",
        false => "in use or crashed",
    }
}

fn uid(snapshot: &Snapshot) -> Option<String> {
    snapshot.uid.map(|uid| format!("{uid:032x}"))
}
