//! Neither a backlog nor a client decides how much memory the owner takes.

use crate::support::*;
use crate::usage::Usage;

#[test]
fn a_redrive_keeps_neither_what_it_moves_nor_what_it_passes_over() {
    alone(|| {
        let (_spool, source) = fresh(untimed());
        let (_target_spool, target) = fresh(untimed());
        put_sized(&source, 0..1024, 64 * KIB);
        let before = Usage::now();
        assert_eq!(source.redrive(&target, |message| number(message) < 512).unwrap(), 512);
        assert!(before.growth().peak_memory < 20 * MIB, "{:?}", before.growth());
    });
}

#[cfg(feature = "control")]
mod clients {
    use std::io::Write;

    use diskq::control::serve;

    use super::*;
    use crate::socket::raw::{self, Raw};

    #[test]
    fn a_claimed_length_takes_no_memory() {
        alone(|| {
            let (spool, queue) = fresh(untimed());
            let _server = serve(&queue).unwrap();
            let before = Usage::now();
            let mut clients = Vec::from_iter((0..50).map(|_| Raw::connect(&spool)));
            for client in &mut clients {
                client.0.write_all(&[0, 0, 0, 1, 0]).unwrap();
            }
            assert!(Raw::connect(&spool).call(&raw::put(&message(0))));
            assert!(before.growth().peak_memory < 16 * MIB, "{:?}", before.growth());
            drop(clients);
            before.settle(PATIENCE, |growth| growth.descriptors < 5 && growth.threads < 5);
        });
    }

    #[test]
    fn a_client_that_reads_no_answers_is_held_up_alone() {
        alone(|| {
            let (spool, queue) = fresh(untimed());
            let _server = serve(&queue).unwrap();
            let (before, mut deaf) = (Usage::now(), Raw::connect(&spool));
            deaf.0.set_write_timeout(Some(10 * MOMENT)).unwrap();
            let requests = raw::frame(raw::DEPTHS).repeat(1000);
            assert!((0..2000).any(|_| deaf.0.write_all(&requests).is_err()), "all was read");
            assert!(Raw::connect(&spool).call(&raw::put(&message(0))));
            assert_eq!(drain(&queue), [0]);
            assert!(before.growth().peak_memory < 8 * MIB, "{:?}", before.growth());
        });
    }
}
