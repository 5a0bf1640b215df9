//! What the fuzzers have found, cut down to the steps that matter.

use diskq::sim::Step::*;
use diskq::sim::{Crash, Damage, Scenario, Setup, Step};

fn play(steps: &[Step]) {
    Scenario { seed: 28_013, setup: Setup::default(), steps: steps.to_vec() }.run();
}

#[test]
fn a_loss_between_a_gap_and_a_last_frame_that_holds_only_a_mark_is_counted() {
    let damage = |message| Damage(Damage::Frame { message, bit: 0 });
    play(&[
        Put { size: 25 },
        Put { size: 25 },
        PutFrom { source: 0, is_replay: false, messages: 0, size: 0 },
        Damage(Damage::Metadata(None)),
        damage(0),
        Sync,
        damage(1),
        Crash(Crash::Kill),
    ]);
}
