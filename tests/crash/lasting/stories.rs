//! Stories in which a lasting fault meets another one, or a limit.

use diskq::sim::Step::*;
use diskq::sim::{
    AtCap, ClockJump, Condition, Crash, Damage, DeadLetters, DirectoryChange, Extras, Fault,
    Lasting, Owner, Scenario, Setup, Target,
};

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

#[test]
fn an_open_does_not_wait_for_an_unreadable_block_in_an_oversized_segment() {
    let setup = Setup {
        segment_scale: 239,
        sync_every: Some(46),
        max_in_flight: Some(181),
        at_cap: AtCap::Reject,
        ..Setup::default()
    };
    let steps = vec![
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 16,
            max_in_flight: Some(8),
            cap: Some(183),
            at_cap: AtCap::Reject,
            ..Setup::default()
        })),
        PutPipelined { messages: 212, size: 227 },
        Put { size: 115 },
        Lasting(Lasting::BreakBlock { segment: 154, block: 12 }),
        PutPipelined { messages: 14, size: 42 },
        PutFrom { source: 26, is_replay: false, messages: 137, size: 131 },
        Put { size: 206 },
        Put { size: 62 },
        Lasting(Lasting::BreakMetadata),
        Seek(Target::Time { message: 246, is_past: true }),
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 161,
            cap: Some(72),
            at_cap: AtCap::DropOldest,
            extras: Some(Extras {
                consumers: Some(148),
                max_scheduled: Some(224),
                dead_letters: Some(DeadLetters {
                    consumer: 252,
                    max_failures: 6,
                    stores_records: true,
                    ..DeadLetters::default()
                }),
                compaction: true,
                compression: true,
                keep_encryption: Some(true),
                mapped_appends: true,
                ..Extras::default()
            }),
            ..Setup::default()
        })),
        Lasting(Lasting::Impose { condition: Condition::NoPermission, calls: 0, steps: 164 }),
        PutPipelined { messages: 169, size: 131 },
        PutFrom { source: 39, is_replay: false, messages: 185, size: 182 },
        PutFrom { source: 38, is_replay: false, messages: 150, size: 209 },
        Sync,
        PutPipelined { messages: 146, size: 198 },
    ];
    Scenario { seed: 44088, setup, steps }.run();
}

#[test]
fn a_put_that_waits_for_a_removal_goes_on_after_the_outage() {
    let setup = Setup {
        max_in_flight: Some(215),
        cap: Some(38),
        extras: Some(Extras {
            dead_letters: Some(DeadLetters {
                consumer: 14,
                max_failures: 252,
                is_capped: true,
                ..DeadLetters::default()
            }),
            compaction: true,
            compression: true,
            is_compressible: true,
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        PutBatch { messages: 122, size: 244 },
        Lasting(Lasting::Impose { condition: Condition::NoDescriptors, calls: 114, steps: 209 }),
        Consume(4),
        PutBatch { messages: 5, size: 239 },
    ];
    Scenario { seed: 25879, setup, steps }.run();
}

#[test]
fn messages_without_a_true_time_expire_with_the_later_ones_in_their_segment() {
    let setup = Setup {
        is_synced: true,
        segment_scale: 1,
        sync_every: Some(67),
        extras: Some(Extras {
            retain_acked: Some(4),
            compaction: true,
            is_compressible: true,
            key: Some(214),
            keep_encryption: Some(false),
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        Lasting(Lasting::SetClock(ClockJump::To1970)),
        PutBatch { messages: 132, size: 157 },
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 243,
            sync_every: Some(1),
            max_age: Some(202),
            ..Setup::default()
        })),
        Lasting(Lasting::SetClock(ClockJump::ToTrueTime)),
        Inject { calls: 69, fault: Fault::Crash(Crash::PowerCut) },
        PutBatch { messages: 190, size: 16 },
        Lasting(Lasting::SetClock(ClockJump::ToTomorrow)),
    ];
    Scenario { seed: 17861, setup, steps }.run();
}

#[test]
fn an_unreadable_part_of_a_compacted_header_costs_its_messages_when_they_are_read() {
    let setup = Setup {
        is_synced: true,
        segment_scale: 211,
        sync_every: Some(225),
        at_cap: AtCap::DropOldest,
        max_age: Some(133),
        extras: Some(Extras {
            consumers: Some(79),
            dead_letters: Some(DeadLetters {
                consumer: 181,
                max_failures: 219,
                ..DeadLetters::default()
            }),
            compaction: true,
            compression: true,
            is_compressible: true,
            key: Some(214),
            mapped_appends: true,
            has_floor: true,
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        PutFrom { source: 75, is_replay: true, messages: 68, size: 116 },
        Damage(Damage::Header { segment: 205, bit: 55238 }),
        Neighbour(28),
        Lasting(Lasting::Change(DirectoryChange::LockDeleted)),
        PutFrom { source: 104, is_replay: false, messages: 81, size: 128 },
        Damage(Damage::Missing { segment: 229, owner: Owner::Closed }),
        Damage(Damage::Truncated { segment: 23, kept: 116, owner: Owner::Closed }),
        Lasting(Lasting::BreakBlock { segment: 187, block: 163 }),
    ];
    Scenario { seed: 29199, setup, steps }.run();
}
