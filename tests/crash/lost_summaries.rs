//! Stories in which a segment has lost the later one that described it, and something else goes wrong.

use diskq::sim::Step::*;
use diskq::sim::{
    AtCap, ClockJump, Crash, Damage, DeadLetters, DirectoryChange, Extras, Lasting, Owner,
    Scenario, Setup, Target,
};

#[test]
fn a_segment_with_no_message_left_goes_although_a_consumer_has_not_reached_it() {
    let setup = Setup {
        is_synced: true,
        max_in_flight: Some(208),
        at_cap: AtCap::Reject,
        extras: Some(Extras {
            consumers: Some(54),
            compaction: true,
            is_compressible: true,
            key: Some(95),
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        PutBatch { messages: 158, size: 195 },
        PutBatch { messages: 41, size: 215 },
        PutBatch { messages: 195, size: 196 },
        Damage(Damage::Truncated { segment: 84, kept: 241, owner: Owner::Closed }),
        Damage(Damage::Missing { segment: 163, owner: Owner::Running }),
        PutBatch { messages: 95, size: 146 },
        PutBatch { messages: 30, size: 23 },
        PutBatch { messages: 2, size: 194 },
        PutBatch { messages: 183, size: 79 },
        Damage(Damage::Metadata(Some(221))),
        Consume(6),
        Damage(Damage::Missing { segment: 160, owner: Owner::Closed }),
        GetBatch { messages: 81, size: 241 },
        PutBatch { messages: 14, size: 135 },
        Damage(Damage::Missing { segment: 172, owner: Owner::Closed }),
        Damage(Damage::Missing { segment: 219, owner: Owner::Running }),
        PutBatch { messages: 233, size: 86 },
        Damage(Damage::Frame { message: 93, bit: 58389 }),
        Damage(Damage::Missing { segment: 67, owner: Owner::Running }),
        Get,
    ];
    Scenario { seed: 31555, setup, steps }.run();
}

#[test]
fn verify_counts_a_message_in_an_unreadable_segment_once_for_two_consumers() {
    let setup = Setup {
        segment_scale: 143,
        sync_every: Some(180),
        max_in_flight: Some(125),
        cap: Some(112),
        max_age: Some(24),
        extras: Some(Extras {
            consumers: Some(62),
            retain_acked: Some(151),
            compression: true,
            is_compressible: true,
            keep_encryption: Some(true),
            has_floor: true,
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 171 },
        Get,
        Wait(216),
        Put { size: 185 },
        Put { size: 150 },
        PutPipelined { messages: 62, size: 163 },
        Lasting(Lasting::BreakBlock { segment: 28, block: 26 }),
        Lasting(Lasting::BreakBlock { segment: 137, block: 3 }),
        Lasting(Lasting::Change(DirectoryChange::Hidden { deletes: false })),
    ];
    Scenario { seed: 4931, setup, steps }.run();
}

#[test]
fn the_valid_frames_of_a_corrupted_retained_segment_are_replayed() {
    let setup = Setup {
        segment_scale: 33,
        max_in_flight: Some(92),
        at_cap: AtCap::Reject,
        extras: Some(Extras {
            retain_acked: Some(187),
            dead_letters: Some(DeadLetters {
                consumer: 188,
                max_failures: 109,
                is_capped: true,
                stores_records: true,
            }),
            compression: true,
            is_compressible: true,
            key: Some(190),
            keep_encryption: Some(false),
            mapped_appends: true,
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 18 },
        Damage(Damage::Frame { message: 111, bit: 2251 }),
        Put { size: 242 },
        Put { size: 98 },
        Damage(Damage::Frame { message: 167, bit: 61266 }),
        Damage(Damage::Metadata(None)),
        Seek(Target::End),
        Damage(Damage::Missing { segment: 145, owner: Owner::Killed }),
        Seek(Target::Oldest),
    ];
    Scenario { seed: 23766, setup, steps }.run();
}

#[test]
fn a_pending_message_expires_although_no_frame_of_its_segment_is_left() {
    let setup = Setup {
        is_synced: true,
        segment_scale: 228,
        cap: Some(0),
        at_cap: AtCap::DropOldest,
        max_age: Some(175),
        extras: Some(Extras {
            consumers: Some(26),
            retain_acked: Some(91),
            max_scheduled: Some(84),
            dead_letters: Some(DeadLetters {
                consumer: 55,
                max_failures: 243,
                ..DeadLetters::default()
            }),
            compaction: true,
            keep_encryption: Some(true),
            mapped_appends: true,
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 184 },
        Put { size: 122 },
        Damage(Damage::Truncated { segment: 198, kept: 78, owner: Owner::Closed }),
        TryGet,
        Put { size: 208 },
        Damage(Damage::Frame { message: 238, bit: 24625 }),
        Crash(Crash::Kill),
        Put { size: 27 },
        Damage(Damage::Missing { segment: 114, owner: Owner::Running }),
        Damage(Damage::Missing { segment: 197, owner: Owner::Killed }),
    ];
    Scenario { seed: 49024, setup, steps }.run();
}

#[test]
fn a_new_loss_is_not_put_down_to_a_segment_that_an_earlier_open_has_written_off() {
    let setup = Setup {
        segment_scale: 1,
        sync_every: Some(20),
        cap: Some(157),
        at_cap: AtCap::Reject,
        extras: Some(Extras {
            retain_acked: Some(128),
            max_scheduled: Some(86),
            dead_letters: Some(DeadLetters {
                consumer: 238,
                max_failures: 56,
                ..DeadLetters::default()
            }),
            compaction: true,
            is_compressible: true,
            key: Some(121),
            keep_encryption: Some(false),
            has_floor: true,
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        PutBatch { messages: 35, size: 211 },
        PutBatch { messages: 87, size: 54 },
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 18,
            max_in_flight: Some(97),
            at_cap: AtCap::Reject,
            extras: Some(Extras {
                retain_acked: Some(180),
                max_scheduled: Some(219),
                dead_letters: Some(DeadLetters {
                    consumer: 131,
                    max_failures: 15,
                    is_capped: true,
                    ..DeadLetters::default()
                }),
                compaction: true,
                compression: true,
                keep_encryption: Some(true),
                has_floor: true,
                ..Extras::default()
            }),
            ..Setup::default()
        })),
        PutBatch { messages: 206, size: 204 },
        PutBatch { messages: 245, size: 27 },
        Damage(Damage::Missing { segment: 45, owner: Owner::Closed }),
        Reopen(Some(Setup {
            segment_scale: 124,
            max_age: Some(70),
            extras: Some(Extras {
                retain_acked: Some(92),
                max_scheduled: Some(67),
                dead_letters: Some(DeadLetters {
                    consumer: 194,
                    max_failures: 77,
                    stores_records: true,
                    ..DeadLetters::default()
                }),
                is_compressible: true,
                mapped_appends: true,
                has_floor: true,
                ..Extras::default()
            }),
            ..Setup::default()
        })),
        PutBatch { messages: 53, size: 209 },
        PutBatch { messages: 249, size: 160 },
        Damage(Damage::Missing { segment: 151, owner: Owner::Killed }),
        Damage(Damage::Missing { segment: 172, owner: Owner::Running }),
        Reopen(Some(Setup {
            segment_scale: 255,
            sync_every: Some(220),
            max_in_flight: Some(19),
            cap: Some(79),
            at_cap: AtCap::Reject,
            extras: Some(Extras {
                consumers: Some(177),
                max_scheduled: Some(41),
                is_compressible: true,
                keep_encryption: Some(false),
                has_floor: true,
                ..Extras::default()
            }),
            ..Setup::default()
        })),
        Get,
        Damage(Damage::Truncated { segment: 111, kept: 165, owner: Owner::Running }),
    ];
    Scenario { seed: 64766, setup, steps }.run();
}

#[test]
fn a_seek_by_time_reports_a_segment_that_was_removed_after_the_clock_went_back() {
    let setup = Setup {
        segment_scale: 4,
        sync_every: Some(170),
        cap: Some(100),
        at_cap: AtCap::DropOldest,
        extras: Some(Extras {
            consumers: Some(210),
            max_scheduled: Some(88),
            dead_letters: Some(DeadLetters {
                consumer: 118,
                max_failures: 104,
                stores_records: true,
                ..DeadLetters::default()
            }),
            compaction: true,
            compression: true,
            key: Some(171),
            has_floor: true,
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 36 },
        Lasting(Lasting::SetClock(ClockJump::To1970)),
        Put { size: 139 },
        Get,
        Consume(88),
        Put { size: 167 },
        Reopen(Some(Setup { segment_scale: 166, at_cap: AtCap::Reject, ..Setup::default() })),
        Remove(84),
        Seek(Target::Time { message: 239, is_past: true }),
    ];
    Scenario { seed: 54319, setup, steps }.run();
}
