//! Everything that goes to standard error: failures, the library's log, and progress.

mod relay;

use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use log::{Level, LevelFilter, Log, Metadata, Record};

pub use self::relay::Relay;
use crate::failure::Failure;
use crate::text::escape;

/// A line may quote an argument of any length.
const MAX_LINE_CHARS: usize = 1000;

/// The progress bars, which are drawn only on a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn report(failure: &Failure) {
    line(&format!("diskq: error: {}", failure.message));
    for note in &failure.notes {
        line(&format!("  {note}"));
    }
}

fn line(line: &str) {
    write(line, "\n");
}

pub fn prompt(question: &str) {
    write(question, " ");
}

fn write(text: &str, end: &str) {
    let text = escape::shortened(text, MAX_LINE_CHARS) + end;
    match Relay::get() {
        Some(relay) => relay.write(text),
        None => write_now(&text),
    }
}

fn write_now(text: &str) {
    // There is nowhere left to report this failure, and it is no reason to stop the work.
    let _ = BARS.suspend(|| io::stderr().write_all(text.as_bytes()));
}

/// Shows the warnings and errors that the library and the tool log.
pub fn show_log() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &Record) {
        let level = if record.level() == Level::Error { "error" } else { "warning" };
        let text = format!("diskq: {level}: {}", record.args());
        let text = escape::shortened(&text, MAX_LINE_CHARS) + "\n";
        match Relay::get() {
            Some(relay) => relay.write_if_room(text),
            None => write_now(&text),
        }
    }

    fn flush(&self) {}
}

/// What a progress bar counts.
#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Messages,
    /// Lines of input, whose total is unknown.
    Lines,
}

/// A bar that appears at its first update, and is erased when it is dropped.
pub fn progress(doing: &'static str, unit: Unit) -> ProgressBar {
    let template = match unit {
        Unit::Bytes => "{prefix} {wide_bar} {bytes} of {total_bytes}, {eta} left",
        Unit::Messages => "{prefix} {wide_bar} {human_pos} of {human_len} messages, {eta} left",
        Unit::Lines => "{prefix} {human_pos} lines in {elapsed}",
    };
    let style = ProgressStyle::with_template(template);
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::hidden().with_style(style).with_prefix(doing);
    BARS.add(bar.with_finish(ProgressFinish::AndClear))
}

/// Shows a bar that follows `done` until the command ends. It needs the [`Relay`].
pub fn follow(doing: &'static str, unit: Unit, total: u64, done: Arc<AtomicU64>) {
    if let Some(relay) = Relay::get() {
        relay.follow(doing, unit, total, done);
    }
}

/// Returns a progress callback for the library, which passes it the work done and the total.
pub fn updater(bar: &ProgressBar) -> impl FnMut(u64, u64) {
    let mut last_total = None;
    move |done, total| {
        // Unlike setting the position, setting the length takes a lock and reads the clock.
        if last_total.replace(total) != Some(total) {
            bar.set_length(total);
        }
        bar.set_position(done);
    }
}
