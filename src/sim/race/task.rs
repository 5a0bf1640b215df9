//! An executor for one async call, which may drop it at any `await`.

use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use std::time::Duration;

use super::Event;
use super::user::User;
use crate::sys::Countdown;

/// What a task does with a future after its last poll, before it drops it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Farewell {
    Nothing,
    /// It takes a wake-up with it, which the engine has to pass on.
    WaitForWakeUp,
    /// It keeps its place among the waiters, and does not respond.
    Neglect,
}

impl User {
    /// Runs `call`. Returns `None` if it has cancelled it, at random or after `timeout`.
    pub fn poll<T>(&mut self, timeout: Duration, call: impl Future<Output = T>) -> Option<T> {
        let (life, mut call) = (self.life.clone(), pin!(call));
        let runtime = &life.world.disk.runtime;
        let (waker, mut timeout) = (runtime.host().unparker(), Countdown::new(timeout));
        let mut polls = if self.one_in(3) { self.rng.u32(1..4) } else { u32::MAX };
        let farewell =
            self.choose(&[Farewell::Nothing, Farewell::WaitForWakeUp, Farewell::Neglect]);
        // A probe for lost wake-ups must cancel nothing.
        let is_probing = || life.world.model().session.is_probing;
        loop {
            if let Poll::Ready(output) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            polls -= u32::from(!is_probing());
            if polls == 0 && farewell != Farewell::WaitForWakeUp {
                break;
            }
            let Some(remaining) = timeout.remaining(runtime) else { break };
            runtime.host().park(if polls == 0 {
                remaining.min(Duration::from_secs(1))
            } else {
                remaining
            });
            if polls == 0 && !is_probing() {
                break;
            }
        }
        if farewell == Farewell::Neglect {
            life.neglected_futures.fetch_add(1, SeqCst);
            self.pause();
            life.neglected_futures.fetch_sub(1, SeqCst);
        }
        life.world.threads.note(format_args!("cancels its call"));
        life.world.model().count(Event::CancelledCall, 1);
        None
    }
}
