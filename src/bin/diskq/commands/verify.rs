//! `diskq verify`.

use diskq::Error;
use diskq::inspect::{Finding, FindingKind};

use super::Outcome;
use crate::failure::Result;
use crate::flags::KeyFlags;
use crate::stderr::{self, Unit};
use crate::streams::Output;
use crate::target::Target;
use crate::text::human;

const EXAMPLES: &str = "\
It changes nothing. No finding needs a repair, because the queue skips whatever is lost.
It needs no key. If it is given the keys, it also authenticates encrypted frames.

Exit status: 0 if the queue is intact or has only torn writes, 1 for damage, 2 for an error.

Examples:
  diskq verify spool events
  diskq verify /mnt/backup/spool events || echo 'this copy is damaged'";

/// Check every frame, and name the file, offset and ids of any damage
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Verify {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    keys: KeyFlags,
}

impl Verify {
    pub fn run(self) -> Result<Outcome> {
        let mut output = Output::new()?;
        let snapshot = self.target.snapshot(&self.keys.inspect_options(None)?)?;
        // With a wrong key, nothing would be authenticated and the queue would seem to pass.
        if self.keys.are_given()
            && let Some(Err(error @ Error::Key { .. })) = snapshot.messages().next()
        {
            return Err(error.into());
        }
        let progress = stderr::progress("verifying", Unit::Bytes);
        let findings = snapshot.verify(stderr::updater(&progress))?;
        drop(progress);

        for line in findings.iter().flat_map(describe) {
            output.line(&line)?;
        }
        let (name, size) = (&self.target.name, human::size(snapshot.disk_bytes));
        let checked = format!("checked {size} in {}", human::count(snapshot.segments, "segment"));
        let damaged = findings.iter().filter(|finding| finding.kind.is_damage()).count();
        if damaged == 0 {
            let depth = human::count(snapshot.depth, "message");
            output.line(&format!("{name}: no damage, {depth} queued; {checked}"))?;
            return Ok(Outcome::Success);
        }
        let lost = findings.iter().map(|finding| finding.lost).fold(0, u64::saturating_add);
        let (places, lost) = (human::count(damaged as u64, "place"), human::count(lost, "message"));
        output.line(&format!("{name}: damage in {places}, {lost} lost; {checked}"))?;
        Ok(Outcome::Damage)
    }
}

/// Says what was found and where, which messages are lost, and what happens next.
fn describe(finding: &Finding) -> [String; 3] {
    let (what, next) = explain(finding);
    let Finding { path, bytes, lost, lost_ids, .. } = finding;
    let place = match bytes.end.saturating_sub(bytes.start) {
        0 => String::new(),
        len => format!(", {} at offset {}", human::count(len, "byte"), bytes.start),
    };
    let (messages, first) = (human::count(*lost, "message"), lost_ids.start);
    let cost = match lost_ids.end.saturating_sub(first) {
        _ if *lost == 0 => "no queued message".to_owned(),
        0 => format!("{messages}, ids unknown"),
        1 => format!("{messages}, id {first}"),
        len if len == *lost => format!("{messages}, ids {first} to {}", lost_ids.end - 1),
        _ => format!("{messages}, among ids {first} to {}", lost_ids.end - 1),
    };
    [
        format!("{what}: {}{place}", path.display()),
        format!("  lost: {cost}"),
        format!("  next: {next}"),
    ]
}

fn explain(finding: &Finding) -> (&'static str, &'static str) {
    match finding.kind {
        FindingKind::Torn => {
            ("torn write", "the reader passes over it; this is normal after a crash, not damage")
        }
        FindingKind::DamagedFrames if finding.lost == 0 => {
            ("damaged frames", "nothing; the file is removed once all its messages are acked")
        }
        FindingKind::DamagedFrames => {
            ("damaged frames", "the reader steps over them, counts the loss and delivers the rest")
        }
        FindingKind::DamagedHeader => ("damaged header", "the file's messages are still delivered"),
        FindingKind::DamagedMetadata => (
            "damaged or missing metadata",
            "the next open rebuilds it; acked messages may come again, and source marks are gone",
        ),
        FindingKind::MissingSegment => (
            "missing or emptied segment",
            "the next open takes its messages off the depth; if you have a copy, put it back first",
        ),
        FindingKind::ForeignSegment => {
            ("foreign file", "its header is another file's, so it is neither read nor removed")
        }
        FindingKind::Unreadable => (
            "unreadable blocks",
            "if the read error persists, the reader skips them and delivers the rest",
        ),
        _ => ("flaw", "the queue still opens"),
    }
}
