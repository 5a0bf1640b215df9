//! Opens the queue that a command names. Everything that can be checked first is checked first,
//! because an open may itself change the queue.

use std::time::Duration;

use diskq::inspect::{self, Snapshot};
use diskq::{Durability, Options, Queue, WhenFull};

use crate::failure::{Failure, Result};
use crate::flags::{CompactionFlags, Limits, OpenFlags, QueueFlags, Settings, WaitFlag};
use crate::target::{Target, is_not_found};

pub const DEFAULT_CONSUMER: &str = "default";
const DEFAULT_MAX_SCHEDULED: usize = 131_072;

pub struct Opener {
    pub target: Target,
    options: Options,
    pub settings: Settings,
    /// Those that the flags give.
    pub limits: Limits,
    pub compaction: CompactionFlags,
    pub wait: WaitFlag,
    may_create: bool,
    /// Whether acks or expiry can make room under the cap while this process has the lock.
    can_make_room: bool,
}

pub struct Opened {
    pub queue: Queue,
    /// Those in force.
    pub limits: Limits,
    /// The policy is to block, but puts fail instead, since they could wait at the cap for ever.
    pub fails_instead_of_blocking: bool,
}

impl Opener {
    fn new(
        target: &Target,
        (options, settings): (Options, Settings),
        flags: &OpenFlags,
    ) -> Result<Self> {
        if flags.limits.has_only_policy() {
            let recorded = target.snapshot_if_present()?.and_then(|snapshot| snapshot.limits);
            if !recorded.map(Limits::from).is_some_and(Limits::limits_space) {
                let needs = "--when-full needs --max-disk-bytes or --min-free-bytes";
                return Err(Failure::new(format!("{needs}, since the queue records neither")));
            }
        }
        Ok(Self {
            target: target.clone(),
            options,
            settings,
            limits: flags.limits,
            compaction: CompactionFlags::default(),
            wait: flags.wait,
            may_create: false,
            can_make_room: false,
        })
    }

    /// For a command that puts, and so may create the queue. Reads the key files.
    pub fn creating(target: &Target, flags: &QueueFlags) -> Result<Self> {
        let opener = Self::new(target, flags.options()?, &flags.open)?;
        let can_make_room = flags.max_age.is_some();
        Ok(Self { may_create: true, can_make_room, ..opener.with_compaction(flags.compaction) })
    }

    /// For a command that needs the queue to exist. Also returns the queue's consumers.
    pub fn existing(target: &Target, flags: &OpenFlags) -> Result<(Self, Consumers)> {
        let snapshot = target.snapshot(&inspect::Options::new())?;
        // Storing another key could leave a queue that its service can no longer open.
        let (options, mut settings) =
            flags.apply(Options::new().keep_encryption(true).create(false))?;
        settings.key = None;
        let options = (options, settings);
        Ok((Self::new(target, options, flags)?, Consumers::of(&snapshot)))
    }

    /// Leaves the fsyncs of puts to the caller, whatever `--durability` says.
    pub fn flushed(self) -> Self {
        Self { options: self.options.durability(Durability::Flushed), ..self }
    }

    pub fn with_compaction(self, compaction: CompactionFlags) -> Self {
        Self { compaction, ..self }
    }

    /// For a command that acks for one of `consumers` while it puts.
    pub fn acking(self, consumers: &Consumers) -> Self {
        Self { can_make_room: self.can_make_room || !consumers.are_several(), ..self }
    }

    pub fn open(&self) -> Result<Opened> {
        self.explain(self.try_open(self.wait.time()))
    }

    pub fn try_open(&self, lock_wait: Duration) -> diskq::Result<Opened> {
        let (Target { dir, name }, mut limits) = (&self.target, self.limits);
        // The recorded limits are read under the lock, since its last holder may have changed them.
        let options = self.limits.apply(self.options.clone()).lock_wait(lock_wait);
        let queue = options.open_revised(dir, name, |recorded| {
            let recorded = recorded.map(Limits::from).unwrap_or_default();
            limits = self.limits.or(recorded);
            let snapshot = inspect::snapshot(dir, name).map_err(|error| error.to_string())?;
            self.check_change(recorded, limits, &snapshot)?;
            Ok(self.options_for(limits, &snapshot))
        })?;
        Ok(Opened { queue, limits, fails_instead_of_blocking: self.could_block_for_ever(limits) })
    }

    pub fn explain(&self, opened: diskq::Result<Opened>) -> Result<Opened> {
        if !self.may_create && opened.as_ref().is_err_and(is_not_found) {
            // The owner has deleted the queue while this waited for the lock.
            self.target.check_exists()?;
        }
        opened.map_err(|error| self.wait.explain(error))
    }

    /// A policy of dropping was chosen for the recorded limits, and not for any others.
    fn check_change(&self, old: Limits, new: Limits, snapshot: &Snapshot) -> Result<(), String> {
        let is_tighter = new.has_smaller_cap_than(old) || new.floor() > old.floor();
        if is_tighter && new.drops() && !self.limits.has_policy() && snapshot.depth > 0 {
            return Err("the queue records drop-oldest, so a tighter limit could drop messages \
                        that it has kept; give --when-full too"
                .to_owned());
        }
        if old.drops() && old.has_smaller_cap_than(new) {
            log::warn!(
                "the cap is raised; a service that opens the queue with the old one drops \
                 whatever is over it"
            );
        }
        Ok(())
    }

    fn options_for(&self, limits: Limits, snapshot: &Snapshot) -> Options {
        // Scheduled messages beyond this number would count against `max_in_flight`. But a higher
        // number than is needed would keep more of the cap free for records than the service does.
        let scheduled = snapshot.consumers.iter().map(|consumer| consumer.scheduled).max();
        let scheduled = usize::try_from(scheduled.unwrap_or(0)).unwrap_or(usize::MAX);
        let options = limits
            .apply(self.options.clone())
            .max_scheduled(scheduled.max(DEFAULT_MAX_SCHEDULED))
            .never_block(self.could_block_for_ever(limits));
        self.compaction.apply(options, snapshot.limits)
    }

    fn could_block_for_ever(&self, limits: Limits) -> bool {
        limits.cap().is_some() && limits.when_full() == WhenFull::Block && !self.can_make_room
    }
}

/// The names of a queue's consumers.
pub struct Consumers(Vec<String>);

impl Consumers {
    fn of(snapshot: &Snapshot) -> Self {
        Self(snapshot.consumers.iter().map(|consumer| consumer.name.clone()).collect())
    }

    /// The consumers that the queue will have once it is opened with `flags`.
    pub fn after_open(target: &Target, flags: &QueueFlags) -> Result<Self> {
        let Self(stored) = match target.snapshot_if_present()? {
            Some(snapshot) => Self::of(&snapshot),
            None => Self(vec![DEFAULT_CONSUMER.to_owned()]),
        };
        let mut names = match flags.consumers() {
            Some(given) if stored == [DEFAULT_CONSUMER] => given.to_vec(),
            given => [&stored, given.unwrap_or_default()].concat(),
        };
        names.sort();
        names.dedup();
        Ok(Self(names))
    }

    pub fn are_several(&self) -> bool {
        self.0.len() > 1
    }

    /// Returns `wanted` if it exists. Without it, returns the only consumer, or else `default`.
    pub fn choose(&self, wanted: Option<&str>) -> Result<String> {
        let name = match (wanted, &self.0[..]) {
            (Some(name), _) => name,
            (None, [only]) => only,
            (None, _) => DEFAULT_CONSUMER,
        };
        if self.0.iter().any(|stored| stored == name) {
            return Ok(name.to_owned());
        }
        let problem = match wanted {
            Some(name) => format!("the queue has no consumer {name:?}"),
            None => "name a consumer with --consumer".to_owned(),
        };
        Err(Failure::new(format!("{problem}; the queue's consumers are {:?}", self.0)))
    }
}
