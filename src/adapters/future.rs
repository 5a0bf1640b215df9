//! The async calls. They run the same code as the blocking ones, as a [`Caller::Task`].

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use futures_lite::{future, stream};

use super::{Batch, BatchLimits, ERROR_PAUSE};
use crate::close;
use crate::consumer::{self, Consumer, ConsumerCore, Purpose};
use crate::delivery::Delivery;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::log::put::{self, Syncing};
use crate::queue::Queue;
use crate::sys::{self, Caller};

/// The async calls, which need the Cargo feature `async`. They work on any executor.
///
/// None of them blocks the executor's thread while it waits for room, a message, an fsync or a
/// read. A `Flushed` put may write to the page cache on that thread, and any put may wait there for
/// another's such write, which hangs if the file system is frozen. Each call can be cancelled at any
/// await: a get then consumes nothing, and a put is queued whole or not at all.
///
/// A put takes its place among the puts at its first poll, and from then on needs no poll to be stored.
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
    /// The async form of [`put`](Self::put).
    pub fn put_async(&self, message: impl AsRef<[u8]>) -> impl Future<Output = Result<u64>> + Send {
        let put = self.put_batch_async([message]);
        async move { Ok(put.await?.start) }
    }

    /// The async form of [`put_batch`](Self::put_batch).
    pub fn put_batch_async(
        &self,
        messages: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> impl Future<Output = Result<Range<u64>>> + Send {
        let put = self.append_async(None, messages);
        async move { Ok(put.await?.unwrap_or_default()) }
    }

    /// The async form of [`put_from`](Self::put_from).
    pub fn put_from_async(
        &self,
        source: &str,
        mark: u64,
        messages: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> impl Future<Output = Result<Option<Range<u64>>>> + Send {
        self.append_async(Some((source, mark)), messages)
    }

    fn append_async(
        &self,
        source: Option<(&str, u64)>,
        messages: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> impl Future<Output = Result<put::Ids>> + Send {
        // Encoded now, so that the future is `Send` whatever the messages are.
        let (engine, log) = (self.engine(), &self.engine().log);
        let frame = put::encode(log, source, messages);
        async move {
            let started = put::start(
                engine,
                frame?,
                log.config.put_timeout(),
                Caller::Task,
                Syncing::ByOptions,
            )?;
            // Only now, or a later put could overtake this one.
            take_turns().await;
            started.finish().await
        }
    }

    /// The async form of [`get`](Self::get).
    pub async fn get_async(&self) -> Result<Delivery> {
        self.default_consumer()?.get_async().await
    }

    /// The async form of [`get_batch`](Self::get_batch).
    pub async fn get_batch_async(&self, limits: BatchLimits) -> Result<Batch> {
        self.default_consumer()?.get_batch_async(limits).await
    }

    /// The async form of [`sync`](Self::sync).
    pub async fn sync_async(&self) -> Result<()> {
        self.on_pool(Engine::sync).await
    }

    /// The async form of [`close`](Self::close). Once the future has been polled, the queue is
    /// closed even if the future is dropped.
    pub async fn close_async(&self) -> Result<()> {
        self.on_pool(close::close).await
    }

    async fn on_pool(&self, call: fn(&Engine) -> Result<()>) -> Result<()> {
        let engine = self.engine().clone();
        engine.log.directory.check_process()?;
        self.engine().lane.run(Caller::Task, move || call(&engine)).await
    }

    /// Returns the messages as a stream, which ends when [`get`](Self::get) would return
    /// [`Closed`](Error::Closed). It yields any other error, and continues after a short pause.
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
        match self.default_consumer() {
            Ok(consumer) => consumer.stream(),
            Err(error) => Deliveries::new(self.engine(), stream::once(Err(error))),
        }
    }
}

/// The async gets, which need the Cargo feature `async`. They behave like those of [`Queue`].
impl Consumer {
    /// The async form of [`get`](Self::get).
    pub async fn get_async(&self) -> Result<Delivery> {
        get_one(self.engine(), &self.core).await
    }

    /// The async form of [`get_batch`](Self::get_batch).
    pub async fn get_batch_async(&self, limits: BatchLimits) -> Result<Batch> {
        take_turns().await;
        let (engine, limits) = (self.engine(), limits.checked()?);
        consumer::get_batch(engine, &self.core, limits, Purpose::Take, Caller::Task, None)
            .await
            .map(Batch)
    }

    /// Returns this consumer's messages as a stream. See [`Queue::stream`].
    pub fn stream(&self) -> Deliveries {
        let start = (self.engine().clone(), self.core.clone(), false);
        let results = stream::unfold(start, async |(engine, consumer, has_failed)| {
            if has_failed {
                sys::sleep(engine.log.directory.runtime(), Caller::Task, ERROR_PAUSE).await;
            }
            let result = get_one(&engine, &consumer).await;
            let has_failed = !matches!(result, Ok(_) | Err(Error::Closed));
            Some((result, (engine, consumer, has_failed)))
        });
        Deliveries::new(self.engine(), results)
    }
}

/// The stream from [`Queue::stream`] or [`Consumer::stream`]. It takes a message only when it is
/// polled, and does not keep the queue open.
#[must_use = "a stream does nothing unless it is polled"]
pub struct Deliveries {
    engine: Arc<Engine>,
    results: Pin<Box<dyn Stream<Item = Result<Delivery>> + Send + Sync>>,
}

impl Deliveries {
    fn new(
        engine: &Arc<Engine>,
        results: impl Stream<Item = Result<Delivery>> + Send + Sync + 'static,
    ) -> Self {
        Self { engine: engine.clone(), results: Box::pin(results) }
    }
}

impl Stream for Deliveries {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let result = ready!(self.results.as_mut().poll_next(context));
        Poll::Ready(result.filter(|result| !matches!(result, Err(Error::Closed))))
    }
}

impl fmt::Debug for Deliveries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.engine.log.directory.queue();
        f.debug_struct("Deliveries").field("name", &name).finish_non_exhaustive()
    }
}

async fn get_one(engine: &Arc<Engine>, consumer: &Arc<ConsumerCore>) -> Result<Delivery> {
    take_turns().await;
    consumer::get_async(engine, consumer).await
}

/// Yields to the executor now and then. Most calls are ready at once, so a loop of them would
/// otherwise never let another task run.
async fn take_turns() {
    thread_local!(static CALLS: Cell<u8> = const { Cell::new(0) });
    if CALLS.replace(CALLS.get().wrapping_add(1)) == u8::MAX {
        future::yield_now().await;
    }
}
