//! A thread that writes standard error for the others.
//!
//! A write blocks for as long as a pipe or a terminal is stalled. A command that catches signals
//! must still close its queue and exit then, so none of its other threads writes there.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use indicatif::ProgressBar;

use super::Unit;
use crate::text::human;

/// How many lines may wait. Further lines of the log are counted and left out.
const MAX_WAITING_LINES: usize = 1024;
const TICK: Duration = Duration::from_millis(50);
/// How long the last lines get after a signal.
const GRACE: Duration = Duration::from_secs(1);

static RELAY: OnceLock<Relay> = OnceLock::new();

pub struct Relay {
    requests: Sender<Request>,
    left_out: AtomicU64,
    is_signalled: Arc<AtomicBool>,
    /// Disconnects when the thread ends.
    ended: Receiver<()>,
}

enum Request {
    Write(String),
    Follow { doing: &'static str, unit: Unit, total: u64, done: Arc<AtomicU64> },
    End,
}

impl Relay {
    /// From now on, everything for standard error goes through the thread.
    pub fn start(is_signalled: Arc<AtomicBool>) -> io::Result<()> {
        let (requests, receiver) = crossbeam_channel::unbounded();
        let (running, ended) = crossbeam_channel::bounded(0);
        thread::Builder::new().spawn(move || {
            serve(&receiver);
            drop(running);
        })?;
        RELAY.get_or_init(|| Self { requests, left_out: AtomicU64::new(0), is_signalled, ended });
        Ok(())
    }

    pub fn get() -> Option<&'static Self> {
        RELAY.get()
    }

    pub(super) fn write(&self, text: String) {
        self.send(Request::Write(text));
    }

    /// Like [`write`](Self::write), unless too many lines are waiting.
    pub(super) fn write_if_room(&self, text: String) {
        if self.requests.len() < MAX_WAITING_LINES {
            self.write(text);
        } else {
            self.left_out.fetch_add(1, SeqCst);
        }
    }

    /// Shows a progress bar that follows `done`, until the relay ends.
    pub(super) fn follow(&self, doing: &'static str, unit: Unit, total: u64, done: Arc<AtomicU64>) {
        self.send(Request::Follow { doing, unit, total, done });
    }

    /// Waits until everything is written. After a signal, it waits only briefly.
    pub fn finish(&self) {
        let left_out = self.left_out.load(SeqCst);
        if left_out > 0 {
            let lines = human::count(left_out, "line");
            self.write(format!("diskq: warning: standard error stalled, and missed {lines}\n"));
        }
        self.send(Request::End);
        let has_ended = |wait| self.ended.recv_timeout(wait) != Err(RecvTimeoutError::Timeout);
        while !self.is_signalled.load(SeqCst) && !has_ended(TICK) {}
        has_ended(GRACE);
    }

    fn send(&self, request: Request) {
        // It fails only after `finish`, when the process is about to exit.
        _ = self.requests.send(request);
    }
}

fn serve(requests: &Receiver<Request>) {
    let (mut bar, mut position) = (ProgressBar::hidden(), Arc::<AtomicU64>::default());
    loop {
        match requests.recv_timeout(TICK) {
            Ok(Request::Write(text)) => super::write_now(&text),
            Ok(Request::Follow { doing, unit, total, done }) => {
                bar = super::progress(doing, unit);
                bar.set_length(total);
                position = done;
            }
            Ok(Request::End) | Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {}
        }
        bar.set_position(position.load(SeqCst));
    }
}
