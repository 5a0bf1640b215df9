//! `diskq stat`.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use diskq::WhenFull;
use diskq::inspect::{self, ConsumerState, Limits, Position, Snapshot};
use indicatif::HumanCount;
use serde_json::{Map, Value, json};

use super::Outcome;
use crate::failure::Result;
use crate::opener::DEFAULT_CONSUMER;
use crate::stderr;
use crate::streams::Output;
use crate::target::{self, Target};
use crate::text::table::Align::{Left, Right};
use crate::text::{escape, human, json, table};

const HEADINGS: [&str; 9] =
    ["NAME", "DEPTH", "PENDING", "SIZE", "LAG", "READ", "WRITE", "STATE", "NOTES"];

type Row = [String; HEADINGS.len()];

const EXAMPLES: &str = "\
DEPTH counts the messages that are not acked, and PENDING those of them that have been handed out.
LAG is the age of the oldest. READ and WRITE are positions, as segment:offset. Named consumers are
listed below their queue. A running service's acks show after its next checkpoint, which is every
second by default. No key is needed.

Examples:
  diskq stat spool
  diskq stat spool events
  diskq stat spool --json | jq '.[] | select(.lag_seconds > 60) | .name'";

/// Show the depth, size, lag and limits of queues and their consumers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Stat {
    /// The directory that holds the queues' files
    dir: PathBuf,
    /// The queue to show in detail. Default: a table of all queues
    name: Option<String>,
    /// Print a JSON object for NAME, or an array for all queues. Default: text
    #[arg(long)]
    json: bool,
}

impl Stat {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        let Some(name) = &self.name else { return self.run_on_all(&mut output) };
        let snapshot =
            Target { dir: self.dir, name: name.clone() }.snapshot(&inspect::Options::new())?;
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
        let snapshots = inspect::snapshots(&self.dir)
            .map_err(|error| target::explain_directory(error, &self.dir))?;
        for (name, snapshot) in snapshots {
            // Names are escaped before the table is laid out, because that changes their width.
            let shown = escape::text(&name);
            match snapshot {
                Ok(snapshot) => {
                    target::warn_of_losses(&name, &snapshot);
                    rows.push(row(shown, &snapshot));
                    let consumers = named_consumers(&snapshot).iter();
                    rows.extend(consumers.map(|it| consumer_row(&escape::text(&it.name), it)));
                    objects.push(object(&name, &snapshot));
                }
                Err(error) => {
                    let unreadable = [&shown, "?", "?", "?", "?", "?", "?", "unreadable", ""];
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
                if rows[1..].iter().all(|[.., notes]| notes.is_empty()) {
                    rows[0][HEADINGS.len() - 1].clear();
                }
                table::render([Left, Right, Right, Right, Right, Right, Right, Left, Left], &rows)
            }
        };
        lines.iter().try_for_each(|line| output.line(line))?;
        Ok(outcome)
    }
}

fn row(name: String, snapshot: &Snapshot) -> Row {
    let notes = [
        snapshot.encrypted.then(|| "encrypted".to_owned()),
        compression_ratio(snapshot).map(|ratio| format!("compressed {ratio:.1} times")),
        count_note(snapshot.scheduled, "scheduled"),
        count_note(dead(snapshot), "dead"),
        snapshot.limits.and_then(limits_note),
    ];
    let position = |Position { segment, offset, .. }| format!("{segment}:{offset}");
    [
        name,
        HumanCount(snapshot.depth).to_string(),
        HumanCount(snapshot.pending).to_string(),
        human::size(snapshot.disk_bytes),
        lag_text(snapshot.oldest),
        position(snapshot.read),
        position(snapshot.write),
        state(snapshot).into(),
        joined(notes),
    ]
}

/// The consumers that need rows of their own. A lone `default` would only repeat its queue's row.
fn named_consumers(snapshot: &Snapshot) -> &[ConsumerState] {
    match &snapshot.consumers[..] {
        [only] if only.name == DEFAULT_CONSUMER => &[],
        all => all,
    }
}

fn consumer_row(name: &str, consumer: &ConsumerState) -> Row {
    [
        format!("  {name}"),
        HumanCount(consumer.depth).to_string(),
        HumanCount(consumer.pending).to_string(),
        String::new(),
        lag_text(consumer.oldest),
        String::new(),
        String::new(),
        "consumer".into(),
        joined([count_note(consumer.scheduled, "scheduled"), count_note(consumer.dead, "dead")]),
    ]
}

fn count_note(count: u64, what: &str) -> Option<String> {
    (count > 0).then(|| format!("{} {what}", HumanCount(count)))
}

fn limits_note(limits: Limits) -> Option<String> {
    let sizes = joined([
        limits.max_disk_bytes.map(|cap| format!("cap {}", human::size(cap))),
        floor(limits).map(|floor| format!("floor {}", human::size(floor))),
    ]);
    (!sizes.is_empty()).then(|| format!("{sizes}, when full {}", policy(limits.when_full)))
}

fn joined(notes: impl IntoIterator<Item = Option<String>>) -> String {
    notes.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn details(name: &str, snapshot: &Snapshot) -> Vec<String> {
    let position = |Position { segment, offset, .. }| format!("segment {segment}, offset {offset}");
    let (size, segments) = (snapshot.disk_bytes, human::count(snapshot.segments, "segment"));
    let compression = compression_ratio(snapshot).map_or("no".into(), |ratio| {
        let [from, to] = [snapshot.uncompressed_bytes, snapshot.compressed_bytes].map(human::size);
        format!("{ratio:.1} times, from {from} to {to}")
    });
    let fields = [
        ("name", name.into()),
        ("state", state(snapshot).into()),
        ("depth", human::count(snapshot.depth, "message")),
        ("pending", format!("{} handed out and not acked", HumanCount(snapshot.pending))),
        ("size", format!("{} in {segments}", human::size(size))),
        ("lag", lag_text(snapshot.oldest)),
        ("oldest", snapshot.oldest.map_or("-".into(), human::time)),
        ("read", position(snapshot.read)),
        ("write", position(snapshot.write)),
        ("uid", uid(snapshot).unwrap_or("-".into())),
        ("scheduled", human::count(snapshot.scheduled, "message")),
        ("next due", next_due(snapshot).map_or("-".into(), human::time)),
        ("dead", format!("{} not moved yet", human::count(dead(snapshot), "dead letter"))),
        ("format", snapshot.format.to_string()),
        ("encrypted", if snapshot.encrypted { "yes" } else { "no" }.into()),
        ("compressed", compression),
        ("retain acked", humantime::format_duration(snapshot.retain_acked).to_string()),
    ];
    let consumers = snapshot.consumers.iter().map(|it| ("consumer", consumer_details(it)));
    let marks = snapshot.source_marks.iter();
    let marks = marks.map(|(source, mark)| ("source", format!("{source} at mark {mark}")));
    let rows =
        fields.into_iter().chain(limit_details(snapshot.limits)).chain(consumers).chain(marks);
    let rows = rows.map(|(label, value)| [label.into(), value]);
    table::render([Left, Left], &rows.collect::<Vec<_>>())
}

fn limit_details(limits: Option<Limits>) -> Vec<(&'static str, String)> {
    let Some(limits) = limits else { return vec![("limits", "not recorded".into())] };
    let size_or_none = |bytes: Option<u64>| bytes.map_or("none".into(), human::size);
    vec![
        ("cap", size_or_none(limits.max_disk_bytes)),
        ("floor", size_or_none(floor(limits))),
        ("when full", policy(limits.when_full)),
        ("segment size", human::size(limits.segment_bytes)),
        ("max message", human::size(limits.max_message_bytes)),
    ]
}

fn floor(limits: Limits) -> Option<u64> {
    (limits.min_free_bytes > 0).then_some(limits.min_free_bytes)
}

fn consumer_details(consumer: &ConsumerState) -> String {
    let ConsumerState { name, depth, pending, scheduled, failing, .. } = consumer;
    let [depth, pending, scheduled, failing] =
        [depth, pending, scheduled, failing].map(|&number| HumanCount(number));
    let lag = lag_text(consumer.oldest);
    let due = consumer.next_due.map(|time| format!(", next due {}", human::time(time)));
    let dead = count_note(consumer.dead, "dead").map(|note| format!(", {note}"));
    format!(
        "{name}: depth {depth}, lag {lag}, {pending} pending, {failing} with failures, \
         {scheduled} scheduled{}{}",
        due.unwrap_or_default(),
        dead.unwrap_or_default()
    )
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
        "lag_seconds": lag(snapshot.oldest).map(seconds),
        "read": position(snapshot.read),
        "write": position(snapshot.write),
        "source_marks": marks.collect::<Map<_, _>>(),
        "scheduled": snapshot.scheduled,
        "next_due": next_due(snapshot).map(human::time),
        "dead": dead(snapshot),
        "limits": snapshot.limits.map(limits_object),
        "format": snapshot.format,
        "encrypted": snapshot.encrypted,
        "compressed_bytes": snapshot.compressed_bytes,
        "uncompressed_bytes": snapshot.uncompressed_bytes,
        "compression_ratio": compression_ratio(snapshot),
        "retain_acked_seconds": seconds(snapshot.retain_acked),
        "consumers": snapshot.consumers.iter().map(consumer_object).collect::<Value>(),
    })
}

fn limits_object(limits: Limits) -> Value {
    json!({
        "max_disk_bytes": limits.max_disk_bytes,
        "min_free_bytes": limits.min_free_bytes,
        "when_full": policy(limits.when_full),
        "segment_bytes": limits.segment_bytes,
        "max_message_bytes": limits.max_message_bytes,
    })
}

fn consumer_object(consumer: &ConsumerState) -> Value {
    json!({
        "name": consumer.name,
        "depth": consumer.depth,
        "pending": consumer.pending,
        "oldest": consumer.oldest.map(human::time),
        "lag_seconds": lag(consumer.oldest).map(seconds),
        "scheduled": consumer.scheduled,
        "next_due": consumer.next_due.map(human::time),
        "dead": consumer.dead,
        "failing": consumer.failing,
    })
}

fn lag(oldest: Option<SystemTime>) -> Option<Duration> {
    oldest.map(|oldest| oldest.elapsed().unwrap_or_default())
}

fn lag_text(oldest: Option<SystemTime>) -> String {
    lag(oldest).map_or("-".into(), human::age)
}

fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}

/// The most that any consumer has.
fn dead(snapshot: &Snapshot) -> u64 {
    snapshot.consumers.iter().map(|consumer| consumer.dead).max().unwrap_or(0)
}

/// As `--when-full` spells it.
fn policy(when_full: WhenFull) -> String {
    match when_full {
        WhenFull::Block => "block".into(),
        WhenFull::BlockFor(time) => humantime::format_duration(time).to_string(),
        WhenFull::Reject => "reject".into(),
        WhenFull::DropOldest => "drop-oldest".into(),
        _ => "unknown".into(),
    }
}

fn next_due(snapshot: &Snapshot) -> Option<SystemTime> {
    snapshot.consumers.iter().filter_map(|consumer| consumer.next_due).min()
}

/// How many times smaller the compressed segments are than their payloads, if there are any.
fn compression_ratio(snapshot: &Snapshot) -> Option<f64> {
    let (before, after) = (snapshot.uncompressed_bytes, snapshot.compressed_bytes);
    (after > 0).then(|| before as f64 / after as f64)
}

/// Only the lock could tell a running owner from a crashed one. But taking it, even for a moment,
/// could make a service's open fail.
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
