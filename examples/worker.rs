//! A webhook worker that is operated while it runs. Jobs arrive through its socket, and those that keep
//! failing become dead letters that say why. They are sent again once the endpoint is repaired.
//!
//! ```sh
//! cargo run --example worker --features control
//! ```

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::{Duration, Instant};

use diskq::{DeadLetter, Queue, control, inspect};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WORKERS: usize = 4;
const MAX_FAILURES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(100);

fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let endpoint = Endpoint::default();

    let jobs = Queue::open(&dir, "jobs")?;
    let dead = Queue::open(&dir, "jobs.dead")?;
    jobs.consumer("default")?.dead_letter_records(&dead, MAX_FAILURES)?;
    let _servers = [control::serve(&jobs)?, control::serve(&dead)?];

    thread::scope(|scope| {
        let workers = [(); WORKERS].map(|()| scope.spawn(|| work(&jobs, &endpoint)));
        // A service would wait for a signal here.
        let outcome = operate(dir.path(), &jobs, &dead, &endpoint);

        jobs.finish();
        endpoint.is_cancelled.store(true, Relaxed);
        for worker in workers {
            worker.join().expect("a worker panicked")?;
        }
        outcome
    })?;
    jobs.close()?;
    dead.close()?;

    check_outcome(dir.path(), &endpoint)
}

fn work(jobs: &Queue, endpoint: &Endpoint) -> diskq::Result<()> {
    loop {
        let job = match jobs.get() {
            Err(diskq::Error::Closed) => return Ok(()),
            job => job?,
        };
        match endpoint.call(&job) {
            Reply::Accepted => job.ack()?,
            Reply::Unavailable => {
                let delay = FIRST_DELAY * 2_u32.pow(job.failures());
                job.with_reason(UNAVAILABLE).retry_after(delay);
            }
            Reply::Gone => job.with_reason(GONE).reject()?,
            Reply::Cancelled => {
                // The shutdown is not the job's fault, so it must not use up a try.
                job.release();
                return Ok(());
            }
        }
    }
}

// That is the whole worker. The rest plays its operator and its endpoint.

const UNAVAILABLE: &str = "503 Service Unavailable";
const GONE: &str = "410 Gone";
/// Each job is named for the way in which the endpoint treats it.
const JOBS: [&str; 5] = ["healthy", "flaky", "broken", "gone", "slow"];

/// Does what an operator would do with the `diskq` tool.
fn operate(dir: &Path, jobs: &Queue, dead: &Queue, endpoint: &Endpoint) -> Result<()> {
    // `diskq put`. Once this returns the jobs are on the disk.
    control::Client::connect(dir, "jobs")?.put_batch(JOBS)?;
    wait_until(|| dead.depth() == 2 && jobs.depth() == 1)?;

    // `diskq dump --format json`
    let mut reasons = Vec::new();
    for message in inspect::snapshot(dir, "jobs.dead")?.messages() {
        let message = message?;
        let letter = DeadLetter::parse(&message).ok_or("a dead letter is not a record")?;
        let (job, reason) = (String::from_utf8_lossy(letter.payload), letter.reason.unwrap_or(""));
        println!("{job:?} died at failure {}: {reason:?}", letter.failures);
        reasons.push(reason.to_owned());
    }
    reasons.sort();
    assert_eq!(reasons, [GONE, UNAVAILABLE]);

    // `diskq redrive`
    endpoint.is_repaired.store(true, Relaxed);
    let moved = dead.redrive(jobs, |message| {
        DeadLetter::parse(message).is_some_and(|letter| letter.reason == Some(UNAVAILABLE))
    })?;
    println!("the endpoint is repaired, and {moved} job is sent again");
    wait_until(|| jobs.depth() == 1)
}

fn wait_until(is_done: impl Fn() -> bool) -> Result<()> {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > Duration::from_secs(60) {
            return Err("the workers are stuck".into());
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn check_outcome(dir: &Path, endpoint: &Endpoint) -> Result<()> {
    let calls = endpoint.calls.each_ref().map(|calls| calls.load(Relaxed));
    assert_eq!(calls[..4], [1, 2, MAX_FAILURES + 1, 1]);

    let (jobs, dead) = (Queue::open(dir, "jobs")?, Queue::open(dir, "jobs.dead")?);
    assert_eq!((jobs.depth(), dead.depth()), (1, 1));
    let job = jobs.try_get()?.ok_or("the cancelled job is not ready")?;
    assert_eq!((&job[..], job.failures()), (&b"slow"[..], 0));
    job.release();
    println!("after a restart, the cancelled job is ready and has no failures");
    Ok(())
}

/// Stands in for an HTTP client and the receiver of the webhooks. It counts the calls for each job.
#[derive(Default)]
struct Endpoint {
    calls: [AtomicU32; JOBS.len()],
    is_repaired: AtomicBool,
    is_cancelled: AtomicBool,
}

enum Reply {
    Accepted,
    Unavailable,
    Gone,
    Cancelled,
}

impl Endpoint {
    fn call(&self, job: &[u8]) -> Reply {
        let index = JOBS.iter().position(|name| name.as_bytes() == job).expect("a known job");
        let earlier_calls = self.calls[index].fetch_add(1, Relaxed);
        while job == b"slow" && !self.is_cancelled.load(Relaxed) {
            thread::sleep(Duration::from_millis(10));
        }
        match job {
            _ if self.is_cancelled.load(Relaxed) => Reply::Cancelled,
            b"flaky" if earlier_calls == 0 => Reply::Unavailable,
            b"broken" if !self.is_repaired.load(Relaxed) => Reply::Unavailable,
            b"gone" => Reply::Gone,
            _ => Reply::Accepted,
        }
    }
}
