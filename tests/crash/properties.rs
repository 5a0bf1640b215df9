//! Random stories, from fixed seeds. quickcheck shrinks one that fails to its telling steps.

mod allocations;

use arbitrary::Unstructured;
use diskq::sim::{Extras, Forgery, Mutation, Number, Offset, Scenario, Setup, Step, Width};
use quickcheck::{Arbitrary, Gen, QuickCheck, Testable};

/// `DISKQ_SEED` and `DISKQ_STORIES` ask for other stories, or for more.
fn check(stories: u64, property: impl Testable) {
    let setting = |name, default| std::env::var(name).map_or(default, |n| n.parse().unwrap());
    let stories = setting("DISKQ_STORIES", stories);
    let random = Gen::from_size_and_seed(100, setting("DISKQ_SEED", 1));
    QuickCheck::new().rng(random).tests(stories).max_tests(stories).quickcheck(property);
}

fn draw<T: for<'a> arbitrary::Arbitrary<'a>>(random: &mut Gen) -> T {
    let mut bytes = [0; 64];
    fastrand::Rng::with_seed(u64::arbitrary(random) ^ u64::arbitrary(random)).fill(&mut bytes);
    Unstructured::new(&bytes).arbitrary().unwrap()
}

/// Every list that lacks one element.
fn shorter<T: Clone>(list: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    (0..list.len()).rev().map(move |nth| [&list[..nth], &list[nth + 1..]].concat())
}

#[derive(Clone, Debug)]
struct Story(Scenario);

impl Story {
    /// It has the kinds of step in `kinds` and a few others, so that each of them gets far.
    fn with(random: &mut Gen, setup: Setup, kinds: &[Step], most_others: u8) -> Self {
        let others: Vec<Step> =
            (0..2 + draw::<u8>(random) % most_others).map(|_| draw(random)).collect();
        let kinds: Vec<_> = kinds.iter().chain(&others).map(std::mem::discriminant).collect();
        let len = usize::from(draw::<u8>(random) % 80);
        // Most stories would otherwise drain the queue at each turn, and keep no backlog.
        let most_consumed = [2, 6, u8::MAX][usize::from(draw::<u8>(random) % 3)];
        let steps = std::iter::repeat_with(|| draw(random));
        let steps = steps.filter(|step| kinds.contains(&std::mem::discriminant(step)));
        let steps = steps.take(len).map(|step| match step {
            Step::Consume(messages) => Step::Consume(1 + messages % most_consumed),
            step => step,
        });
        let steps = steps.collect();
        Self(Scenario { seed: draw(random), setup, steps })
    }

    /// Its segments are small, and it waits for them to be compacted or compressed.
    fn compacting(random: &mut Gen) -> Self {
        let extras = Extras { compaction: true, is_compressible: true, ..draw(random) };
        let segment_scale = draw::<u8>(random) % 2;
        let setup = Setup { extras: Some(extras), segment_scale, max_age: None, ..draw(random) };
        let batch = Step::PutBatch { messages: 0, size: 0 };
        let kinds = [batch, Step::Get, Step::Consume(0), Step::Wait(0), mishap(random)];
        Self::with(random, setup, &kinds, 6)
    }

    /// It shares its disk with a neighbour, or its cap changes.
    fn crowded(random: &mut Gen) -> Self {
        let extras = Extras { has_floor: !draw::<u8>(random).is_multiple_of(4), ..draw(random) };
        let setup = Setup { extras: Some(extras), ..draw(random) };
        let change = if extras.has_floor { Step::Neighbour(0) } else { Step::Reopen(None) };
        let kinds = [PUT, Step::PutLarge { size: 0 }, Step::Get, Step::Consume(0), change];
        Self::with(random, setup, &kinds, 4)
    }

    /// It hands out more messages than the smallest metadata has records for.
    fn hoarding(random: &mut Gen) -> Self {
        let setup = Setup { max_in_flight: None, max_age: None, ..draw(random) };
        let kinds =
            [Step::Remove(0), Step::Ack(0), Step::Wait(0), Step::Reopen(None), mishap(random)];
        let Self(mut story) = Self::with(random, setup, &kinds, 6);
        let puts = [Step::PutBatch { messages: 7, size: 0 }; 25];
        story.steps.insert(0, Step::GetBatch { messages: draw(random), size: u8::MAX });
        story.steps.splice(..0, puts);
        story.steps.truncate(50);
        Self(story)
    }

    /// Its consumers go back and forth among acked messages.
    fn replaying(random: &mut Gen) -> Self {
        let extras = Extras { retain_acked: Some(draw(random)), ..draw(random) };
        let setup = Setup { extras: Some(extras), ..draw(random) };
        let (seek, other) = (Step::Seek(draw(random)), mishap(random));
        Self::with(
            random,
            setup,
            &[PUT, Step::Consume(0), Step::Switch(0), Step::Wait(0), seek, other],
            6,
        )
    }

    /// Its messages fail, in every way.
    fn failing(random: &mut Gen) -> Self {
        let extras = Extras { dead_letters: Some(draw(random)), ..draw(random) };
        let setup = Setup { extras: Some(extras), ..draw(random) };
        let retry = Step::RetryAt { held: 0, tenths: 0 };
        let failure = if draw(random) { Step::Nack(0) } else { Step::Drop(0) };
        let kinds = [PUT, Step::Get, failure, retry, Step::Wait(0), mishap(random)];
        Self::with(random, setup, &kinds, 6)
    }
}

/// A kind of step that tests whether what came before it was stored correctly.
fn mishap(random: &mut Gen) -> Step {
    let inject = Step::Inject { calls: 0, fault: draw(random) };
    let kinds =
        [inject, Step::Crash(draw(random)), Step::Damage(draw(random)), Step::Seek(draw(random))];
    kinds[usize::from(draw::<u8>(random)) % kinds.len()]
}

const PUT: Step = Step::Put { size: 0 };

impl Arbitrary for Story {
    fn arbitrary(random: &mut Gen) -> Self {
        let (setup, crash) = (draw::<Setup>(random), Step::Crash(draw(random)));
        match draw::<u8>(random) % 11 {
            0 | 1 => Self::compacting(random),
            2 => Self::failing(random),
            3 => Self::replaying(random),
            9 => Self::crowded(random),
            10 if draw::<u8>(random) < 64 => Self::hoarding(random),
            4 => {
                let lasting = Step::Lasting(draw(random));
                Self::with(random, setup, &[PUT, Step::Get, Step::Wait(0), lasting], 8)
            }
            _ if setup.extras.is_some() => {
                Self::with(random, setup, &[PUT, Step::Get, crash, Step::Switch(0)], 16)
            }
            _ => Self::with(random, setup, &[PUT, Step::Get, crash], 20),
        }
    }

    fn shrink(&self) -> Box<dyn Iterator<Item = Self>> {
        let Scenario { seed, setup, steps } = self.0.clone();
        Box::new(shorter(steps).map(move |steps| Self(Scenario { seed, setup, steps })))
    }
}

#[derive(Clone, Debug)]
struct Forged(Forgery);

impl Arbitrary for Forged {
    fn arbitrary(random: &mut Gen) -> Self {
        let (count, has_packed_frames) =
            (1 + draw::<u8>(random) % 6, draw::<u8>(random).is_multiple_of(3));
        // Most other mutations would keep a packed frame from being decoded at all.
        let is_wanted = |mutation: &Mutation| {
            !has_packed_frames
                || matches!(mutation, Mutation::Forge { .. } | Mutation::ForgeSecret { .. })
        };
        let mutations = std::iter::repeat_with(|| draw(random)).filter(is_wanted);
        let mutations = mutations.take(count.into()).collect();
        let Story(history) =
            if has_packed_frames { Story::compacting(random) } else { Story::arbitrary(random) };
        Self(Forgery { setup: draw(random), mutations, history })
    }

    fn shrink(&self) -> Box<dyn Iterator<Item = Self>> {
        let (a, b) = (self.0.clone(), self.0.clone());
        let mutations = shorter(a.mutations.clone());
        let histories = Story(a.history.clone()).shrink();
        let by_mutation = mutations.map(move |mutations| Forgery { mutations, ..a.clone() });
        let by_step = histories.map(move |Story(history)| Forgery { history, ..b.clone() });
        Box::new(by_mutation.chain(by_step).map(Self))
    }
}

#[test]
fn any_story_keeps_the_promises() {
    check(3000, (|Story(scenario)| drop(scenario.run())) as fn(Story));
}

#[test]
fn any_files_open_and_drain() {
    check(3000, (|Forged(forgery)| run_within_memory(&forgery)) as fn(Forged));
}

/// No file of a story is near this long, so a larger allocation was sized by a forged length.
const MAX_ALLOCATION_BYTES: usize = 16 << 20;

fn run_within_memory(forgery: &Forgery) {
    let largest = allocations::largest_during(|| forgery.run());
    assert!(largest <= MAX_ALLOCATION_BYTES, "{largest} bytes were allocated at once");
}

/// Each length and count near the start of a packed frame, at the values that are likely to harm.
#[test]
fn a_forged_length_in_a_packed_frame_allocates_little() {
    for (compression, key) in [(false, None), (true, None), (false, Some(0)), (true, Some(0))] {
        // A compressed frame with only one message may claim any length.
        let long = Step::Put { size: if compression { 200 } else { 120 } };
        for put in [long, Step::PutBatch { messages: 5, size: 60 }] {
            let extras = Extras {
                compaction: true,
                compression,
                key,
                is_compressible: true,
                ..<_>::default()
            };
            let setup = Setup { segment_scale: 1, extras: Some(extras), ..Setup::default() };
            // With one message held, the first segment is compacted even without compression.
            let reads: &[_] = if compression { &[] } else { &[Step::Get, Step::Consume(99)] };
            let steps = [&[put; 8][..], reads, &[Step::Wait(31)]].concat();
            let history = Scenario { seed: 0, setup, steps };
            let compacts = !compression || cfg!(feature = "compression");
            assert_eq!(history.run().compactions > 0, compacts, "{history:?}");
            for (word, power) in (0..14).flat_map(|word| [16, 30, 32].map(|power| (word, power))) {
                let (at, width) = (Offset::Word(word), Width::Word);
                let number = Number::NearPowerOfTwo(power, -1);
                for mutation in [
                    Mutation::Forge { file: 0, nth: 1, at, number, width },
                    Mutation::ForgeSecret { file: 0, nth: 0, at, number, width },
                ] {
                    let forgery =
                        Forgery { setup, mutations: vec![mutation], history: history.clone() };
                    crate::explained(&forgery, || run_within_memory(&forgery));
                }
            }
        }
    }
}
