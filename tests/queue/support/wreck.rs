//! The files that an owner has left, to be damaged and then recovered.

use diskq::Recovery;

use super::*;

/// How the last owner went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Closed,
    KilledAfterSync,
    Killed,
}

impl Ending {
    pub const ALL: [Self; 3] = [Self::Closed, Self::KilledAfterSync, Self::Killed];
    /// Those after which the metadata knows of every message, so that any loss is damage.
    pub const RECORDED: [Self; 2] = [Self::Closed, Self::KilledAfterSync];

    /// The files that `queue` leaves if it ends this way.
    pub fn leave(self, spool: &Spool, queue: &Queue) -> Spool {
        match self {
            Self::Closed => queue.close().unwrap(),
            Self::KilledAfterSync => queue.sync().unwrap(),
            Self::Killed => {}
        }
        spool.killed()
    }
}

pub struct Wreck {
    spool: Spool,
    ending: Ending,
    /// Of the messages `0..`.
    ids: Vec<u64>,
    uid: u128,
}

/// What the next owner saw.
#[derive(Debug)]
pub struct Findings {
    pub recovery: Recovery,
    pub depth_at_open: u64,
    pub damaged: u64,
    pub bad_files: Vec<Vec<u8>>,
    /// The lines logged as errors.
    pub errors: Vec<String>,
}

impl Wreck {
    /// A queue of the messages `0..count`.
    pub fn new(options: Options, count: u64, ending: Ending) -> Self {
        Self::of(options, ending, |queue| put(queue, 0..count))
    }

    /// `fill` puts the messages `0..`, and returns their ids.
    pub fn of(options: Options, ending: Ending, fill: impl FnOnce(&Queue) -> Vec<u64>) -> Self {
        let spool = Spool::fast(options);
        let queue = spool.open();
        let ids = fill(&queue);
        Self { spool: ending.leave(&spool, &queue), ending, ids, uid: queue.uid() }
    }

    /// A copy of the files, after `damage`.
    pub fn damaged(&self, damage: impl FnOnce(&Spool)) -> Spool {
        let spool = self.spool.killed();
        damage(&spool);
        spool
    }

    /// Asserts that just the messages `kept` outlive `damage`, with their ids, and that the queue
    /// works on: whether the next owner drains first or puts first.
    #[track_caller]
    pub fn assert_keeps(
        &self,
        case: impl std::fmt::Debug,
        damage: impl FnOnce(&Spool),
        kept: impl IntoIterator<Item = u64>,
    ) -> Findings {
        let case = format!("{:?}, {case:?}", self.ending);
        let spool = self.damaged(damage);
        let kept = Vec::from_iter(kept);
        let kept_ids: Vec<_> = kept.iter().map(|&number| self.ids[number as usize]).collect();

        let twin = spool.killed();
        let queue = twin.open();
        let new_ids = put(&queue, TEN_MORE);
        assert!(new_ids.first() > self.ids.last(), "{case}: an id is used again");
        let (ids, numbers) = drain_with_ids(&queue);
        assert_eq!(numbers, [kept.clone(), TEN_MORE.collect()].concat(), "{case}");
        assert_eq!((ids, queue.depth()), ([&kept_ids[..], &new_ids].concat(), 0), "{case}");

        let queue = spool.open();
        let (recovery, depth_at_open) = (queue.recovery(), queue.depth());
        assert_eq!(queue.uid(), self.uid, "{case}");
        assert_eq!(drain_with_ids(&queue), (kept_ids, kept), "{case}");
        assert_eq!(queue.depth(), 0, "{case}");
        assert_drains(&queue, []);
        let damaged = queue.stats().damaged;
        let bad_files = spool.files_ending("bad").into_iter().flat_map(std::fs::read).collect();
        let errors = spool.log(log::Level::Error);

        let queue = spool.reopen(queue);
        assert_eq!((queue.depth(), drain(&queue)), (0, vec![]), "{case}");
        assert_eq!(queue.stats().damaged, 0, "{case}: the damage is counted again");
        assert_eq!(spool.warnings(), [""; 0], "{case}");
        Findings { recovery, depth_at_open, damaged, bad_files, errors }
    }
}

/// The numbers `0..count` without `lost`.
pub fn all_but(count: u64, lost: std::ops::Range<u64>) -> impl Iterator<Item = u64> {
    (0..lost.start).chain(lost.end..count)
}
