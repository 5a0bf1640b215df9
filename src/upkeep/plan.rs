//! The one decision about which files go. It does no I/O, and looks only at what it chooses.

use crate::format::position::SegmentNumber;

/// A segment that could be removed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Usage {
    pub segment: SegmentNumber,
    /// What its removal would free.
    pub bytes: u64,
    /// It is acked, but goes only if space is short.
    pub is_kept: bool,
    /// It is dropped whole only if all of it has to go.
    pub is_oversized: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rules {
    /// By how many bytes the files, and what is about to be written, would pass the cap.
    pub excess: u64,
    pub may_drop: bool,
    pub quarantine_bytes: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    /// Acked segments, oldest first.
    pub(super) removals: Vec<SegmentNumber>,
    /// Whether the `.bad` files go.
    pub(super) quarantine: bool,
    /// The `.bad` files up to this segment go in any case, since their messages are discarded.
    pub(super) discarded: Option<SegmentNumber>,
    /// Every message up to the end of this segment is dropped.
    pub(super) drop_through: Option<SegmentNumber>,
    /// After that, so many bytes are still to go from the start of this oversized segment.
    pub(super) drop_start_of: Option<(SegmentNumber, u64)>,
}

impl Plan {
    /// Whether a checkpoint has nothing to do for it.
    pub fn is_empty(&self) -> bool {
        *self == Self { drop_start_of: self.drop_start_of, ..Self::default() }
    }
}

/// First what nobody wants goes. Then, while there is an excess: the `.bad` files, the acked
/// segments that were being kept, and the oldest messages. Both lists are oldest first.
pub(super) fn plan(
    acked: impl Iterator<Item = Usage>,
    mut unacked: impl Iterator<Item = Usage>,
    rules: Rules,
) -> Plan {
    let (mut plan, mut excess, mut acked) = (Plan::default(), rules.excess, acked.peekable());
    while let Some(usage) = acked.next_if(|usage| !usage.is_kept) {
        plan.removals.push(usage.segment);
        excess = excess.saturating_sub(usage.bytes);
    }
    plan.quarantine = excess > 0 && rules.quarantine_bytes > 0;
    excess = excess.saturating_sub(rules.quarantine_bytes);
    while let Some(usage) = acked.next_if(|_| excess > 0) {
        plan.removals.push(usage.segment);
        excess = excess.saturating_sub(usage.bytes);
    }
    while excess > 0
        && rules.may_drop
        && let Some(usage) = unacked.next()
    {
        if usage.is_oversized && usage.bytes > excess {
            plan.drop_start_of = Some((usage.segment, excess));
            break;
        }
        plan.drop_through = Some(usage.segment);
        excess = excess.saturating_sub(usage.bytes);
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Segments have 1,000 bytes. 0 is acked, 2 and 3 are kept, and the others are unacked.
    fn decide(rules: Rules) -> (Vec<u64>, bool, Option<u64>) {
        let usage = |number| Usage {
            segment: SegmentNumber::new(number).unwrap(),
            bytes: 1000,
            is_kept: number > 0,
            is_oversized: false,
        };
        let plan = plan([0, 2, 3].into_iter().map(usage), [1, 4].into_iter().map(usage), rules);
        let removals = plan.removals.iter().map(|segment| segment.get()).collect();
        (removals, plan.quarantine, plan.drop_through.map(SegmentNumber::get))
    }

    #[test]
    fn nothing_is_dropped_while_other_bytes_can_go() {
        let decide = |excess| decide(Rules { excess, may_drop: true, quarantine_bytes: 500 });
        assert_eq!(decide(0), (vec![0], false, None));
        assert_eq!(decide(1000), (vec![0], false, None));
        assert_eq!(decide(1500), (vec![0], true, None));
        assert_eq!(decide(1501), (vec![0, 2], true, None));
        assert_eq!(decide(3500), (vec![0, 2, 3], true, None));
        assert_eq!(decide(3501), (vec![0, 2, 3], true, Some(1)));
        assert_eq!(decide(9999), (vec![0, 2, 3], true, Some(4)));
    }

    #[test]
    fn the_cap_drops_nothing_unless_the_user_chose_so() {
        assert_eq!(
            decide(Rules { excess: 9999, ..Rules::default() }),
            (vec![0, 2, 3], false, None)
        );
    }
}
