//! A service that is killed while a client puts.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};
use std::{env, thread};

use super::*;

const DIR: &str = "DISKQ_TEST_DIR";
const DURABILITY: &str = "DISKQ_TEST_DURABILITY";

/// In the child, this serves until the process is killed or its parent has gone.
fn be_the_service_if_asked() {
    let Ok(dir) = env::var(DIR) else { return };
    let options = if env::var(DURABILITY).unwrap() == "Synced" { synced() } else { untimed() };
    let queue = options.open(dir, "q").unwrap();
    let _server = serve(&queue).unwrap();
    println!("\nserving");
    _ = std::io::stdin().read(&mut [0]);
    std::process::exit(1);
}

fn start_service(spool: &Spool, durability: Durability) -> Child {
    let mut command = rerun(thread::current().name().unwrap());
    command.env(DIR, spool.path()).env(DURABILITY, format!("{durability:?}"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "serving"), "the service did not start");
    child
}

/// Kills the service a little later, while `work` runs.
fn killing<T>(mut service: Child, micros: u64, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        scope.spawn(move || {
            thread::sleep(Duration::from_micros(micros));
            service.kill().unwrap();
            service.wait().unwrap();
        });
        work()
    })
}

#[test]
fn every_answered_put_is_there_and_a_repeated_put_from_is_stored_once() {
    be_the_service_if_asked();
    let (spool, mut rng) = (Spool::new(untimed()), fastrand::Rng::with_seed(1));
    let (mut answered, mut unknown) = (0, 0);
    for durability in [Durability::Synced, Durability::Flushed].repeat(4) {
        let service = start_service(&spool, durability);
        let client = connect(&spool);
        let mut put_next =
            || client.put_from("feed", answered + 1, [message(answered)]).map(|_| answered += 1);
        put_next().unwrap();
        let put_until_error = || std::iter::repeat_with(put_next).find_map(Result::err).unwrap();
        match killing(service, rng.u64(..20_000), put_until_error) {
            error @ Error::Disconnected { .. } => {
                assert_mentions(&error.to_string(), &[&"the outcome is unknown"]);
                unknown += 1;
            }
            // It was killed between two calls.
            error => _ = assert_fails!(Err::<(), _>(error), Io),
        }
        assert!(socket_of(&spool).exists());
        assert_mentions(&assert_fails!(client.sync(), Io), &[&"no process serves"]);
    }
    let stored = drain(&spool.open());
    assert!(unknown > 0 && (answered..=answered + 1).contains(&(stored.len() as u64)));
    assert_eq!(stored, Vec::from_iter(0..stored.len() as u64));
}

#[test]
fn a_pipeline_leaves_its_first_puts_without_a_gap() {
    be_the_service_if_asked();
    let mut rng = fastrand::Rng::with_seed(2);
    for durability in [Durability::Synced, Durability::Flushed].repeat(2) {
        let spool = Spool::new(untimed());
        let service = start_service(&spool, durability);
        let (mut pipeline, mut answered) = (connect(&spool).pipeline().unwrap(), 0);
        let mut put_ten = || {
            (answered..answered + 10).for_each(|number| pipeline.send([message(number)]));
            while pipeline.receive()?.is_some() {
                answered += 1;
            }
            Ok::<_, Error>(())
        };
        put_ten().unwrap();
        let put_until_error = || std::iter::repeat_with(put_ten).find(Result::is_err).unwrap();
        let result = killing(service, rng.u64(..20_000), put_until_error);
        assert_mentions(&assert_fails!(result, Disconnected), &[&"the outcome is unknown"]);
        let stored = drain(&spool.open());
        assert!(stored.len() as u64 >= answered);
        assert_eq!(stored, Vec::from_iter(0..stored.len() as u64));
    }
}
