//! Stories in which a lasting fault meets another one, or a limit.

use diskq::sim::Step::*;
use diskq::sim::{AtCap, Condition, Crash, Extras, Fault, Lasting, Scenario, Setup, Target};

#[test]
fn an_open_that_cannot_drop_stale_pages_salvages_nothing_from_them() {
    let setup = Setup {
        segment_scale: 155,
        sync_every: Some(230),
        max_in_flight: Some(86),
        at_cap: AtCap::DropOldest,
        max_age: Some(15),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 9 },
        TurnClockBack(49),
        Put { size: 179 },
        Crash(Crash::Kill),
        Put { size: 108 },
        Inject { calls: 115, fault: Fault::Io },
        Lasting(Lasting::Impose { condition: Condition::Unavailable, calls: 50, steps: 203 }),
        Inject { calls: 142, fault: Fault::NoSpace },
        PutFrom { source: 249, is_replay: true, messages: 107, size: 137 },
        RetryNow,
        Crash(Crash::Kill),
        Get,
        RetryNow,
        Get,
        PutFrom { source: 163, is_replay: false, messages: 216, size: 239 },
        Lasting(Lasting::BreakMetadata),
    ];
    Scenario { seed: 233, setup, steps }.run();
}

#[test]
fn a_bad_block_in_an_oversized_segment_does_not_keep_puts_from_dropping_its_start() {
    let setup = Setup {
        is_synced: true,
        segment_scale: 106,
        sync_every: Some(176),
        at_cap: AtCap::DropOldest,
        extras: Some(Extras {
            max_scheduled: Some(29),
            compression: true,
            keep_encryption: Some(false),
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 163 },
        Put { size: 134 },
        Put { size: 223 },
        Put { size: 183 },
        Put { size: 232 },
        Lasting(Lasting::BreakBlock { segment: 246, block: 24 }),
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 240,
            sync_every: Some(206),
            cap: Some(53),
            at_cap: AtCap::DropOldest,
            ..Setup::default()
        })),
        Sync,
        Put { size: 129 },
    ];
    Scenario { seed: 24291, setup, steps }.run();
}

#[test]
fn a_checkpoint_for_a_full_disk_does_not_cancel_the_retry_of_a_removal() {
    let setup = Setup {
        is_synced: true,
        segment_scale: 110,
        at_cap: AtCap::DropOldest,
        ..Setup::default()
    };
    let steps = vec![
        PutBatch { messages: 63, size: 82 },
        Crash(Crash::PowerCut),
        Inject { calls: 239, fault: Fault::Crash(Crash::PowerCut) },
        RetryNow,
        FillDisk { size: Some(89) },
        PutPipelined { messages: 106, size: 187 },
        PutBatch { messages: 12, size: 21 },
        PutLarge { size: 207 },
        OpenInVain,
        Lasting(Lasting::Protect { segment: 77 }),
        Seek(Target::End),
        Put { size: 46 },
        PutBatch { messages: 117, size: 135 },
    ];
    Scenario { seed: 57421, setup, steps }.run();
}

#[test]
fn a_sync_does_not_end_the_wait_for_an_unreadable_block_in_an_oversized_segment() {
    let setup = Setup {
        is_synced: true,
        segment_scale: 151,
        at_cap: AtCap::Reject,
        max_age: Some(114),
        ..Setup::default()
    };
    let steps = vec![
        PutLarge { size: 111 },
        PutBatch { messages: 135, size: 45 },
        Lasting(Lasting::BreakBlock { segment: 209, block: 138 }),
        Reopen(Some(Setup {
            segment_scale: 218,
            sync_every: Some(245),
            cap: Some(219),
            at_cap: AtCap::DropOldest,
            extras: Some(Extras {
                consumers: Some(110),
                retain_acked: Some(142),
                compression: true,
                key: Some(245),
                keep_encryption: Some(true),
                mapped_appends: true,
                ..Extras::default()
            }),
            ..Setup::default()
        })),
        PutFrom { source: 102, is_replay: false, messages: 51, size: 201 },
        Sync,
        Put { size: 214 },
    ];
    Scenario { seed: 30991, setup, steps }.run();
}
