//! Confirms the lines that the intake has written: it syncs them, and then prints their ids.
//!
//! The intake goes on meanwhile, so the lines that arrive during an fsync share the next one.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use diskq::Durability;

use super::counts::LineCounts;
use super::sink::Sink;
use super::worker::{End, Stop};
use crate::failure::{Failure, Result};
use crate::streams::Output;

/// How many puts may wait to be confirmed, before the intake has to wait too.
pub(super) const MAX_WAITING_PUTS: usize = 16_384;
/// How often it looks for a request to stop, while no line arrives.
const TICK: Duration = Duration::from_millis(20);

pub struct Confirmer {
    /// What a line must survive before it is confirmed.
    pub durability: Durability,
    pub id_output: Option<Output>,
}

impl Confirmer {
    /// Takes the ids of each put from `puts`. It confirms all of them before it stops.
    pub(super) fn run(
        mut self,
        mut sink: Sink,
        puts: &Receiver<Range<u64>>,
        counts: &LineCounts,
        stop: &Stop,
    ) -> Result<End> {
        loop {
            let mut group = match puts.recv_timeout(TICK) {
                Ok(ids) => vec![ids],
                Err(RecvTimeoutError::Disconnected) => break,
                Err(_) if stop.is_requested() && puts.is_empty() => break,
                Err(_) => continue,
            };
            group.extend(puts.try_iter().take(MAX_WAITING_PUTS));
            let lines = group.iter().map(|ids| ids.end - ids.start).sum();
            if self.durability == Durability::Synced {
                sink.sync()?;
                counts.synced.fetch_add(lines, SeqCst);
            }
            counts.confirmed.fetch_add(lines, SeqCst);
            if let Some(output) = &mut self.id_output {
                print_ids(group, output)?;
            }
        }
        // The user is about to be told where to resume, and no close will sync a served queue.
        let confirmed = counts.confirmed.load(SeqCst);
        if matches!(sink, Sink::Served(_))
            && counts.has_unwritten_lines()
            && confirmed > counts.synced.load(SeqCst)
        {
            sink.sync()?;
            counts.synced.store(confirmed, SeqCst);
        }
        Ok(End::Done)
    }
}

/// Each write ends at the end of an id, so that a kill leaves no part of one.
fn print_ids(group: Vec<Range<u64>>, output: &mut Output) -> Result<()> {
    let (mut digits, mut lines) = (itoa::Buffer::new(), String::new());
    for ids in group {
        lines.clear();
        for id in ids {
            lines.push_str(digits.format(id));
            lines.push('\n');
        }
        let written = output.write_all(lines.as_bytes())?;
        written.map_err(|_| Failure::new("the reader of the ids has gone"))?;
    }
    Ok(())
}
