//! Moves messages that have failed too often to a dead-letter queue.
//!
//! A message is put and synced there, and only then acked here. So a crash in between may repeat
//! it, but cannot lose it. This runs in the background, and never waits for room.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::sys::logger;
use super::{Parts, maintain, put};
use crate::consumer::{ConsumerCore, ConsumerState};
use crate::error::{Error, Result};
use crate::format::position::Id;
use crate::format::records::Pending;
use crate::sys::{self, Caller, Job, Mutex, Rank};

/// So many share one fsync of the dead-letter queue.
const BATCH_MESSAGES: usize = 256;
/// How often a full or failing dead-letter queue is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The movers of one queue, by their consumers' names.
pub(super) struct Movers(Mutex<BTreeMap<String, Route>>);

pub(super) struct Route {
    mover: Arc<Mover>,
    /// Keeps the target open.
    _handle: Box<dyn Any + Send + Sync>,
}

struct Mover {
    consumer: Arc<ConsumerCore>,
    target: Arc<Parts>,
    /// Held while it moves. It guards whether the last attempt has failed.
    is_failing: Mutex<bool>,
}

impl Default for Movers {
    fn default() -> Self {
        Self(Mutex::new(Rank::Leaf, BTreeMap::new()))
    }
}

impl Movers {
    fn all(&self) -> Vec<Arc<Mover>> {
        self.0.lock().values().map(|route| route.mover.clone()).collect()
    }

    pub fn remove(&self, consumer: &str) -> Option<Route> {
        self.0.lock().remove(consumer)
    }

    pub fn take_all(&self) -> BTreeMap<String, Route> {
        std::mem::take(&mut self.0.lock())
    }

    /// Moves what can be moved now.
    pub fn run_all(&self) {
        self.all().iter().for_each(|mover| _ = mover.run());
    }
}

/// Sends `consumer`'s dead letters to `target`, which `handle` keeps open.
pub(crate) fn set(
    (parts, consumer): (&Arc<Parts>, &Arc<ConsumerCore>),
    (target, handle): (&Arc<Parts>, Box<dyn Any + Send + Sync>),
    max_failures: u32,
) -> Result<()> {
    /// So that two calls cannot each add half of a cycle.
    static ROUTES: Mutex<()> = Mutex::new(Rank::DeadLetters, ());
    parts.context.directory.check_process()?;
    target.context.directory.check_process()?;
    let routes = ROUTES.lock();
    let refuse = |reason| {
        Err(Error::invalid(format!(
            "cannot send the dead letters of {consumer} to {}: {reason}",
            target.context.directory
        )))
    };
    consumer.lock().check_open()?;
    if max_failures == 0 {
        return refuse("max_failures must be above zero");
    } else if leads_to(target, parts) {
        return refuse("they would come back to their own queue");
    } else if is_encrypted(parts) && target.context.config.encryption_key.is_none() {
        return refuse("they are encrypted, and that queue is not");
    }
    let (consumer, target) = (consumer.clone(), target.clone());
    let is_failing = Mutex::new(Rank::DeadLetters, false);
    let mover = Arc::new(Mover { consumer: consumer.clone(), target, is_failing });
    let weak = Arc::downgrade(&mover);
    let replaced =
        parts.movers.0.lock().insert(consumer.name().into(), Route { mover, _handle: handle });
    drop(routes);

    // Format 1 does not store failures.
    let enabled =
        maintain::enter_format_2(parts).or_else(|e| if e.is_no_space() { Ok(()) } else { Err(e) });
    let enabled = enabled.and_then(|()| {
        let job = Arc::new_cyclic(|job: &Weak<Job>| {
            let job = job.clone();
            Job::new(parts.context.directory.runtime(), move || {
                let must_retry = weak.upgrade().is_some_and(|mover| !mover.run());
                // This is a thread of the pool, so there is one for the job.
                _ = job.upgrade().filter(|_| must_retry).map(|job| job.run_within(RETRY_INTERVAL));
            })
        });
        let register = || parts.isolation.register(&parts.log, consumer.name());
        consumer.set_dead_letters(job, register, max_failures)
    });
    if enabled.is_err() {
        let _refused = match replaced {
            Some(replaced) => parts.movers.0.lock().insert(consumer.name().into(), replaced),
            None => parts.movers.remove(consumer.name()),
        };
    }
    enabled
}

fn leads_to(from: &Arc<Parts>, to: &Arc<Parts>) -> bool {
    Arc::ptr_eq(from, to) || from.movers.all().iter().any(|mover| leads_to(&mover.target, to))
}

fn is_encrypted(parts: &Parts) -> bool {
    let has_key = parts.context.config.encryption_key.is_some();
    has_key
        || parts
            .log
            .table()
            .range(..)
            .any(|segment| segment.layout.key.is_some() && segment.has_frames())
}

impl Mover {
    /// `false` if it should be tried again later.
    fn run(&self) -> bool {
        let mut is_failing = self.is_failing.lock();
        loop {
            let state = self.consumer.lock();
            let (unacked, epoch) = (state.backlog.unacked(), state.backlog.epochs.current());
            let dead =
                unacked.dead().iter().take(BATCH_MESSAGES).filter_map(|&id| unacked.returned(id));
            let batch: Vec<_> = dead.map(|(message, _)| message).collect();
            let is_open = state.check_open().is_ok();
            drop(state);

            let moved =
                if is_open && !batch.is_empty() { self.move_batch(&batch, epoch) } else { Ok(()) };
            self.consumer
                .change(|state| state.backlog.flow.is_dead_letter_queue_full = moved.is_err());
            let was_failing = std::mem::replace(&mut *is_failing, moved.is_err());
            match moved {
                Ok(()) if is_open && !batch.is_empty() => {}
                Ok(()) | Err(Error::Closed) => return true,
                Err(error) => {
                    let level = if was_failing { log::Level::Debug } else { log::Level::Warn };
                    let (consumer, target) = (&self.consumer, &self.target.context.directory);
                    logger::log!(level, "{consumer}: its dead letters wait for {target}: {error}");
                    return false;
                }
            }
        }
    }

    fn move_batch(&self, batch: &[Pending], epoch: u64) -> Result<()> {
        let mut copied = Vec::new();
        let all_copied = batch.iter().try_for_each(|&message| {
            let payload = self.consumer.reader.lock().read_payload(&self.consumer, message)?;
            let Some(payload) = payload else { return Ok(()) };
            let put = put::encode(&self.target.context, None, [payload]).and_then(|mut frame| {
                sync::block_on(put::put(&self.target, &mut frame, Duration::ZERO, Caller::Thread))
            });
            put.map(|_| copied.push(message.id))
                .or_else(|error| self.give_up(&[message.id], epoch, error))
        });
        if !copied.is_empty() {
            let log = &self.target.log;
            match log.sync().and_then(|()| log.check_identity()).and_then(|_| log.check()) {
                Ok(()) => {
                    self.settle(&copied, epoch, |state, id| state.backlog.ack_dead_letter(id))
                }
                Err(error) => self.give_up(&copied, epoch, error)?,
            }
        }
        all_copied
    }

    /// Hands messages out again if the target will never take them. Returns any other error.
    fn give_up(&self, ids: &[Id], epoch: u64, error: Error) -> Result<()> {
        if !matches!(error, Error::Closed | Error::SyncFailed { .. } | Error::MessageSize { .. }) {
            return Err(error);
        }
        let (consumer, target, ids_only) =
            (&self.consumer, &self.target.context.directory, ids.iter().map(|id| id.0));
        logger::error!(
            "{consumer}: {target} cannot take the dead letters {:?}, so they are handed out again: {error}",
            ids_only.collect::<Vec<_>>()
        );
        self.settle(ids, epoch, |state, id| {
            state.backlog.retry_dead(id);
            state.dead_letters.iter_mut().for_each(|it| _ = it.suspects.clear(id));
        });
        Ok(())
    }

    /// Messages may have been removed, or sought past, since they were read.
    fn settle(&self, ids: &[Id], epoch: u64, settle: impl Fn(&mut ConsumerState, Id)) {
        self.consumer.change(|state| {
            for &id in ids {
                if state.backlog.epochs.is_valid(epoch, id)
                    && state.backlog.unacked().dead().contains(&id)
                {
                    settle(state, id);
                }
            }
        });
    }
}
