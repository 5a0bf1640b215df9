//! Random stories, from fixed seeds. quickcheck shrinks one that fails to its telling steps.

use arbitrary::Unstructured;
use diskq::sim::{Forgery, Scenario, Step};
use quickcheck::{Arbitrary, Gen, QuickCheck, Testable};

/// `DISKQ_SEED` and `DISKQ_STORIES` ask for other stories, or for more.
fn check(property: impl Testable) {
    let setting = |name, default| std::env::var(name).map_or(default, |n| n.parse().unwrap());
    let stories = setting("DISKQ_STORIES", 3000);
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

impl Arbitrary for Story {
    /// Each story leaves out some kinds of step, so that the others get far.
    fn arbitrary(random: &mut Gen) -> Self {
        let mut kinds: Vec<Step> = (0..2 + draw::<u8>(random) % 16).map(|_| draw(random)).collect();
        kinds.extend([Step::Put { size: 0 }, Step::Get, Step::Crash(draw(random))]);
        let kinds: Vec<_> = kinds.iter().map(std::mem::discriminant).collect();
        let len = usize::from(draw::<u8>(random) % 80);
        let steps = std::iter::repeat_with(|| draw(random));
        let steps = steps.filter(|step| kinds.contains(&std::mem::discriminant(step)));
        let steps = steps.take(len).collect();
        Self(Scenario { seed: draw(random), setup: draw(random), steps })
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
        let mutations = (0..1 + draw::<u8>(random) % 6).map(|_| draw(random)).collect();
        Self(Forgery { setup: draw(random), mutations, history: Story::arbitrary(random).0 })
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
    check((|Story(scenario)| drop(scenario.run())) as fn(Story));
}

#[test]
fn any_files_open_and_drain() {
    check((|Forged(forgery)| forgery.run()) as fn(Forged));
}
