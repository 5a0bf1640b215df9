//! A log agent on tokio. It ships each line to two flaky sinks, and can send recent lines again.
//!
//! ```sh
//! cargo run --example forwarder --features async
//! ```
//!
//! A line is stored once, under one cap, and a sink that is down does not hold up the other.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use diskq::{BatchLimits, Consumer, Delivery, Error, Options, Seek};
use tokio::time::sleep;

const LINES: usize = 20_000;
/// The lines of a batch share one fsync.
const LINES_AT_ONCE: usize = 100;
const LIMITS: BatchLimits = BatchLimits::new(500).bytes(1 << 20).linger(Duration::from_millis(50));
const TEN_MINUTES: Duration = Duration::from_secs(600);

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let options = Options::new().consumers(["archive", "search"]).retain_acked(TEN_MINUTES);
    let queue = options.max_disk_bytes(50_000_000).open(&dir, "logs")?;
    let (archive, search) = (queue.consumer("archive")?, queue.consumer("search")?);
    let archiving = tokio::spawn(forward(archive, FlakySink::new(1)));
    let indexing = tokio::spawn(forward(search.clone(), FlakySink::new(2)));

    let mut ids = BTreeSet::new();
    for first in (0..LINES).step_by(LINES_AT_ONCE) {
        let lines = (first..first + LINES_AT_ONCE).map(|nth| format!("request {nth} took 7 ms"));
        ids.extend(queue.put_batch_async(lines).await?);
    }
    // Each consumer ends once it has acked every line.
    queue.finish();
    let (archived, indexed) = (archiving.await??, indexing.await??);

    // The search index is lost, and its replacement needs the last ten minutes.
    let sought = search.seek(Seek::Time(SystemTime::now() - TEN_MINUTES))?;
    println!("replaying {} lines; some may be missing: {}", sought.depth, sought.has_gap);
    let replayed = forward(search, FlakySink::new(3)).await?;
    queue.close_async().await?;

    if [archived, indexed, replayed].iter().any(|sink| sink.received != ids) {
        return Err("a sink did not receive what was put".into());
    }
    Ok(())
}

/// Sends one batch at a time, until the queue is finished and this consumer has acked all of it.
async fn forward(consumer: Consumer, mut sink: FlakySink) -> diskq::Result<FlakySink> {
    loop {
        let batch = match consumer.get_batch_async(LIMITS).await {
            Err(Error::Closed) => break,
            batch => batch?,
        };
        match sink.send(&batch).await {
            Ok(()) => batch.ack()?,
            Err(Unavailable) => {
                let pause = Duration::from_millis(25 << batch[0].attempts().min(5));
                let (name, depth) = (consumer.name(), consumer.depth());
                println!("{name} is down with {depth} lines to go; pausing for {pause:?}");
                batch.back_off(pause);
            }
        }
    }
    println!("{} has received {} lines", consumer.name(), sink.received.len());
    Ok(sink)
}

/// Stands in for a remote service that drops duplicates by id. It fails one request in eight.
struct FlakySink {
    random: fastrand::Rng,
    received: BTreeSet<u64>,
}

struct Unavailable;

impl FlakySink {
    fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), received: BTreeSet::new() }
    }

    async fn send(&mut self, batch: &[Delivery]) -> Result<(), Unavailable> {
        sleep(Duration::from_millis(self.random.u64(5..20))).await;
        if self.random.u8(..8) == 0 {
            return Err(Unavailable);
        }
        self.received.extend(batch.iter().map(Delivery::id));
        Ok(())
    }
}
