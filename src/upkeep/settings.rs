//! The calls that change what is stored of the queue itself: its settings, consumers and sources.

use super::{Files, Goal};
use crate::consumer::Status;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::position::SegmentNumber;
use crate::format::settings::Settings;
use crate::sys::logger;

impl Files<'_> {
    /// Writes `settings` to a new segment header and to both slots of the metadata. If there is no room
    /// for the header, the next put creates it. This is also the whole of the move to format 3.
    pub fn store_settings(&mut self, settings: Settings, goal: Goal) -> Result<()> {
        let log = &self.engine.log;
        self.pause_appends();
        log.set_settings(settings);
        // If storing them fails now, a later checkpoint does it.
        log.upkeep.note_change();
        let has_header = log.try_roll()?;
        self.checkpoint_in_both_slots(goal)?;
        // The checkpoint may have made the room.
        if !has_header && log.try_roll()? { self.checkpoint(goal) } else { Ok(()) }
    }
}

impl Engine {
    pub fn forget_source(&self, source: &str) -> Result<()> {
        self.log.directory.check_process()?;
        let mut files = self.files();
        // With appends paused, the checkpoint passes every frame that could bring the mark back.
        files.pause_appends();
        self.log.check_open()?;
        self.log.sync()?;
        self.log.forget_source(source);
        files.checkpoint(Goal::Requested)
    }

    pub fn remove_consumer(&self, name: &str) -> Result<()> {
        self.log.directory.check_process()?;
        let mut files = self.files();
        self.log.check_open()?;
        let consumer = self.consumer(name)?;
        if self.consumers().len() == 1 {
            let reason = format!("cannot remove the consumer {name:?}: it is the last one");
            return Err(Error::invalid(reason));
        }
        files.pause_appends();
        self.log.sync()?;
        let depth = consumer.view(|backlog| backlog.depth());
        files.reconsider_from(SegmentNumber::default());
        self.forget_consumer(name);
        consumer.end(Status::Removed);
        let queue = &self.log.directory;
        logger::info!("{queue}: consumer {name:?} is removed, with {depth} unacked messages");

        let settings = Settings { consumers: self.consumer_names(), ..self.log.settings() };
        let stored = files.store_settings(settings, Goal::Requested);
        drop(files);
        // This may close a dead-letter queue, so no lock is held.
        self.routes.remove(name);
        stored
    }
}
