//! An executor for one async call, which may drop it at any `await`, or keep it and poll it no more.

use std::pin::{Pin, pin};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::Event;
use super::life::Life;
use super::user::User;
use crate::Consumer;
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

/// A get that has its place among the waiters, and is never polled again.
pub(super) struct KeptGet<F> {
    life: Arc<Life>,
    _future: Pin<Box<F>>,
}

impl<F> Drop for KeptGet<F> {
    fn drop(&mut self) {
        self.life.neglected_futures.fetch_sub(1, SeqCst);
    }
}

fn poll_once<F: Future>(future: &mut Pin<Box<F>>) -> Poll<F::Output> {
    future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

impl User {
    /// Now and then, starts a get that must hold up no other for as long as the result is kept.
    pub fn keep_a_get<'a>(
        &mut self,
        index: usize,
        consumer: &'a Consumer,
    ) -> Option<Option<KeptGet<impl Future + use<'a>>>> {
        let life = self.life.clone();
        if !life.world.race.has_tasks || !self.one_in(3) {
            return Some(None);
        }
        let began = life.model()?.begin_get(index, 1);
        let mut future = Box::pin(consumer.get_async());
        let Poll::Ready(result) = poll_once(&mut future) else {
            life.model()?.end_get(index, began, None);
            life.model()?.count(Event::KeptFuture, 1);
            life.neglected_futures.fetch_add(1, SeqCst);
            return Some(Some(KeptGet { life, _future: future }));
        };
        let handouts =
            life.model()?.end_get(index, began, Some(result.as_ref().map(slice::from_ref)));
        if let Ok(delivery) = result {
            self.settle_somehow(index, handouts[0], delivery)?;
        }
        Some(None)
    }

    /// Polls a few puts once each, and then makes a blocking one. That must not wait for their next
    /// polls, and must not overtake them.
    pub fn put_behind_kept_futures(&mut self) -> Option<()> {
        let life = self.life.clone();
        let mut kept = Vec::new();
        for _ in 0..self.rng.u8(1..3) {
            let (put, messages) = life.model()?.begin_put(&self.choose_lens(), None);
            let mut future = Box::pin(life.queue.put_batch_async(messages));
            let polled = poll_once(&mut future);
            life.model()?.count(Event::KeptFuture, polled.is_pending().into());
            match polled {
                Poll::Ready(result) => self.end_put(put, &result.map(Some))?,
                Poll::Pending => kept.push((put, future)),
            }
        }
        let (last, messages) = life.model()?.begin_put(&self.choose_lens(), None);
        let result = life.queue.put_batch(messages);
        let (mut ids, last_id) = (Vec::new(), result.as_ref().ok().map(|ids| ids.start));
        let mut goes_on = self.end_put(last, &result.map(Some));

        let host = life.world.disk.runtime.host();
        for (put, mut future) in kept {
            let result = loop {
                match future.as_mut().poll(&mut Context::from_waker(&host.unparker())) {
                    Poll::Ready(result) => break result,
                    Poll::Pending => host.park(Duration::MAX),
                }
            };
            ids.extend(result.as_ref().map(|ids| ids.start));
            goes_on = self.end_put(put, &result.map(Some)).and(goes_on);
        }
        ids.extend(last_id);
        assert!(ids.is_sorted(), "P1: a put overtakes one that was polled before it: {ids:?}");
        goes_on
    }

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
        life.world.model().cancel_call();
        None
    }
}
