//! Calls the user's logger and wakers. They may put, block or panic.
//!
//! So neither is called while this thread holds a lock or does work that other calls wait for. Such
//! a stretch is a [`Critical`] section, and the calls are made when the last one ends.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

enum Callback {
    Wake(Waker),
    Log { level: log::Level, module: &'static str, text: String },
}

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static HAS_POSTPONED: Cell<bool> = const { Cell::new(false) };
    static POSTPONED: RefCell<Vec<Callback>> = const { RefCell::new(Vec::new()) };
    static IS_LOGGING: Cell<bool> = const { Cell::new(false) };
}

/// While this lives, its thread calls no user code.
pub(crate) struct Critical(PhantomData<*const ()>);

impl Critical {
    #[inline]
    pub fn enter() -> Self {
        DEPTH.set(DEPTH.get() + 1);
        Self(PhantomData)
    }

    /// Whether user code will run when the section ends.
    pub fn has_callbacks(&self) -> bool {
        HAS_POSTPONED.get()
    }
}

impl Drop for Critical {
    #[inline]
    fn drop(&mut self) {
        let depth = DEPTH.get() - 1;
        DEPTH.set(depth);
        if depth == 0 && HAS_POSTPONED.get() {
            run_postponed();
        }
    }
}

#[cold]
fn run_postponed() {
    HAS_POSTPONED.set(false);
    for callback in POSTPONED.try_with(RefCell::take).unwrap_or_default() {
        callback.run();
    }
}

impl Callback {
    fn run_when_safe(self) {
        // A thread that is ending can no longer keep a list.
        if DEPTH.get() == 0 || POSTPONED.try_with(|_| ()).is_err() {
            return self.run();
        }
        HAS_POSTPONED.set(true);
        POSTPONED.with_borrow_mut(|postponed| postponed.push(self));
    }

    /// A panic ends here, because other callers depend on this thread. The hook has reported it.
    fn run(self) {
        let was_logging = IS_LOGGING.get();
        _ = catch_unwind(AssertUnwindSafe(|| match self {
            Self::Wake(waker) => waker.wake(),
            Self::Log { level, module, text } => {
                IS_LOGGING.set(true);
                log::log!(target: module, level, "{text}");
            }
        }));
        IS_LOGGING.set(was_logging);
    }
}

pub(super) fn wake_task(waker: Waker) {
    Callback::Wake(waker).run_when_safe();
}

/// Whether the caller is the user's logger, in the middle of one of this library's lines.
#[inline]
pub(crate) fn is_logging() -> bool {
    IS_LOGGING.get()
}

/// The macros of the `log` crate, made safe to use anywhere. A call from inside the logger logs
/// nothing, since that could go on for ever.
pub(crate) mod logger {
    pub fn write(level: log::Level, module: &'static str, text: std::fmt::Arguments) {
        if level <= log::STATIC_MAX_LEVEL && level <= log::max_level() && !super::is_logging() {
            super::Callback::Log { level, module, text: text.to_string() }.run_when_safe();
        }
    }

    macro_rules! log_at {
        ($level:expr, $($text:tt)+) => {
            $crate::sys::logger::write($level, module_path!(), format_args!($($text)+))
        };
    }
    macro_rules! log_error {
        ($($text:tt)+) => { $crate::sys::logger::log!(::log::Level::Error, $($text)+) };
    }
    macro_rules! log_warn {
        ($($text:tt)+) => { $crate::sys::logger::log!(::log::Level::Warn, $($text)+) };
    }
    macro_rules! log_info {
        ($($text:tt)+) => { $crate::sys::logger::log!(::log::Level::Info, $($text)+) };
    }
    macro_rules! log_debug {
        ($($text:tt)+) => { $crate::sys::logger::log!(::log::Level::Debug, $($text)+) };
    }
    pub(crate) use {
        log_at as log, log_debug as debug, log_error as error, log_info as info, log_warn as warn,
    };
}
