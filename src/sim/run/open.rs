//! Opens the queue, and holds what it finds against the model.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use super::{Life, Run, SOURCES};
use crate::sim::layout::{self, METADATA_BYTES};
use crate::sim::scenario::AtCap;
use crate::{Error, Message, Queue, Result};

impl Run {
    /// Opens the queue if it is not open, and again after each crash in the middle of that.
    pub(super) fn open(&mut self) {
        while self.life.is_none() {
            let bytes = self.disk.bytes() + METADATA_BYTES;
            let is_over_cap = self.setup.cap().is_some_and(|cap| bytes > cap);
            self.check_uid();
            self.allow_for_lost_records();
            let first_call = self.disk.calls();
            let opened = self.disk.open(&self.setup.options());
            self.trace.opens.push(first_call..self.disk.calls());
            let has_failed = self.take_events();
            if self.setup.at_cap == AtCap::DropOldest && is_over_cap {
                // How many it dropped is known only if it returned.
                let dropped = opened.as_ref().map_or(u64::MAX, |queue| queue.stats().dropped);
                self.model.doubt_oldest(dropped);
            }
            // It may have recorded a loss, and the count is gone with it.
            if opened.is_err() || self.disk.crashed().is_some() {
                self.model.doubt_harmed();
            }
            match (opened, self.disk.crashed()) {
                (opened, Some(crash)) => {
                    self.disk.restart(opened.ok(), crash);
                    self.restart(crash);
                }
                (Ok(queue), None) => self.begin_life(queue, has_failed),
                // A full disk is no excuse, unless it fails a sync.
                (Err(Error::Io { operation, source, .. }), None) if has_failed => {
                    let is_full = source.kind() == ErrorKind::StorageFull;
                    return assert!(!is_full || operation == "sync", "P8: cannot {operation}");
                }
                (Err(error), None) => panic!("P8: {error}"),
            }
        }
    }

    /// P6: the uid, and with it the history of ids, ends only when no file can tell it.
    fn check_uid(&mut self) {
        let uid = match self.disk.observe(|snapshot| Ok(snapshot.uid)) {
            Ok(uid) => uid,
            Err(Error::Io { source, .. })
                if source.kind() == ErrorKind::NotFound && self.disk.lens().is_empty() =>
            {
                None
            }
            Err(error) => panic!("P8: inspection fails with no fault: {error}"),
        };
        if uid.is_none() {
            let mut names = self.segments().into_keys().map(layout::segment_name);
            let has_header =
                names.any(|name| self.disk.is_file_sound(&name, layout::has_sound_header));
            assert!(self.may_lack_metadata && !has_header, "P6: the uid is lost");
            self.model.ids.clear();
        }
    }

    fn begin_life(&mut self, queue: Queue, has_failed: bool) {
        let is_same = self.uid.replace(queue.uid()) == Some(queue.uid());
        assert!(is_same || self.model.ids.is_empty(), "P6: the uid has changed");
        let at_open = queue.stats();
        let is_recorded = at_open.checkpoint_errors == 0;
        assert!(
            is_recorded || has_failed || self.may_outgrow_metadata(),
            "P5: a checkpoint failed with no fault"
        );
        let (messages, findings) = self
            .disk
            .observe(|snapshot| {
                Ok((snapshot.messages().collect::<Result<Vec<_>>>()?, snapshot.verify(|_, _| ())?))
            })
            .unwrap();
        let identify = |m: &Message| self.model.identify(m.id(), m.enqueued_at(), m);
        let present: BTreeSet<_> = messages.iter().map(identify).collect();
        let lost = self.model.settle(&present);
        self.check_findings(&findings, is_recorded);
        let unreadable = at_open.depth.checked_sub(present.len() as u64);
        self.model.settle_harmed(at_open.damaged, unreadable.expect("P7: the depth is too low"));
        for (source, name) in self.sources.iter_mut().zip(SOURCES) {
            source.settle(queue.source_mark(name).unwrap_or(0), &present, &lost);
        }
        if is_recorded {
            self.synced();
        }

        self.life = Some(Life {
            queue,
            held: Vec::new(),
            is_finished: false,
            last: at_open.clone(),
            damaged: at_open.damaged,
            may_overcount_bytes: has_failed,
            at_open,
        });
        self.check();
    }
}
