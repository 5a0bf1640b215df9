//! A webhook worker on threads, with retries, a dead-letter queue and a restart in mid-run.
//!
//! ```sh
//! cargo run --example worker
//! ```

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use diskq::crossbeam_channel::{Receiver, bounded, never, select_biased};
use diskq::{Delivery, Durability, Options, Queue};

const WORKERS: usize = 4;
const MAX_ATTEMPTS: u32 = 3;
const JOBS: u8 = 24;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let options = Options::new().durability(Durability::Synced);
    let dead_letters = options.open(&dir, "jobs.dead")?;
    let endpoint = Endpoint::default();

    let jobs = options.open(&dir, "jobs")?;
    for job in 0..JOBS {
        // Once this returns the job is on the disk, and a server may answer "202 Accepted".
        jobs.put([job])?;
    }

    // Dropping the sender tells every worker at once.
    let (stop, shutdown) = bounded(0);
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(150));
        drop(stop);
    });
    run_workers(&jobs, &dead_letters, &endpoint, &shutdown)?;
    jobs.close()?;

    // The jobs keep their attempts across the restart. This time, run until none is left.
    let jobs = options.open(&dir, "jobs")?;
    println!("-- restarted with {} jobs left --", jobs.depth());
    jobs.finish();
    run_workers(&jobs, &dead_letters, &endpoint, &never())?;
    jobs.close()?;

    check_outcome(&endpoint, &dead_letters)
}

fn run_workers(
    jobs: &Queue,
    dead_letters: &Queue,
    endpoint: &Endpoint,
    shutdown: &Receiver<()>,
) -> diskq::Result<()> {
    let work = || loop {
        select_biased! {
            recv(shutdown) -> _ => return Ok(()),
            recv(jobs.read_chan()) -> job => match job {
                Ok(job) => attempt(job?, dead_letters, endpoint)?,
                Err(_drained) => return Ok(()),
            },
        }
    };
    thread::scope(|scope| {
        let workers = [(); WORKERS].map(|()| scope.spawn(work));
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker panicked"))
    })
}

fn attempt(job: Delivery, dead_letters: &Queue, endpoint: &Endpoint) -> diskq::Result<()> {
    let (number, attempts) = (job[0], job.attempts());
    match endpoint.call(number) {
        Ok(()) => {
            println!("job {number:>2}: done at attempt {attempts}");
            job.ack()
        }
        Err(Refused) if attempts < MAX_ATTEMPTS => {
            job.retry_after(Duration::from_millis(50 << attempts));
            Ok(())
        }
        Err(Refused) => {
            println!("job {number:>2}: a dead letter after {attempts} attempts");
            // The put comes first, so a crash between the two repeats the job and cannot lose it.
            dead_letters.put(&job)?;
            job.ack()
        }
    }
}

/// Stands in for the receiver of the webhooks. It counts the calls for each job.
#[derive(Default)]
struct Endpoint {
    calls: Mutex<BTreeMap<u8, u32>>,
}

struct Refused;

impl Endpoint {
    /// How often it refuses a job before it takes it.
    fn refusals(job: u8) -> u32 {
        [0, 1, 0, 0, 2, 0, 0, 100][usize::from(job % 8)]
    }

    fn call(&self, job: u8) -> Result<(), Refused> {
        thread::sleep(Duration::from_millis(40 - u64::from(job % 4) * 10));
        let mut calls = self.calls.lock().unwrap();
        let calls = calls.entry(job).or_default();
        *calls += 1;
        if *calls > Self::refusals(job) { Ok(()) } else { Err(Refused) }
    }
}

fn check_outcome(
    endpoint: &Endpoint,
    dead_letters: &Queue,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut dead = Vec::new();
    while let Some(job) = dead_letters.try_get()? {
        dead.extend(job.ack_into_vec()?);
    }
    dead.sort();
    if !dead.iter().copied().eq((0..JOBS).filter(|&job| Endpoint::refusals(job) >= MAX_ATTEMPTS)) {
        return Err(format!("wrong dead letters: {dead:?}").into());
    }

    let calls = endpoint.calls.lock().unwrap();
    let calls_due = |job| (job, MAX_ATTEMPTS.min(Endpoint::refusals(job) + 1));
    if *calls != (0..JOBS).map(calls_due).collect() {
        return Err(format!("wrong numbers of calls: {calls:?}").into());
    }
    println!("{} jobs done, dead letters: {dead:?}", calls.len() - dead.len());
    Ok(())
}
