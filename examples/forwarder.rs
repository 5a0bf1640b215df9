//! A telemetry forwarder on tokio. Many tasks put, and batches go to a sink that often fails.
//!
//! ```sh
//! cargo run --example forwarder --features async
//! ```
//!
//! It shuts down gracefully when the sensors are done, or at Ctrl-C.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use diskq::{BatchLimits, Delivery, Error, Options, Queue, WhenFull};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

const SENSORS: u32 = 50;
const READINGS_PER_SENSOR: u32 = 1000;
const BATCHES_IN_FLIGHT: usize = 4;
const LIMITS: BatchLimits = BatchLimits::new(500).bytes(1 << 20).linger(Duration::from_millis(200));
const GRACE: Duration = Duration::from_secs(60);

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let options = Options::new().max_disk_bytes(50_000_000).when_full(WhenFull::Block);
    let queue = options.open(&dir, "telemetry")?;
    let sink = Arc::new(FlakySink::new());

    let mut sensors: JoinSet<_> = (0..SENSORS).map(|n| measure(queue.clone(), n)).collect();
    let senders: JoinSet<_> =
        (0..BATCHES_IN_FLIGHT).map(|_| forward(queue.clone(), sink.clone())).collect();
    tokio::spawn(report(queue.clone()));
    let interrupted = queue.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| interrupted.finish()) });

    let mut accepted = BTreeSet::new();
    while let Some(readings) = sensors.join_next().await {
        accepted.extend(readings??);
    }

    // The shutdown: no more puts, some time to drain, and the rest waits for the next start.
    queue.finish();
    let drained = timeout(GRACE, senders.join_all()).await;
    queue.close_async().await?;
    drained?.into_iter().collect::<diskq::Result<()>>()?;

    let received = sink.received.lock().unwrap();
    let redeliveries = queue.stats().redeliveries;
    println!("{} put, {} received, {redeliveries} sent again", accepted.len(), received.len());
    if *received != accepted {
        return Err("the sink did not receive what was put".into());
    }
    Ok(())
}

/// Puts one sensor's readings, and returns those that the queue accepted.
async fn measure(queue: Queue, sensor: u32) -> diskq::Result<Vec<Vec<u8>>> {
    let mut accepted = Vec::new();
    for number in 0..READINGS_PER_SENSOR {
        let reading = format!(r#"{{"sensor":{sensor},"reading":{number}}}"#);
        match queue.put_async(&reading).await {
            Err(Error::Closed) => break,
            result => result?,
        };
        accepted.push(reading.into_bytes());
        sleep(Duration::from_millis(1)).await;
    }
    Ok(accepted)
}

/// Sends one batch at a time, until the queue is finished and empty.
async fn forward(queue: Queue, sink: Arc<FlakySink>) -> diskq::Result<()> {
    loop {
        let batch = match queue.get_batch_async(LIMITS).await {
            Err(Error::Closed) => return Ok(()),
            batch => batch?,
        };
        match sink.send(&batch).await {
            Ok(()) => batch.ack()?,
            Err(Unavailable) => {
                let backoff = Duration::from_millis(25 << batch[0].attempts().min(5));
                batch.retry_after(backoff);
            }
        }
    }
}

async fn report(queue: Queue) {
    let mut ticks = interval(Duration::from_millis(500));
    loop {
        ticks.tick().await;
        let stats = queue.stats();
        let lag = stats.oldest.and_then(|time| time.elapsed().ok()).unwrap_or_default();
        println!("depth {:>6}   lag {lag:>8.1?}   disk {:>8} bytes", stats.depth, stats.disk_bytes);
    }
}

/// Stands in for a remote service. It is slow, and fails one request in four.
struct FlakySink {
    random: Mutex<fastrand::Rng>,
    received: Mutex<BTreeSet<Vec<u8>>>,
}

struct Unavailable;

impl FlakySink {
    fn new() -> Self {
        Self { random: Mutex::new(fastrand::Rng::with_seed(1)), received: Mutex::default() }
    }

    async fn send(&self, batch: &[Delivery]) -> Result<(), Unavailable> {
        let latency_ms = self.random.lock().unwrap().u64(20..100);
        sleep(Duration::from_millis(latency_ms)).await;
        if self.random.lock().unwrap().u8(..4) == 0 {
            return Err(Unavailable);
        }
        self.received.lock().unwrap().extend(batch.iter().map(|message| message.to_vec()));
        Ok(())
    }
}
