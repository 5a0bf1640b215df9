//! The one put path.

use std::ops::Range;
use std::time::Duration;

use super::Engine;
use super::gate::Hold;
use super::operation::{Chore, Countdown, FOREVER, Operation, Step};
use crate::config::{Config, WhenFull};
use crate::error::{Error, Result};
use crate::format::frame::{self, Builder, Draft, SourceMark};
use crate::format::position::{Position, Timestamp};
use crate::state::admission::{Admission, Preparation, Slot};
use crate::state::budget::{Growth, Ticket};
use crate::state::{Goal, State};

/// The ids that a put gave out; `None` for a replay.
pub(crate) type Ids = Option<Range<u64>>;

pub(crate) struct Put<'a> {
    engine: &'a Engine,
    draft: Draft,
    /// For room under the cap.
    patience: Countdown,
    /// While it waits for that room.
    ticket: Option<Ticket>,
    /// It has run retention because the disk was full. Once is enough.
    has_squeezed: bool,
    /// Set once there is nothing left to write. From then on only a failed sync can fail the put.
    queued: Option<Queued>,
}

struct Queued {
    ids: Ids,
    owed_sync: Option<Position>,
}

/// What a step goes on to do once it has let go of the state.
enum Next {
    Write(Slot),
    Prepare(Preparation),
    Wait(Step<Ids>),
    Finish(Queued),
}

impl<'a> Put<'a> {
    /// Checks and encodes the messages. Nothing is queued before the first step.
    pub fn new(
        engine: &'a Engine,
        source: Option<(&str, u64)>,
        messages: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Self> {
        let mark = source.map(|(source, mark)| checked_mark(source, mark)).transpose()?;
        let patience = match engine.config.when_full {
            WhenFull::Block => FOREVER,
            WhenFull::BlockFor(patience) => patience,
            WhenFull::Reject | WhenFull::DropOldest => Duration::ZERO,
        };
        let draft = encode(&engine.config, mark, messages.into_iter())?;
        Ok(Self {
            engine,
            draft,
            patience: Countdown::new(patience),
            ticket: None,
            has_squeezed: false,
            queued: None,
        })
    }

    #[inline]
    fn append(&mut self, chore: Result<()>) -> Result<Step<Ids>> {
        let engine = self.engine;
        if let Err(error) = chore {
            return self.squeeze(error);
        }
        let hold = match engine.writer.hold() {
            Ok(hold) => hold,
            Err(comes_back) => return Ok(Step::Behind(comes_back)),
        };
        // Read under the gate, so that times are in the order of ids.
        let time = engine.now();
        engine.expire_segments(time);
        let queued = match engine.update(|state| self.admit(state, time))? {
            Next::Write(slot) => match engine.write(&mut self.draft, &slot, time) {
                Ok(owed_sync) => Queued { ids: Some(self.ids_at(slot.position)), owed_sync },
                Err(error) => return Ok(slow(Chore::CutBack(error), hold)),
            },
            Next::Prepare(preparation) => return Ok(slow(Chore::Prepare(preparation), hold)),
            Next::Wait(step) => return Ok(step),
            Next::Finish(queued) => queued,
        };
        drop(hold);
        self.await_sync(queued)
    }

    fn admit(&mut self, state: &mut State, time: Timestamp) -> Result<Next> {
        Ok(match state.admit(&self.draft, time, self.ticket)? {
            Admission::Write(slot) => {
                self.leave_line(state);
                Next::Write(slot)
            }
            Admission::Prepare(preparation) => Next::Prepare(preparation),
            // The put that it repeats may still be waiting for its sync.
            Admission::Replay => Next::Finish(Queued { ids: None, owed_sync: state.owed_sync() }),
            Admission::Empty => {
                let ids = Some(self.ids_at(state.tail.written().end_position()));
                Next::Finish(Queued { ids, owed_sync: None })
            }
            Admission::Full(growth) => {
                let patience = self.patience.remaining(self.engine).ok_or(Error::Full)?;
                self.ticket.get_or_insert_with(|| state.budget.join_line(growth));
                let expiry = state.time_to_expiry(time).unwrap_or(FOREVER);
                let listener = self.engine.monitor.listen_as_putter(state);
                Next::Wait(Step::Wait(listener, patience.min(expiry)))
            }
        })
    }

    fn leave_line(&mut self, state: &mut State) {
        if let Some(ticket) = self.ticket.take() {
            state.budget.leave_line(ticket);
            state.announce();
        }
    }

    fn ids_at(&self, position: Position) -> Range<u64> {
        position.id().0..position.id().0 + u64::from(self.draft.count())
    }

    /// On a full disk, gives back what acked messages still take up before it gives up.
    fn squeeze(&mut self, error: Error) -> Result<Step<Ids>> {
        let (engine, growth) = (self.engine, Growth::default());
        let is_worth_it = error.is_no_space()
            && !self.has_squeezed
            && engine.view(|state| state.can_free_space(Goal::Room(growth), engine.now()));
        if !is_worth_it {
            return Err(error);
        }
        let step = Step::through(&engine.writer, Chore::Prepare(Preparation::MakeRoom(growth)));
        self.has_squeezed = matches!(step, Step::Run(..));
        Ok(step)
    }

    /// Whoever finds the sync gate free syncs for everyone who has written by then.
    fn await_sync(&mut self, queued: Queued) -> Result<Step<Ids>> {
        let engine = self.engine;
        if let Some(position) = queued.owed_sync
            && !engine.view(|state| state.tail.is_synced(position))?
        {
            self.queued = Some(queued);
            return Ok(Step::through(&engine.syncer, Chore::SyncData));
        }
        Ok(Step::Done(queued.ids))
    }
}

impl Operation for Put<'_> {
    type Output = Ids;

    #[inline]
    fn step(&mut self, chore: Result<()>) -> Result<Step<Ids>> {
        match self.queued.take() {
            None => self.append(chore),
            Some(queued) => chore.and_then(|()| self.await_sync(queued)),
        }
    }
}

impl Drop for Put<'_> {
    fn drop(&mut self) {
        if self.ticket.is_some() {
            self.engine.update(|state| self.leave_line(state));
        }
        // It is cancelled after its write. Getters may see its messages only once they are synced.
        if self.queued.is_some() {
            self.engine.update(|state| state.schedule.hurry());
        }
    }
}

fn slow(chore: Chore, hold: Hold) -> Step<Ids> {
    Step::Run(chore, hold.into_pass())
}

fn checked_mark(source: &str, mark: u64) -> Result<SourceMark> {
    let limit = frame::MAX_SOURCE_BYTES;
    if (1..=limit).contains(&source.len()) {
        return Ok(SourceMark { source: source.to_owned(), mark });
    }
    Err(Error::invalid(format!(
        "a source name has {} bytes, but must have 1 to {limit}",
        source.len()
    )))
}

fn encode(
    config: &Config,
    mark: Option<SourceMark>,
    messages: impl Iterator<Item: AsRef<[u8]>>,
) -> Result<Draft> {
    let Config { min_message_bytes: min, max_message_bytes: max, .. } = *config;
    let mut builder = Builder::new(mark, messages.size_hint().0);
    for message in messages {
        let (message, len) = (message.as_ref(), message.as_ref().len());
        let reason = if len < min {
            format!("a message of {len} bytes: min_message_bytes is {min}")
        } else if len > max {
            format!("a message of {len} bytes: max_message_bytes is {max}")
        } else if !builder.push(message) {
            let (messages, bytes) = (frame::MAX_MESSAGES, frame::MAX_BODY_BYTES);
            format!("a batch of more than {messages} messages or {bytes} bytes")
        } else {
            continue;
        };
        return Err(Error::MessageSize { reason });
    }
    Ok(builder.finish())
}
