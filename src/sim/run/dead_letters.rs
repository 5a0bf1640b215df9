//! The dead-letter queue, on the same disk. A dead letter may repeat, but is never lost, and no
//! message becomes one before it has failed often enough.

use std::collections::BTreeSet;

use super::Run;
use super::checks::Request;
use crate::sim::delivery::Fate;
use crate::sim::disk::Disk;
use crate::sim::fault::Crash;
use crate::sim::layout;
use crate::sim::model::Name;
use crate::sim::scenario::inspect_options;
use crate::{DeadLetter, Message, Queue, Result};

/// More than a frame and a record add to their one payload.
const FRAME_BYTES: u64 = 256;
const HEADER_BYTES: u64 = layout::MAX_HEADER_BYTES;

/// Nobody gets from it, so it holds every letter that was synced.
pub(super) struct DeadLetterQueue {
    pub disk: Disk,
    queue: Option<Queue>,
    /// The ids of the letters that have been checked, and of those that no power cut can take.
    seen: BTreeSet<u64>,
    synced: BTreeSet<u64>,
    /// Changes with each put.
    puts: u64,
}

/// Where one consumer's dead letters go, for one life.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub name: Name,
    pub max_failures: u32,
    pub is_capped: bool,
    /// An earlier life has noted what was in flight.
    may_have_suspects: bool,
}

impl DeadLetterQueue {
    pub fn new(disk: &Disk) -> Self {
        let (seen, synced) = Default::default();
        Self { disk: disk.at("dead"), queue: None, seen, synced, puts: 0 }
    }

    /// Ends its owner's life. A power cut is left to the restart of the main queue.
    pub fn abandon(&mut self) {
        self.queue.take().into_iter().for_each(|it| self.disk.restart(Some(it), Crash::Kill));
    }

    fn has_failed(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.stats().sync_failed)
    }

    fn read(&self) -> Vec<Message> {
        let letters =
            self.disk.observe_with(&inspect_options(), |it| it.messages().collect::<Result<_>>());
        let letters: Vec<Message> = letters.unwrap_or_default();
        let ids = BTreeSet::from_iter(letters.iter().map(Message::id));
        assert!(ids.is_superset(&self.synced), "P2: a dead letter is lost");
        letters
    }

    fn is_synced(&self, id: u64) -> bool {
        let segment = layout::segment_of(id);
        self.disk.is_file_sound(&layout::segment_name(segment), |file| {
            layout::frames(segment, file).iter().any(|frame| frame.ids.contains(&id))
        })
    }
}

impl Run {
    pub(super) fn route_of(&self, name: Name) -> Option<Route> {
        self.life.as_ref()?.route.filter(|route| route.name == name)
    }

    /// Opens the dead-letter queue, if the setup has one. After an error the life goes on without.
    pub(super) fn route_dead_letters(&mut self) {
        let Some(setup) = self.setup.extras().dead_letters else { return };
        let (name, max_failures) = (self.nth_consumer(setup.consumer), setup.max_failures());
        let notes = self.disk.lens().remove(&layout::in_flight_name());
        // A compaction encrypts older messages too.
        let is_stored_encrypted = self.disk.observe(|it| Ok(it.encrypted)).unwrap_or(false);
        let is_encrypted = self.life().encrypts
            || is_stored_encrypted
            || self.model.entries.iter().any(|it| it.is_encrypted);

        let opened = self.dead_letter_queue.disk.open(&setup.options(is_encrypted));
        (self.dead_letter_queue.queue, self.dead_letter_queue.puts) =
            (opened.as_ref().ok().cloned(), 0);
        if let Some(queue) = self.outcome(Request::Other, opened) {
            self.dead_letter_queue.read();
            let consumer = &self.reader(name).consumer;
            let routed = match setup.stores_records {
                true => consumer.dead_letter_records(&queue, max_failures),
                false => consumer.dead_letters(&queue, max_failures),
            };
            let may_have_suspects = notes > Some(0);
            let route = Route { name, max_failures, is_capped: setup.is_capped, may_have_suspects };
            self.life().route = routed.is_ok().then_some(route);
            self.outcome(Request::Other, routed);
        }
        self.disk.crashed().into_iter().for_each(|crash| self.restart(crash));
    }

    /// How many messages the mover has settled in this life.
    pub(super) fn moved(&mut self) -> u64 {
        let stats = self.life().readers.values().map(|reader| &reader.last);
        stats.map(|stats| stats.dead_lettered + stats.damaged).sum()
    }

    /// Checks the new letters. The consumer says that it has acked `acked` of them.
    pub(super) fn take_dead_letters(&mut self, name: Name, acked: u64) {
        let mut copied = BTreeSet::new();
        let (moment, queue) = (self.moment(name), &mut self.dead_letter_queue);
        let puts = queue.queue.as_ref().map_or(0, |queue| queue.stats().puts);
        if moment.max_failures.is_some() && std::mem::replace(&mut queue.puts, puts) != puts {
            for letter in queue.read() {
                if !queue.seen.insert(letter.id()) {
                    continue;
                }
                let record = DeadLetter::parse(&letter);
                let payload = record.map_or(&letter[..], |record| record.payload);
                let serial = self.model.find(payload).expect("P4: a dead letter was never put");
                if let Some(DeadLetter { id, enqueued_at, reason, .. }) = record {
                    self.model.identify(id, enqueued_at, payload);
                    let number = reason.and_then(|reason| reason.parse().ok());
                    assert!(number.is_none_or(|it: usize| it == serial), "a reason is another's");
                }
                let state = &self.model.entries[serial].states[name];
                let is_dead = state.now != Fate::Never && state.tries.may_be_dead(&moment);
                assert!(is_dead, "message {serial} is a dead letter too soon: {state:?}");
                if queue.is_synced(letter.id()) {
                    queue.synced.insert(letter.id());
                    copied.insert(serial);
                }
            }
        }
        assert!(acked <= copied.len() as u64, "P2: a dead letter is acked before it is synced");
        self.trace.dead_lettered += acked;
        for &serial in &copied {
            let state = &mut self.model.entries[serial].states[name];
            if acked == copied.len() as u64 { state.leave() } else { state.doubt() }
        }
    }

    /// The mover has had its time, and no fault has struck meanwhile.
    pub(super) fn check_dead_letters_have_moved(&mut self) {
        let Some(route) = self.life().route.filter(|route| !route.is_capped) else { return };
        let moment = self.moment(route.name);
        let waiting = self.model.of(route.name).count(|_, state| state.tries.is_dead(&moment));
        assert!(waiting.start == 0 || self.dead_letter_queue.has_failed(), "dead letters stay");
    }

    /// After a crash, a suspect and its consumer's other messages take turns to be in flight.
    pub(super) fn may_wait_for_suspect(&mut self, name: Name) -> bool {
        let life = self.life();
        let route = life.route.filter(|route| route.may_have_suspects);
        route.is_some_and(|route| route.name == name && life.held.iter().any(|it| it.name == name))
    }

    /// The most that the dead-letter queue has taken of the disk since the last call.
    pub(super) fn most_dead_letter_bytes(&self, has_failed: bool) -> u64 {
        let mut bytes = self.dead_letter_queue.disk.bytes();
        if self.setup.extras().dead_letters.is_some() {
            // It shrinks only by an empty segment that a new life replaces, and after a failed call.
            let letters =
                || self.model.entries.iter().map(|it| FRAME_BYTES + it.payload.len() as u64);
            bytes += if self.dead_letter_queue.puts == 0 { HEADER_BYTES } else { 0 };
            bytes += if has_failed { HEADER_BYTES + letters().sum::<u64>() } else { 0 };
        }
        bytes
    }
}
