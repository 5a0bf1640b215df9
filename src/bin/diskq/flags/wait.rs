//! `--wait`: waiting for a lock that another process holds.

use std::thread;
use std::time::{Duration, Instant};

use diskq::Error;

use crate::failure::Failure;
use crate::text::units;

const RETRY_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, clap::Args)]
pub struct WaitFlag {
    /// Wait up to this long for the lock or the socket, such as 30s. Default: fail at once
    #[arg(long, value_name = "TIME", value_parser = units::time)]
    wait: Option<Duration>,
}

impl WaitFlag {
    pub fn time(self) -> Duration {
        self.wait.unwrap_or_default()
    }

    /// Repeats `attempt` while it fails with [`Error::Locked`], until the time is up. This is for
    /// the calls of [`diskq::go`], which do not wait by themselves.
    pub fn retry<T>(self, mut attempt: impl FnMut() -> diskq::Result<T>) -> diskq::Result<T> {
        let start = Instant::now();
        loop {
            let result = attempt();
            let remaining = self.time().saturating_sub(start.elapsed());
            if remaining.is_zero() || !matches!(result, Err(Error::Locked { .. })) {
                return result;
            }
            thread::sleep(remaining.min(RETRY_INTERVAL));
        }
    }

    /// Says what the user can do if the error is about a lock.
    pub fn explain(self, error: Error) -> Failure {
        let Error::Locked { path, .. } = &error else { return error.into() };
        // nsqd locks its directory, and a queue's owner locks a file.
        let holder = match path.is_dir() {
            true => "nsqd, or another import or export, is using that directory",
            false => "stat, dump and verify still work",
        };
        Failure::from(error).note(holder).note(match self.wait {
            Some(time) => format!("gave up after waiting {}", humantime::format_duration(time)),
            None => "--wait TIME waits for the lock".to_owned(),
        })
    }
}
