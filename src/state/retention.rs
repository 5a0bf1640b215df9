//! The one decision about which files go. Nothing else removes a segment from a living queue.

use crate::format::position::{SegmentNumber, Timestamp};
use crate::format::segment::HEADER_BYTES;

/// A drained active segment up to this long stays in use, so that a trickle of messages does not
/// make a file each.
const KEEP_ACTIVE_BYTES: u64 = 48 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub segment: SegmentNumber,
    pub bytes: u64,
    pub has_unacked: bool,
    pub last_time: Timestamp,
}

/// Why a segment goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Acked,
    Cleared,
    Expired,
    Dropped,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rules {
    /// The segment that takes writes.
    pub active: SegmentNumber,
    pub clear: bool,
    /// Messages older than this have expired.
    pub cutoff: Timestamp,
    /// Space is short, on the disk or under the cap.
    pub is_tight: bool,
    /// By how many bytes the files, and what is about to be written, would pass the cap.
    pub excess: u64,
    pub may_drop: bool,
    pub quarantine_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Removal {
    pub segment: SegmentNumber,
    pub reason: Reason,
    /// The newest file keeps its header, so that its number never comes again.
    pub keeps_header: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    pub removals: Vec<Removal>,
    /// Whether the `.bad` files go.
    pub quarantine: bool,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.removals.is_empty() && !self.quarantine
    }
}

/// Decides what goes among `segments`, which are in order: first what nobody wants; then, while
/// the cap is passed, the `.bad` files and the oldest messages.
pub(crate) fn plan(segments: &[Usage], rules: Rules) -> Plan {
    let newest = segments.last().map(|usage| usage.segment);
    let freed = |usage: &Usage| {
        let kept = if Some(usage.segment) == newest { HEADER_BYTES } else { 0 };
        usage.bytes.saturating_sub(kept)
    };
    let removal = |usage: &Usage, reason| Removal {
        segment: usage.segment,
        reason,
        keeps_header: Some(usage.segment) == newest,
    };

    let (mut plan, mut excess, mut wanted) = (Plan::default(), rules.excess, Vec::new());
    for usage in segments {
        let reason = if !usage.has_unacked {
            let is_worth_keeping = usage.segment == rules.active
                && usage.bytes <= KEEP_ACTIVE_BYTES
                && !(rules.is_tight || rules.clear);
            if is_worth_keeping || (Some(usage.segment) == newest && freed(usage) == 0) {
                continue;
            }
            Reason::Acked
        } else if rules.clear {
            Reason::Cleared
        } else if usage.last_time < rules.cutoff {
            Reason::Expired
        } else {
            wanted.push(usage);
            continue;
        };
        plan.removals.push(removal(usage, reason));
        excess = excess.saturating_sub(freed(usage));
    }

    plan.quarantine = excess > 0 && rules.quarantine_bytes > 0;
    excess = excess.saturating_sub(rules.quarantine_bytes);
    for usage in wanted {
        if excess > 0 && rules.may_drop {
            plan.removals.push(removal(usage, Reason::Dropped));
            excess = excess.saturating_sub(freed(usage));
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::Reason::{Acked, Cleared, Dropped, Expired};
    use super::*;

    /// Segments of 1,000 bytes, numbered from 0, whose last message is as old as their number.
    fn decide(unacked: &[bool], rules: Rules) -> (Vec<(u64, Reason)>, bool) {
        let number = |nth: usize| SegmentNumber::new(nth as u64).unwrap();
        let usage = |(nth, &has_unacked)| Usage {
            segment: number(nth),
            bytes: 1000,
            has_unacked,
            last_time: Timestamp::from_millis(nth as u64),
        };
        let segments: Vec<_> = unacked.iter().enumerate().map(usage).collect();
        let active = number(unacked.len() - 1);
        let plan = plan(&segments, Rules { active, ..rules });
        assert!(plan.removals.iter().all(|r| r.keeps_header == (r.segment == active)));
        (plan.removals.iter().map(|r| (r.segment.get(), r.reason)).collect(), plan.quarantine)
    }

    #[test]
    fn a_stuck_message_pins_only_its_own_segment() {
        let (removals, _) = decide(&[true, false, false, true], Rules::default());
        assert_eq!(removals, [(1, Acked), (2, Acked)]);
    }

    #[test]
    fn a_small_drained_active_segment_goes_only_when_space_is_tight() {
        assert_eq!(decide(&[false], Rules::default()).0, []);
        assert_eq!(decide(&[false], Rules { is_tight: true, ..Rules::default() }).0, [(0, Acked)]);
    }

    #[test]
    fn nothing_is_dropped_while_other_bytes_can_go() {
        let cutoff = Timestamp::from_millis(1);
        let rules = Rules { may_drop: true, cutoff, quarantine_bytes: 500, ..Rules::default() };
        let decide = |excess| decide(&[true, true, false, true, true], Rules { excess, ..rules });
        assert_eq!(decide(2000), (vec![(0, Expired), (2, Acked)], false));
        assert_eq!(decide(2500), (vec![(0, Expired), (2, Acked)], true));
        assert_eq!(decide(2501), (vec![(0, Expired), (2, Acked), (1, Dropped)], true));
    }

    #[test]
    fn the_cap_drops_nothing_unless_the_user_chose_so() {
        assert_eq!(decide(&[true, true], Rules { excess: 5000, ..Rules::default() }).0, []);
    }

    #[test]
    fn clear_takes_every_segment() {
        let (removals, _) = decide(&[true, false], Rules { clear: true, ..Rules::default() });
        assert_eq!(removals, [(0, Cleared), (1, Acked)]);
    }
}
