//! The process's logger. It adds the engine's lines to the history of their run, and may answer each
//! with a put, on whichever thread has logged it.

use std::sync::{Arc, Mutex, Once};

use super::threads::Threads;
use super::user::User;

/// One run's part: who makes the puts, and how many more.
#[derive(Default)]
pub(super) struct Logger(Mutex<Option<(User, u32)>>);

impl Logger {
    pub fn start_putting(&self, user: User, puts: u32) {
        *self.0.lock().unwrap() = Some((user, puts));
    }

    pub fn stop_putting(&self) {
        let _putter = self.0.lock().unwrap().take();
    }

    fn next_putter(&self) -> Option<User> {
        let mut putter = self.0.lock().unwrap();
        let (user, puts) = putter.as_mut()?;
        *puts = puts.checked_sub(1)?;
        Some(User { life: Arc::clone(&user.life), rng: user.rng.fork() })
    }
}

/// Every race calls this, because the level of the log has an effect on a seed's schedule.
pub(super) fn install() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        if log::set_logger(&Dispatcher).is_ok() {
            log::set_max_level(log::LevelFilter::Debug);
        }
    });
}

struct Dispatcher;

impl log::Log for Dispatcher {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let Some(threads) = Threads::current() else { return };
        threads.note(format_args!("logs: {}", record.args()));
        if let Some(mut putter) = threads.logger.next_putter() {
            putter.put_from_logger();
        }
    }

    fn flush(&self) {}
}
