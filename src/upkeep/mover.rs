//! The job that moves dead messages to their dead-letter queues.
//!
//! A message is put and synced there, and only then acked here. So a crash in between may repeat
//! it, but cannot lose it. The job never waits for room.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::consumer::{self, ConsumerCore, MoveEnd, Record};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::builder::EncodedFrame;
use crate::format::chunk::Chunk;
use crate::format::dead_letter::DeadLetter;
use crate::format::position::{Id, Timestamp};
use crate::log::put::{self, Syncing};
use crate::queue::Queue;
use crate::sys::{Caller, Mutex, Rank, block_on, logger};

/// So many bytes of dead letters share one fsync.
const MAX_BATCH_BYTES: u64 = 4 << 20;

/// What is stored in a dead-letter queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Payload,
    Record,
}

pub(crate) struct Route {
    /// This keeps it open.
    pub queue: Queue,
    pub form: Form,
}

/// By their consumers' names.
pub(crate) struct Routes(Mutex<BTreeMap<String, Route>>);

impl Default for Routes {
    fn default() -> Self {
        Self(Mutex::new(Rank::Leaf, BTreeMap::new()))
    }
}

impl Routes {
    fn target_of(&self, consumer: &str) -> Option<(Arc<Engine>, Form)> {
        self.0.lock().get(consumer).map(|route| (route.queue.engine().clone(), route.form))
    }

    fn targets(&self) -> Vec<Arc<Engine>> {
        self.0.lock().values().map(|route| route.queue.engine().clone()).collect()
    }

    // Dropping what these two return may close a queue.

    pub fn remove(&self, consumer: &str) -> Option<Route> {
        self.0.lock().remove(consumer)
    }

    pub fn take_all(&self) -> BTreeMap<String, Route> {
        std::mem::take(&mut self.0.lock())
    }
}

/// Sends the dead letters of `consumer` along `route`.
pub(crate) fn set_route(
    engine: &Arc<Engine>,
    consumer: &ConsumerCore,
    route: Route,
    max_failures: u32,
) -> Result<()> {
    /// So that two calls cannot each add half of a cycle.
    static ROUTES: Mutex<()> = Mutex::new(Rank::Files, ());
    let target = &route.queue.engine().clone();
    engine.log.directory.check_process()?;
    target.log.directory.check_process()?;
    let refuse = |reason| {
        let target = &target.log.directory;
        Err(Error::invalid(format!(
            "cannot send the dead letters of {consumer} to {target}: {reason}"
        )))
    };
    consumer.lock().check_open()?;
    let routes = ROUTES.lock();
    if max_failures == 0 {
        return refuse("max_failures must be above zero");
    } else if leads_to(target, engine) {
        return refuse("they would come back to their own queue");
    } else if engine.log.has_secrets() && target.log.config.encryption_key.is_none() {
        return refuse("they are encrypted, and that queue is not");
    }
    let _replaced = engine.routes.0.lock().insert(consumer.name().into(), route);
    drop(routes);

    let suspects = engine.notes.register(&engine.log, consumer.name());
    let enabled = consumer.change(|state| {
        state.check_open().map(|()| state.backlog.set_dead_letters(max_failures, suspects))
    });
    if enabled.is_err() {
        engine.routes.remove(consumer.name());
    }
    enabled
}

fn leads_to(from: &Arc<Engine>, to: &Arc<Engine>) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![from.clone()]);
    while let Some(engine) = next.pop() {
        if seen.insert(Arc::as_ptr(&engine)) {
            next.extend(engine.routes.targets());
        }
    }
    seen.contains(&Arc::as_ptr(to))
}

/// The uptime of a consumer's next move.
fn next_move(consumer: &ConsumerCore) -> Option<Duration> {
    consumer.lock().backlog.dead_letters.as_ref()?.next_move()
}

pub(super) fn time_to_next(engine: &Engine) -> Option<Duration> {
    let next = engine.consumers().iter().filter_map(|consumer| next_move(consumer)).min()?;
    Some(next.saturating_sub(engine.log.clock.uptime()))
}

/// Makes the moves that are due.
pub(crate) fn run(engine: &Engine) -> Option<Duration> {
    for consumer in engine.consumers().iter() {
        if next_move(consumer).is_some_and(|uptime| uptime <= engine.log.clock.uptime()) {
            move_batch(engine, consumer);
        }
    }
    time_to_next(engine)
}

/// Moves all that can be moved now. The job must have been stopped.
pub(crate) fn move_all(engine: &Engine) {
    for consumer in engine.consumers().iter() {
        while next_move(consumer).is_some() && move_batch(engine, consumer) {}
    }
}

/// One consumer's dead messages on their way to `target`.
struct Move<'a> {
    consumer: &'a ConsumerCore,
    target: &'a Engine,
    form: Form,
    /// Those that `target` can never take.
    refused: Vec<Id>,
    /// The first error that concerns the others too.
    error: Option<Error>,
}

/// `true` if it has made progress, and met no error.
fn move_batch(engine: &Engine, consumer: &ConsumerCore) -> bool {
    let (dead, movable, epoch, was_failing) = consumer.view(|backlog| {
        let was_failing = backlog.dead_letters.as_ref().is_some_and(|it| it.is_failing());
        (backlog.dead_to_move(), backlog.movable_dead(), backlog.epochs.current(), was_failing)
    });
    let Some((target, form)) = engine.routes.target_of(consumer.name()) else {
        consumer.change(|state| state.backlog.end_move(MoveEnd::TargetClosed, false));
        return false;
    };
    let mut batch = Move { consumer, target: &target, form, refused: Vec::new(), error: None };
    let frames = batch.read(engine, &dead);
    let moved = batch.put_and_sync(frames);

    let Move { refused, error, .. } = batch;
    let end = match &error {
        None => MoveEnd::Done,
        Some(Error::Closed | Error::SyncFailed { .. }) => MoveEnd::TargetClosed,
        Some(_) => MoveEnd::Failed,
    };
    if let Some(error) = error {
        let level = match end {
            MoveEnd::TargetClosed => log::Level::Error,
            _ if was_failing => log::Level::Debug,
            _ => log::Level::Warn,
        };
        logger::log!(
            level,
            "{consumer}: its dead letters wait for {}: {error}",
            target.log.directory
        );
    }
    consumer.change(|state| {
        // If a second call has named another queue meanwhile, these failures were not its own.
        let is_current = engine
            .routes
            .target_of(consumer.name())
            .is_some_and(|(it, _)| Arc::ptr_eq(&it, &target));
        let backlog = &mut state.backlog;
        for &id in &moved {
            backlog.ack_dead_letter(epoch, id);
        }
        if !is_current {
            return true;
        }
        for &id in &refused {
            backlog.refuse_dead_letter(id);
        }
        let handled = moved.len() + refused.len();
        backlog.end_move(end, (1..movable).contains(&handled));
        end == MoveEnd::Done && backlog.movable_dead() < movable
    })
}

impl Move<'_> {
    /// Everything is read before anything is put, so that a slow disk here holds up no put there.
    fn read(&mut self, engine: &Engine, dead: &[Record]) -> Vec<(Id, EncodedFrame)> {
        let (mut frames, mut bytes, mut chunk) = (Vec::new(), 0, Chunk::default());
        for (nth, &Record { id, failures, .. }) in dead.iter().enumerate() {
            if bytes >= MAX_BATCH_BYTES {
                break;
            }
            if chunk.find(id).is_none() {
                let ids = dead[nth..].iter().map(|record| record.id);
                let run = self.consumer.view(|backlog| backlog.run_of(ids));
                match consumer::read_again(engine, self.consumer, &run) {
                    Ok(read) => chunk = read.unwrap_or_default(),
                    Err(error) => {
                        self.note_failure(id, error);
                        break;
                    }
                }
            }
            let Some(entry) = chunk.find(id).map(|nth| &chunk.entries[nth]) else { continue };
            match self.encode(id, entry.time, failures, chunk.payload(entry)) {
                Ok(frame) => {
                    bytes += frame.len();
                    frames.push((id, frame));
                }
                Err(error) => self.note_failure(id, error),
            }
        }
        frames
    }

    fn encode(
        &self,
        id: Id,
        time: Timestamp,
        failures: u32,
        payload: &[u8],
    ) -> Result<EncodedFrame> {
        let (consumer, target) = (self.consumer, &self.target.log);
        if self.form == Form::Record {
            let reason =
                consumer.view(|backlog| backlog.dead_letters.as_ref()?.reasons.get(&id).cloned());
            let record = DeadLetter {
                queue: consumer.log.directory.queue(),
                consumer: consumer.name(),
                id: id.0,
                enqueued_at: time.into(),
                failures,
                reason: reason.as_deref().map(|reason| &**reason),
                payload,
            };
            match put::encode(target, None, [record.encode()]) {
                // The payload alone may fit, and otherwise it would stay here for ever.
                Err(Error::MessageSize { .. }) => {}
                frame => return frame,
            }
        }
        put::encode(target, None, [payload])
    }

    /// All the puts join the line before the first is waited for, so that they share an fsync.
    fn put_and_sync(&mut self, frames: Vec<(Id, EncodedFrame)>) -> Vec<Id> {
        let target = self.target;
        let start = |(id, frame)| {
            (id, put::start(target, frame, Duration::ZERO, Caller::Thread, Syncing::ByOptions))
        };
        let mut moved = Vec::new();
        for (id, started) in Vec::from_iter(frames.into_iter().map(start)) {
            match started.and_then(|started| block_on(started.finish())) {
                Ok(_) => moved.push(id),
                Err(error) => self.note_failure(id, error),
            }
        }
        let log = &target.log;
        if !moved.is_empty()
            && let Err(error) =
                log.sync().and_then(|()| log.check_identity()).and_then(|_| log.check())
        {
            self.error = Some(error);
            moved.clear();
        }
        moved
    }

    fn note_failure(&mut self, id: Id, error: Error) {
        if let Error::MessageSize { .. } = error {
            let (consumer, target) = (self.consumer, &self.target.log.directory);
            logger::error!(
                "{consumer}: message {} stays dead, since {target} refuses it: {error}",
                id.0
            );
            self.refused.push(id);
        } else {
            self.error.get_or_insert(error);
        }
    }
}
