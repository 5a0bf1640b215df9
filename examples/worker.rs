//! A webhook worker on threads, with retries that survive a restart, and a dead-letter queue.
//!
//! ```sh
//! cargo run --example worker
//! ```

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use diskq::Queue;

const WORKERS: usize = 4;
const MAX_FAILURES: u32 = 3;
const JOBS: u8 = 24;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let dead_letters = Queue::open(&dir, "jobs.dead")?;
    let endpoint = Endpoint::default();

    // Once this returns the jobs are on the disk, and a server may answer "202 Accepted".
    Queue::open(&dir, "jobs")?.put_batch((0..JOBS).map(|job| [job]))?;

    // A service would run once, wait in `get`, and call `finish` at shutdown. This one is restarted
    // whenever no job is ready, to show that a restart neither ends a wait nor forgets a failure.
    loop {
        let jobs = Queue::open(&dir, "jobs")?;
        jobs.consumer("default")?.dead_letters(&dead_letters, MAX_FAILURES)?;
        thread::scope(|scope| {
            let workers = [(); WORKERS].map(|()| scope.spawn(|| work(&jobs, &endpoint)));
            workers.into_iter().try_for_each(|worker| worker.join().expect("a worker panicked"))
        })?;
        jobs.close()?;
        if jobs.depth() == 0 {
            break;
        }
        println!("-- restarting with {} jobs scheduled --", jobs.stats().scheduled);
        thread::sleep(Duration::from_millis(150));
    }

    let mut dead = Vec::new();
    while let Some(job) = dead_letters.try_get()? {
        dead.extend(job.ack_into_vec()?);
    }
    dead.sort();
    println!("dead letters: {dead:?}");
    let is_right = |job| {
        let (refusals, calls) =
            (Endpoint::refusals(job), endpoint.calls[job as usize].load(Relaxed));
        calls == MAX_FAILURES.min(refusals + 1) && dead.contains(&job) == (refusals >= MAX_FAILURES)
    };
    if (0..JOBS).all(is_right) { Ok(()) } else { Err("a job had the wrong outcome".into()) }
}

fn work(jobs: &Queue, endpoint: &Endpoint) -> diskq::Result<()> {
    while let Some(job) = jobs.try_get()? {
        match endpoint.call(job[0]) {
            Ok(()) => {
                println!("job {:>2}: done at attempt {}", job[0], job.attempts());
                job.ack()?;
            }
            Err(Refused) => {
                let delay = Duration::from_millis(100 << job.attempts());
                job.retry_after(delay);
            }
        }
    }
    Ok(())
}

/// Stands in for the receiver of the webhooks. It counts the calls for each job.
#[derive(Default)]
struct Endpoint {
    calls: [AtomicU32; JOBS as usize],
}

struct Refused;

impl Endpoint {
    /// How often it refuses a job before it takes it.
    fn refusals(job: u8) -> u32 {
        [0, 1, 0, 0, 2, 0, 0, 100][usize::from(job % 8)]
    }

    fn call(&self, job: u8) -> Result<(), Refused> {
        thread::sleep(Duration::from_millis(10));
        let earlier_calls = self.calls[job as usize].fetch_add(1, Relaxed);
        if earlier_calls >= Self::refusals(job) { Ok(()) } else { Err(Refused) }
    }
}
