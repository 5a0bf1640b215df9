//! Stories in which several faults meet. Each once broke a promise.

use std::sync::mpsc;
use std::thread;

use diskq::sim::Step::*;
use diskq::sim::{
    AtCap, Crash, Damage, DeadLetters, Disk, Extras, Fault, Lasting, Owner, Scenario, Setup, Target,
};
use diskq::{Error, Options, WhenFull};

use crate::{SECOND, segment};

#[test]
fn a_segment_with_a_long_torn_tail_is_compacted_although_nothing_in_it_is_acked() {
    let extras = Extras {
        max_scheduled: Some(184),
        compaction: true,
        compression: true,
        is_compressible: true,
        ..Extras::default()
    };
    let setup = Setup {
        segment_scale: 38,
        max_in_flight: Some(236),
        at_cap: AtCap::DropOldest,
        extras: Some(extras),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 8 },
        Get,
        Sync,
        PutFrom { source: 253, is_replay: true, messages: 199, size: 215 },
        Crash(Crash::PowerCut),
        PutFrom { source: 72, is_replay: true, messages: 115, size: 62 },
    ];
    Scenario { seed: 15, setup, steps }.run();
}

#[test]
fn a_retained_segment_is_replayed_although_the_later_ones_were_deleted() {
    let extras = Extras {
        retain_acked: Some(87),
        max_scheduled: Some(58),
        dead_letters: Some(DeadLetters {
            consumer: 130,
            max_failures: 204,
            is_capped: false,
            stores_records: false,
        }),
        compaction: true,
        keep_encryption: Some(false),
        mapped_appends: true,
        ..Extras::default()
    };
    let setup = Setup {
        is_synced: true,
        segment_scale: 47,
        cap: Some(208),
        at_cap: AtCap::Block,
        max_age: Some(233),
        extras: Some(extras),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 79 },
        Crash(Crash::PowerCut),
        Put { size: 97 },
        Consume(219),
        Seek(Target::Id { message: 245, is_past: true }),
        Put { size: 242 },
        Crash(Crash::Kill),
        Switch(198),
        Damage(Damage::Missing { segment: 194, owner: Owner::Killed }),
        Put { size: 71 },
        Damage(Damage::Missing { segment: 245, owner: Owner::Closed }),
        Seek(Target::Oldest),
    ];
    Scenario { seed: 52154, setup, steps }.run();
}

#[test]
fn an_open_records_a_missing_segment_whose_messages_were_all_removed() {
    let extras = Extras {
        max_scheduled: Some(55),
        dead_letters: Some(DeadLetters {
            consumer: 68,
            max_failures: 181,
            is_capped: false,
            stores_records: false,
        }),
        compaction: true,
        is_compressible: true,
        key: Some(180),
        ..Extras::default()
    };
    let setup = Setup {
        is_synced: true,
        segment_scale: 1,
        sync_every: Some(34),
        at_cap: AtCap::Reject,
        extras: Some(extras),
        ..Setup::default()
    };
    let steps = vec![
        PutBatch { messages: 118, size: 162 },
        PutLarge { size: 59 },
        PutLarge { size: 210 },
        PutLarge { size: 65 },
        PutLarge { size: 12 },
        Remove(216),
        Damage(Damage::Missing { segment: 201, owner: Owner::Closed }),
    ];
    Scenario { seed: 59348, setup, steps }.run();
}

#[test]
fn gets_end_once_the_last_dead_message_is_removed() {
    let extras = Extras {
        dead_letters: Some(DeadLetters {
            consumer: 189,
            max_failures: 155,
            is_capped: true,
            stores_records: true,
        }),
        compaction: true,
        ..Extras::default()
    };
    let setup = Setup {
        segment_scale: 67,
        cap: Some(151),
        at_cap: AtCap::Block,
        extras: Some(extras),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 245 },
        Finish,
        GetBatch { messages: 236, size: 75 },
        Reject(205),
        Remove(221),
        GetBatch { messages: 7, size: 18 },
    ];
    Scenario { seed: 49232, setup, steps }.run();
}

#[test]
fn a_mark_passes_an_empty_segment_whose_header_is_unreadable() {
    let extras = Extras {
        consumers: Some(57),
        max_scheduled: Some(167),
        dead_letters: Some(DeadLetters {
            consumer: 235,
            max_failures: 141,
            is_capped: false,
            stores_records: true,
        }),
        compaction: true,
        is_compressible: true,
        has_floor: true,
        ..Extras::default()
    };
    let setup = Setup {
        is_synced: true,
        segment_scale: 168,
        max_in_flight: Some(54),
        at_cap: AtCap::Block,
        extras: Some(extras),
        ..Setup::default()
    };
    let steps = vec![
        PutPipelined { messages: 104, size: 124 },
        Lasting(Lasting::BreakBlock { segment: 3, block: 41 }),
        PutFrom { source: 234, is_replay: true, messages: 126, size: 186 },
        PutFrom { source: 167, is_replay: false, messages: 139, size: 22 },
        Crash(Crash::PowerCut),
    ];
    Scenario { seed: 11132, setup, steps }.run();
}

#[test]
fn a_compression_that_the_cap_has_refused_does_not_delay_a_drop() {
    let extras = Extras {
        consumers: Some(32),
        retain_acked: Some(106),
        compaction: true,
        compression: true,
        is_compressible: true,
        key: Some(90),
        keep_encryption: Some(true),
        mapped_appends: true,
        ..Extras::default()
    };
    let setup = Setup {
        is_synced: true,
        segment_scale: 52,
        max_in_flight: Some(218),
        at_cap: AtCap::Reject,
        extras: Some(extras),
        ..Setup::default()
    };
    let steps = vec![
        PutLarge { size: 44 },
        Put { size: 110 },
        PutLarge { size: 230 },
        Put { size: 192 },
        PutLarge { size: 126 },
        Put { size: 49 },
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 139,
            cap: Some(214),
            at_cap: AtCap::DropOldest,
            extras: Some(Extras {
                retain_acked: Some(207),
                max_scheduled: Some(3),
                compaction: true,
                compression: true,
                key: Some(49),
                ..Extras::default()
            }),
            ..Setup::default()
        })),
        PutLarge { size: 67 },
    ];
    Scenario { seed: 4669, setup, steps }.run();
}

#[test]
fn the_last_sound_header_stays_while_a_full_disk_has_room_for_no_other() {
    let setup =
        Setup { segment_scale: 41, at_cap: AtCap::Reject, max_age: Some(86), ..Setup::default() };
    let steps = vec![
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 217,
            max_in_flight: Some(50),
            at_cap: AtCap::DropOldest,
            max_age: Some(93),
            extras: Some(Extras {
                consumers: Some(25),
                max_scheduled: Some(86),
                dead_letters: Some(DeadLetters {
                    consumer: 1,
                    max_failures: 106,
                    is_capped: false,
                    stores_records: false,
                }),
                compaction: true,
                keep_encryption: Some(false),
                ..Extras::default()
            }),
            ..Setup::default()
        })),
        Damage(Damage::Metadata(None)),
        FillDisk { size: Some(5) },
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 62,
            sync_every: Some(211),
            max_in_flight: Some(3),
            at_cap: AtCap::DropOldest,
            max_age: Some(255),
            ..Setup::default()
        })),
        Crash(Crash::Kill),
        RetryAfter { held: 155, tenths: 243 },
        Damage(Damage::Metadata(Some(181))),
    ];
    Scenario { seed: 29403, setup, steps }.run();
}

#[test]
fn the_header_after_a_rebuild_pushes_no_message_out_of_a_full_queue() {
    let setup =
        Setup { segment_scale: 106, cap: Some(248), at_cap: AtCap::DropOldest, ..Setup::default() };
    let steps = vec![
        PutPipelined { messages: 43, size: 47 },
        PutPipelined { messages: 107, size: 158 },
        Put { size: 123 },
        PutBatch { messages: 202, size: 216 },
        PutLarge { size: 119 },
        Damage(Damage::Metadata(None)),
    ];
    Scenario { seed: 10487, setup, steps }.run();
}

#[test]
fn removals_are_synced_although_one_of_them_has_failed() {
    let setup = Setup {
        is_synced: true,
        segment_scale: 96,
        sync_every: Some(179),
        max_in_flight: Some(190),
        at_cap: AtCap::Reject,
        ..Setup::default()
    };
    let steps = vec![
        PutBatch { messages: 83, size: 235 },
        PutFrom { source: 169, is_replay: false, messages: 123, size: 40 },
        Lasting(Lasting::Protect { segment: 56 }),
        PutPipelined { messages: 213, size: 253 },
        Seek(Target::End),
        Seek(Target::Oldest),
        Crash(Crash::PowerCut),
    ];
    Scenario { seed: 26322, setup, steps }.run();
}

#[test]
fn an_open_records_its_drops_although_the_copy_fails() {
    let setup = Setup {
        segment_scale: 75,
        sync_every: Some(238),
        at_cap: AtCap::DropOldest,
        ..Setup::default()
    };
    let steps = vec![
        PutPipelined { messages: 154, size: 198 },
        PutLarge { size: 65 },
        Put { size: 47 },
        Put { size: 205 },
        Lasting(Lasting::BreakBlock { segment: 232, block: 79 }),
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 0,
            max_in_flight: Some(6),
            cap: Some(104),
            at_cap: AtCap::DropOldest,
            ..Setup::default()
        })),
    ];
    Scenario { seed: 3855, setup, steps }.run();
}

#[test]
fn a_seek_counts_the_lost_messages_that_only_their_records_told_of() {
    let extras = Extras { retain_acked: Some(255), ..Extras::default() };
    let (setup, put) = (Setup { extras: Some(extras), ..Setup::default() }, Put { size: 64 });
    let mut steps = [[put; 10].as_slice(), &[Get; 3]].concat();
    steps.extend([
        Consume(7),
        Damage(Damage::Truncated { segment: 0, kept: 200, owner: Owner::Closed }),
        Damage(Damage::Missing { segment: 1, owner: Owner::Killed }),
        Seek(Target::Oldest),
    ]);
    Scenario { seed: 0, setup, steps }.run();
}

#[test]
fn a_retained_segment_that_cannot_be_removed_does_not_keep_the_upkeep_busy_while_a_put_waits() {
    let disk = Disk::new(1);
    let options = Options::new().segment_bytes(1024).retain_acked(SECOND).min_free_bytes(1 << 20);
    let queue = disk.open(&options.when_full(WhenFull::BlockFor(5 * SECOND))).unwrap();
    for _ in 0..3 {
        queue.put([0; 800]).unwrap();
    }
    disk.set_immutable(&segment(0), true);
    queue.get().unwrap().ack().unwrap();
    disk.set_free_bytes(Some(1 << 19));
    disk.wait(2 * SECOND);
    // The simulated clock would stand still while the upkeep is busy, so the put would never end.
    let (sender, result) = mpsc::channel();
    thread::spawn(move || sender.send(queue.put([0; 100_000])));
    assert!(matches!(result.recv_timeout(120 * SECOND), Ok(Err(Error::Full))));
}

#[test]
fn verify_counts_a_lost_message_once_although_one_consumer_holds_it_and_another_has_not_read_it() {
    let extras = Extras {
        consumers: Some(34),
        retain_acked: Some(208),
        max_scheduled: Some(177),
        compaction: true,
        is_compressible: true,
        key: Some(128),
        mapped_appends: true,
        lock_wait: 27,
        has_floor: true,
        ..Extras::default()
    };
    let setup = Setup {
        is_synced: false,
        segment_scale: 0,
        sync_every: Some(174),
        max_in_flight: Some(42),
        cap: Some(65),
        at_cap: AtCap::Block,
        max_age: None,
        extras: Some(extras),
    };
    let steps = vec![
        Ack(221),
        Damage(Damage::Header { segment: 251, bit: 55864 }),
        PutBatch { messages: 63, size: 99 },
        PutBatch { messages: 158, size: 127 },
        Damage(Damage::Metadata(None)),
        Damage(Damage::Header { segment: 82, bit: 17004 }),
        Get,
        Damage(Damage::Frame { message: 188, bit: 6260 }),
    ];
    Scenario { seed: 47319, setup, steps }.run();
}

#[test]
fn a_seek_by_time_finds_a_segment_without_a_summary_although_the_clock_was_set_back_after_it() {
    for seek in [Seek, ResetTo] {
        let steps = vec![
            Put { size: 249 },
            Put { size: 160 },
            TurnClockBack(163),
            Get,
            Consume(2),
            Put { size: 13 },
            Reopen(None),
            Put { size: 121 },
            seek(Target::Time { message: 163, is_past: true }),
            Consume(2),
        ];
        let setup = Setup { is_synced: true, segment_scale: 145, ..Setup::default() };
        Scenario { seed: 13029, setup, steps }.run();
    }
}

#[test]
fn removed_messages_in_a_truncated_compacted_segment_do_not_stand_for_later_sound_ones() {
    let batch = |messages, size| PutBatch { messages, size };
    let extras = Extras {
        lock_wait: 41,
        max_scheduled: Some(177),
        compaction: true,
        compression: true,
        is_compressible: true,
        key: Some(196),
        ..Extras::default()
    };
    let setup = Setup {
        is_synced: true,
        segment_scale: 1,
        sync_every: Some(240),
        cap: Some(244),
        at_cap: AtCap::Block,
        extras: Some(extras),
        ..Setup::default()
    };
    let steps = vec![
        batch(151, 231),
        batch(87, 77),
        Damage(Damage::Missing { segment: 188, owner: Owner::Running }),
        batch(194, 231),
        Wait(156),
        Damage(Damage::Metadata(None)),
        Remove(92),
        Remove(153),
        Get,
        Damage(Damage::Truncated { segment: 129, kept: 212, owner: Owner::Closed }),
    ];
    Scenario { seed: 12367, setup, steps }.run();
}

#[test]
fn a_put_gets_the_room_of_a_retained_segment_whose_first_removal_has_failed() {
    let disk = Disk::new(1);
    let options = Options::new().max_disk_bytes(32 << 10).retain_acked(3600 * SECOND);
    let queue = disk.open(&options.when_full(WhenFull::Reject)).unwrap();
    queue.put([0; 12_000]).unwrap();
    queue.put("next").unwrap();
    queue.get().unwrap().ack().unwrap();
    disk.set_immutable(&segment(0), true);
    assert!(matches!(queue.put([0; 12_000]), Err(Error::Full)));
    disk.set_immutable(&segment(0), false);
    disk.wait(2 * SECOND);
    queue.put([0; 12_000]).unwrap();
}

#[test]
fn expiry_does_not_search_a_segment_again_while_corruption_holds_up_its_floor() {
    let setup = Setup {
        segment_scale: 55,
        sync_every: Some(163),
        at_cap: AtCap::Reject,
        max_age: Some(37),
        extras: Some(Extras {
            retain_acked: Some(156),
            compression: true,
            key: Some(138),
            has_floor: true,
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 64 },
        Wait(149),
        Put { size: 204 },
        Damage(Damage::Frame { message: 130, bit: 29626 }),
    ];
    Scenario { seed: 8818, setup, steps }.run();
}

#[test]
fn verify_counts_a_corrupted_packed_frame_once_although_one_consumer_is_inside_it() {
    let setup = Setup {
        is_synced: true,
        max_in_flight: Some(89),
        at_cap: AtCap::DropOldest,
        extras: Some(Extras {
            consumers: Some(60),
            retain_acked: Some(246),
            compaction: true,
            compression: true,
            is_compressible: true,
            keep_encryption: Some(true),
            mapped_appends: true,
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        PutBatch { messages: 70, size: 236 },
        PutBatch { messages: 39, size: 166 },
        Get,
        Consume(1),
        Get,
        Consume(2),
        Get,
        Wait(74),
        PutBatch { messages: 60, size: 194 },
        Damage(Damage::Metadata(Some(196))),
        PutBatch { messages: 207, size: 117 },
        Get,
        PutBatch { messages: 86, size: 196 },
        Inject { calls: 243, fault: Fault::NoSpace },
        PutBatch { messages: 114, size: 127 },
        Damage(Damage::Frame { message: 0, bit: 63451 }),
        Damage(Damage::Missing { segment: 111, owner: Owner::Closed }),
        Get,
    ];
    Scenario { seed: 20479, setup, steps }.run();
}

#[test]
fn a_redrive_takes_a_dead_message_that_has_no_dead_letter_queue() {
    let setup = Setup {
        segment_scale: 51,
        sync_every: Some(194),
        at_cap: AtCap::Reject,
        ..Setup::default()
    };
    let steps = vec![
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        Redrive(120),
        Reopen(Some(Setup {
            segment_scale: 229,
            cap: Some(199),
            at_cap: AtCap::Reject,
            max_age: Some(184),
            extras: Some(Extras {
                max_scheduled: Some(133),
                dead_letters: Some(DeadLetters {
                    consumer: 21,
                    max_failures: 212,
                    ..DeadLetters::default()
                }),
                compaction: true,
                is_compressible: true,
                has_floor: true,
                ..Extras::default()
            }),
            ..Setup::default()
        })),
        TryGet,
        Nack(240),
        Redrive(191),
        Damage(Damage::Truncated { segment: 181, kept: 173, owner: Owner::Running }),
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 206,
            sync_every: Some(101),
            max_in_flight: Some(89),
            at_cap: AtCap::Reject,
            ..Setup::default()
        })),
        Redrive(107),
    ];
    Scenario { seed: 28774, setup, steps }.run();
}

#[test]
fn a_removed_consumer_blames_no_message_for_a_later_crash() {
    let setup = Setup {
        segment_scale: 253,
        at_cap: AtCap::DropOldest,
        max_age: Some(233),
        extras: Some(Extras {
            consumers: Some(165),
            max_scheduled: Some(161),
            dead_letters: Some(DeadLetters {
                consumer: 160,
                max_failures: 16,
                stores_records: true,
                ..DeadLetters::default()
            }),
            compression: true,
            is_compressible: true,
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        RemoveConsumer(150),
        Crash(Crash::Kill),
        Put { size: 82 },
        Get,
        RemoveConsumer(129),
        Put { size: 196 },
        Put { size: 243 },
        Crash(Crash::PowerCut),
        Get,
        RemoveConsumer(42),
        Crash(Crash::Kill),
        Get,
        Crash(Crash::Kill),
        Get,
        Crash(Crash::Kill),
        Get,
    ];
    Scenario { seed: 50062, setup, steps }.run();
}

#[test]
fn a_mark_from_before_the_clock_went_back_does_not_shorten_the_lag() {
    let setup = Setup {
        is_synced: true,
        sync_every: Some(222),
        max_in_flight: Some(87),
        cap: Some(99),
        at_cap: AtCap::DropOldest,
        extras: Some(Extras {
            consumers: Some(32),
            compaction: true,
            compression: true,
            is_compressible: true,
            keep_encryption: Some(true),
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        PutFrom { source: 118, is_replay: false, messages: 134, size: 240 },
        PutFrom { source: 127, is_replay: false, messages: 240, size: 252 },
        TurnClockBack(242),
        Get,
        PutFrom { source: 184, is_replay: false, messages: 116, size: 24 },
        Consume(2),
        Get,
        TryGet,
        TryGet,
        Nack(120),
        Consume(1),
        Get,
        Wait(55),
        Crash(Crash::Kill),
        Consume(1),
        Consume(2),
    ];
    Scenario { seed: 18485, setup, steps }.run();
}

#[test]
fn a_skipped_message_that_comes_back_after_a_crash_is_a_suspect() {
    let setup = Setup {
        segment_scale: 13,
        sync_every: Some(128),
        extras: Some(Extras {
            retain_acked: Some(163),
            dead_letters: Some(DeadLetters {
                consumer: 233,
                max_failures: 174,
                is_capped: true,
                ..DeadLetters::default()
            }),
            compression: true,
            keep_encryption: Some(false),
            has_floor: true,
            ..Extras::default()
        }),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 210 },
        Put { size: 153 },
        Get,
        Seek(Target::End),
        Damage(Damage::Metadata(Some(118))),
        Get,
        Damage(Damage::Missing { segment: 236, owner: Owner::Killed }),
        TryGet,
        Damage(Damage::Metadata(Some(106))),
        Get,
        RetryAt { held: 211, tenths: 51 },
        Wait(48),
        RetryNow,
        TryGet,
    ];
    Scenario { seed: 33803, setup, steps }.run();
}

#[test]
fn a_new_consumer_goes_back_although_no_checkpoint_can_say_so() {
    let setup = Setup { segment_scale: 152, at_cap: AtCap::Reject, ..Setup::default() };
    let steps = vec![
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        PutBatch { messages: 7, size: 0 },
        Remove(148),
        Inject { calls: 166, fault: Fault::NoSpace },
        Inject { calls: 44, fault: Fault::NoSpace },
        GetBatch { messages: 186, size: 207 },
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 156,
            sync_every: Some(74),
            cap: Some(39),
            extras: Some(Extras {
                consumers: Some(6),
                retain_acked: Some(84),
                compaction: true,
                is_compressible: true,
                key: Some(205),
                has_floor: true,
                ..Extras::default()
            }),
            ..Setup::default()
        })),
    ];
    Scenario { seed: 9933, setup, steps }.run();
}

#[test]
fn the_header_of_a_compacted_segment_stays_behind_two_unfinished_ones() {
    let setup = Setup {
        segment_scale: 150,
        max_in_flight: Some(224),
        cap: Some(204),
        at_cap: AtCap::Reject,
        max_age: Some(35),
        ..Setup::default()
    };
    let steps = vec![
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 147,
            at_cap: AtCap::DropOldest,
            extras: Some(Extras {
                consumers: Some(155),
                retain_acked: Some(238),
                dead_letters: Some(DeadLetters {
                    consumer: 168,
                    max_failures: 241,
                    ..DeadLetters::default()
                }),
                is_compressible: true,
                key: Some(104),
                ..Extras::default()
            }),
            ..Setup::default()
        })),
        Put { size: 201 },
        Reopen(Some(Setup {
            is_synced: true,
            segment_scale: 32,
            sync_every: Some(86),
            max_in_flight: Some(124),
            at_cap: AtCap::Reject,
            extras: Some(Extras {
                compaction: true,
                compression: true,
                keep_encryption: Some(true),
                mapped_appends: true,
                has_floor: true,
                ..Extras::default()
            }),
            ..Setup::default()
        })),
        Damage(Damage::Metadata(Some(57))),
        Wait(115),
        Damage(Damage::Truncated { segment: 239, kept: 122, owner: Owner::Killed }),
        FillDisk { size: Some(17) },
        Redrive(217),
    ];
    Scenario { seed: 49, setup, steps }.run();
}

#[test]
fn a_seek_reports_the_gap_of_an_active_segment_that_was_cut_ahead_of_its_checkpoint() {
    let setup = Setup {
        is_synced: true,
        segment_scale: 78,
        at_cap: AtCap::DropOldest,
        max_age: Some(85),
        ..Setup::default()
    };
    let steps = vec![
        Put { size: 162 },
        Reopen(None),
        Inject { calls: 120, fault: Fault::NoSpace },
        Inject { calls: 111, fault: Fault::Crash(Crash::PowerCut) },
        Get,
        Crash(Crash::PowerCut),
        Put { size: 212 },
        Get,
        Seek(Target::End),
        Inject { calls: 170, fault: Fault::Crash(Crash::PowerCut) },
        Crash(Crash::Kill),
        Seek(Target::Id { message: 25, is_past: false }),
    ];
    Scenario { seed: 61686, setup, steps }.run();
}
