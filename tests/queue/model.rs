//! Random operations, with reopens, against a `VecDeque`.

use std::collections::VecDeque;

use quickcheck::{Arbitrary, Gen, QuickCheck};

use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Operation {
    Put { len: u64 },
    PutBatch { count: u64 },
    Get { count: usize },
    Peek,
    Ack { nth: usize },
    Nack { nth: usize },
    AckAll,
    Sync,
    Clear,
    Reopen { is_killed: bool, segment_bytes: u64, durability: Durability },
}

impl Arbitrary for Operation {
    fn arbitrary(generator: &mut Gen) -> Self {
        let mut rng = fastrand::Rng::with_seed(u64::arbitrary(generator));
        match rng.u8(..40) {
            0..8 => Self::Put { len: rng.u64(8..400) },
            8 => Self::Put { len: rng.u64(400..100_000) },
            9..13 => Self::PutBatch { count: rng.u64(..12) },
            13..20 => Self::Get { count: rng.usize(1..6) },
            20..22 => Self::Peek,
            22..29 => Self::Ack { nth: rng.usize(..100) },
            29..32 => Self::Nack { nth: rng.usize(..100) },
            32..34 => Self::AckAll,
            34 => Self::Sync,
            35 => Self::Clear,
            _ => Self::Reopen {
                is_killed: rng.bool(),
                segment_bytes: KIB << rng.u8(..10),
                durability: [Durability::Flushed, Durability::Synced][rng.usize(..2)],
            },
        }
    }
}

/// A message that is not acked.
struct Entry {
    id: u64,
    number: u64,
    attempts: u32,
    delivery: Option<Delivery>,
}

struct Run {
    queue: Queue,
    spool: Spool,
    model: VecDeque<Entry>,
    /// Of every message so far, by its number.
    ids: Vec<u64>,
}

impl Run {
    fn apply(&mut self, operation: Operation) {
        let (queue, first) = (self.queue.clone(), self.ids.len() as u64);
        match operation {
            Operation::Put { len } => self.add([queue.put(sized(first, len)).unwrap()]),
            Operation::PutBatch { count } => {
                self.add(queue.put_batch((first..first + count).map(message)).unwrap());
            }
            Operation::Get { count } => {
                let limits = BatchLimits::new(count).timeout(Duration::ZERO);
                let mut batch = queue.get_batch(limits).unwrap().into_iter();
                for entry in self.ready().take(count) {
                    let delivery = batch.next().expect("a message is not handed out");
                    entry.attempts += 1;
                    let found = (delivery.id(), number(&delivery), delivery.attempts());
                    assert_eq!(found, (entry.id, entry.number, entry.attempts));
                    entry.delivery = Some(delivery);
                }
                assert_eq!(batch.len(), 0);
            }
            Operation::Peek => {
                let peeked = queue.peek().unwrap().map(|message| number(&message));
                assert_eq!(peeked, self.ready().next().map(|entry| entry.number));
            }
            Operation::Ack { nth } => _ = self.release(nth).map(|delivery| self.ack(delivery)),
            Operation::Nack { nth } => drop(self.release(nth)),
            Operation::AckAll => {
                while let Some(delivery) = self.release(0) {
                    self.ack(delivery);
                }
            }
            Operation::Sync => queue.sync().unwrap(),
            Operation::Clear => {
                assert_eq!(queue.clear().unwrap(), self.model.drain(..).count() as u64);
            }
            Operation::Reopen { is_killed, segment_bytes, durability } => {
                let left = Ending::RECORDED[usize::from(is_killed)].leave(&self.spool, &queue);
                queue.close().unwrap();
                self.model.iter_mut().for_each(|entry| entry.delivery = None);
                let options = untimed().segment_bytes(segment_bytes).durability(durability);
                (self.queue, self.spool) = (left.open_with(options), left);
            }
        }
        let stats = self.queue.stats();
        let (depth, ready) = (self.model.len() as u64, self.ready().count() as u64);
        assert_eq!((stats.depth, stats.in_flight, stats.damaged), (depth, depth - ready, 0));
        assert_eq!(stats.oldest.is_some(), depth > 0);
    }

    fn add(&mut self, ids: impl IntoIterator<Item = u64>) {
        for id in ids {
            assert!(Some(&id) > self.ids.last());
            let number = self.ids.len() as u64;
            self.model.push_back(Entry { id, number, attempts: 0, delivery: None });
            self.ids.push(id);
        }
    }

    fn ready(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.model.iter_mut().filter(|entry| entry.delivery.is_none())
    }

    /// Takes one of the deliveries that are held, if there is any.
    fn release(&mut self, nth: usize) -> Option<Delivery> {
        let held = self.model.len() - self.ready().count();
        let mut entries = self.model.iter_mut().filter(|entry| entry.delivery.is_some());
        entries.nth(nth.checked_rem(held)?)?.delivery.take()
    }

    fn ack(&mut self, delivery: Delivery) {
        let number = ack(delivery);
        self.model.retain(|entry| entry.number != number);
    }
}

#[test]
fn random_operations_with_reopens_match_a_vec_deque() {
    fn property(operations: Vec<Operation>) {
        let spool = Spool::fast(ten_per_segment());
        let mut run = Run { queue: spool.open(), spool, model: VecDeque::new(), ids: Vec::new() };
        operations.into_iter().for_each(|operation| run.apply(operation));
        let left: Vec<_> = run.model.drain(..).map(|entry| entry.number).collect();
        assert_drains(&run.queue, left);
    }
    let generator = Gen::from_size_and_seed(150, 4);
    QuickCheck::new().rng(generator).tests(300).quickcheck(property as fn(Vec<Operation>));
}
