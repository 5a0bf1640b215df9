//! How many messages a consumer may have handed out.

use super::unacked::Unacked;
use crate::config::Config;

/// `max_in_flight`, and the exception for messages that are parked: those that are scheduled, and
/// dead ones that wait for room in the dead-letter queue.
pub(crate) struct FlowControl {
    max_in_flight: usize,
    max_scheduled: usize,
    /// For how many parked messages the metadata file has room set aside.
    pub secured: usize,
    /// The metadata file could not grow for more. The next checkpoint resets this.
    pub cannot_secure: bool,
    pub is_dead_letter_queue_full: bool,
}

impl FlowControl {
    pub fn new(config: &Config) -> Self {
        Self {
            max_in_flight: config.max_in_flight,
            max_scheduled: config.max_scheduled,
            secured: 0,
            cannot_secure: false,
            is_dead_letter_queue_full: false,
        }
    }

    pub fn parked(&self, unacked: &Unacked) -> usize {
        unacked.scheduled() + if self.is_dead_letter_queue_full { unacked.dead().len() } else { 0 }
    }

    #[inline]
    pub fn may_hand_out_unread(&self, unacked: &Unacked) -> bool {
        unacked.len() < self.max_in_flight
            || unacked.len() - self.parked(unacked).min(self.secured) < self.max_in_flight
    }

    /// Scheduled messages that come due together are made ready `max_in_flight` at a time.
    pub fn may_release_scheduled(&self, unacked: &Unacked) -> bool {
        unacked.len() - self.parked(unacked) < self.max_in_flight
    }

    /// For how many parked messages to secure room, if that would let unread ones flow.
    pub fn wants_secured(&self, unacked: &Unacked) -> Option<usize> {
        let parked = self.parked(unacked);
        let would_help = self.secured < parked.min(self.max_scheduled) && !self.cannot_secure;
        would_help.then(|| parked.saturating_mul(2).min(self.max_scheduled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::position::{Id, Timestamp};
    use crate::format::progress::Pending;

    fn scheduled(count: u64) -> Unacked {
        let due = Timestamp::from_millis(1);
        Unacked::new(&Vec::from_iter((0..count).map(|id| Pending {
            id: Id(id),
            due,
            ..<_>::default()
        })))
    }

    #[test]
    fn scheduled_messages_count_only_beyond_the_secured_room_and_their_limit() {
        let mut flow =
            FlowControl::new(&Config { max_in_flight: 4, max_scheduled: 6, ..<_>::default() });
        assert!(!flow.may_hand_out_unread(&scheduled(4)));
        flow.secured = flow.wants_secured(&scheduled(4)).unwrap();
        assert!(
            flow.may_hand_out_unread(&scheduled(9)) && !flow.may_hand_out_unread(&scheduled(10))
        );
        assert_eq!(flow.wants_secured(&scheduled(10)), None);
        assert!(flow.may_release_scheduled(&scheduled(10)));
    }
}
