//! The async calls. They drive the same steps as the blocking ones, and send the steps' chores to
//! a shared pool of threads.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use futures_lite::future;
use futures_timer::Delay;

use crate::batch::{Batch, BatchLimits};
use crate::delivery::Delivery;
use crate::engine::gate::{Gate, Pass};
use crate::engine::operation::{FOREVER, LONGEST_WAIT, Operation, Step};
use crate::engine::{Engine, Gather, Put, SyncAll, lock};
use crate::error::{Error, Result};
use crate::queue::Queue;

/// The async calls, behind the feature `async`. They work on any executor.
///
/// None of them makes the executor's thread wait for room, a message, a sync or a read. A put does
/// its writes to the page cache there. Each may be cancelled at any await: a get then consumes
/// nothing, and a put is queued whole or not at all.
///
/// ```
/// # futures_lite::future::block_on(async {
/// # let dir = tempfile::tempdir()?;
/// let queue = diskq::Queue::open(&dir, "events")?;
/// queue.put_async("hello").await?;
/// queue.get_async().await?.ack()?;
/// queue.close_async().await?;
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
impl Queue {
    /// [`put`](Self::put), as a future.
    pub fn put_async(&self, message: impl AsRef<[u8]>) -> impl Future<Output = Result<u64>> + Send {
        let put = self.put_batch_async([message]);
        async move { Ok(put.await?.start) }
    }

    /// [`put_batch`](Self::put_batch), as a future.
    pub fn put_batch_async(
        &self,
        messages: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> impl Future<Output = Result<Range<u64>>> + Send {
        // Encoded now, so that the future is `Send` whatever the messages are.
        let put = Put::new(self.engine(), None, messages);
        async move { Ok(run(self.engine(), put?).await?.unwrap_or_default()) }
    }

    /// [`put_from`](Self::put_from), as a future.
    pub fn put_from_async(
        &self,
        source: &str,
        mark: u64,
        messages: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> impl Future<Output = Result<Option<Range<u64>>>> + Send {
        let put = Put::new(self.engine(), Some((source, mark)), messages);
        async move { run(self.engine(), put?).await }
    }

    /// [`get`](Self::get), as a future.
    pub async fn get_async(&self) -> Result<Delivery> {
        get(self.engine()).await
    }

    /// [`get_batch`](Self::get_batch), as a future.
    pub async fn get_batch_async(&self, limits: BatchLimits) -> Result<Batch> {
        let engine = self.engine();
        Ok(Batch::new(engine, run(engine, Gather::new(engine, limits.checked()?)).await?))
    }

    /// [`sync`](Self::sync), as a future.
    pub async fn sync_async(&self) -> Result<()> {
        run(self.engine(), SyncAll::new(self.engine())).await
    }

    /// [`close`](Self::close), as a future. Once polled, it closes the queue even if it is dropped.
    pub async fn close_async(&self) -> Result<()> {
        // `close` takes its own gates. This one only tells when it has ended.
        unblock(self.engine(), Gate::default().pass(), |engine, _| engine.close()).await
    }

    /// The messages as a stream. It ends when [`get`](Self::get) would return `Closed`, and goes
    /// on after any other error.
    ///
    /// ```
    /// use futures_lite::StreamExt;
    ///
    /// # futures_lite::future::block_on(async {
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = diskq::Queue::open(&dir, "events")?;
    /// queue.put_batch_async(["a", "b"]).await?;
    /// queue.finish();
    /// let mut messages = queue.stream();
    /// while let Some(message) = messages.next().await {
    ///     message?.ack()?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn stream(&self) -> Deliveries {
        Deliveries { engine: self.engine().clone(), next: None }
    }
}

/// The stream from [`Queue::stream`]. It takes a message only when polled, and does not keep the
/// queue open.
#[must_use = "a stream does nothing unless it is polled"]
pub struct Deliveries {
    engine: Arc<Engine>,
    next: Option<Pin<Box<dyn Future<Output = Result<Delivery>> + Send + Sync>>>,
}

impl Stream for Deliveries {
    type Item = Result<Delivery>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { engine, next } = self.get_mut();
        let future = next.get_or_insert_with(|| {
            let engine = engine.clone();
            Box::pin(async move { get(&engine).await })
        });
        let result = ready!(future.as_mut().poll(context));
        *next = None;
        Poll::Ready(Some(result).filter(|result| !matches!(result, Err(Error::Closed))))
    }
}

impl fmt::Debug for Deliveries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.engine.directory().queue();
        f.debug_struct("Deliveries").field("name", &name).finish_non_exhaustive()
    }
}

async fn get(engine: &Arc<Engine>) -> Result<Delivery> {
    let taken = run(engine, engine.get(FOREVER)).await?;
    taken.map(|taken| Delivery::new(engine, taken)).ok_or(Error::Closed)
}

/// The async twin of [`Engine::run`].
async fn run<O: Operation>(engine: &Arc<Engine>, mut operation: O) -> Result<O::Output> {
    take_turns().await;
    let mut outcome = Ok(());
    loop {
        outcome = match operation.step(outcome)? {
            Step::Done(output) => return Ok(output),
            Step::Run(chore, pass) => {
                unblock(engine, pass, |engine, pass| engine.run_chore(chore, pass)).await
            }
            Step::Behind(comes_back) => {
                comes_back.wait_async().await;
                Ok(())
            }
            Step::Wait(listener, patience) => {
                if patience == FOREVER {
                    listener.await;
                } else {
                    future::or(listener, Delay::new(patience.min(LONGEST_WAIT))).await;
                }
                Ok(())
            }
        };
    }
}

/// Most calls are ready at once, so a loop of them would never let another task run.
async fn take_turns() {
    thread_local!(static CALLS: Cell<u8> = const { Cell::new(0) });
    if CALLS.replace(CALLS.get().wrapping_add(1)) == u8::MAX {
        future::yield_now().await;
    }
}

/// Runs `work` off this thread, to its end even if this future is dropped.
async fn unblock(
    engine: &Arc<Engine>,
    pass: Pass,
    work: impl FnOnce(&Engine, &Pass) -> Result<()> + Send + 'static,
) -> Result<()> {
    let outcome = Arc::new(Outcome { engine: engine.clone(), error: Mutex::new(None) });
    let shared = outcome.clone();
    let comes_back = pass.lend(move |pass| *lock(&shared.error) = work(&shared.engine, pass).err());
    let lent = comes_back.clone();
    blocking::unblock(move || lent.help()).detach();
    comes_back.wait_async().await;
    lock(&outcome.error).take().map_or(Ok(()), Err)
}

/// An error that is logged if its caller has gone.
struct Outcome {
    engine: Arc<Engine>,
    error: Mutex<Option<Error>>,
}

impl Drop for Outcome {
    fn drop(&mut self) {
        if let Some(error) = &*lock(&self.error) {
            log::warn!("{}: a cancelled call failed: {error}", self.engine.directory());
        }
    }
}
