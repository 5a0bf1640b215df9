//! The states that a crash or a person can leave a Go directory in.

use diskq::go::Reason::*;

use super::*;

const ALL: [&str; 6] = ["a0", "a1", "b0", "b1", "c0", "c1"];

/// Files 0 to 2, each with two records of 6 bytes.
fn three_files(metadata: &str) -> Site {
    let site = Site::with_files(&[&records(&ALL[..2]), &records(&ALL[2..4]), &records(&ALL[4..])]);
    site.set_metadata(metadata);
    site
}

#[track_caller]
fn check(site: &Site, texts: &[&str], passed_over: &[(u64, u64, u64, Reason)]) -> Imported {
    let (got, imported) = site.outcome();
    assert_eq!(got, messages(texts));
    assert_eq!(stretches(&imported), passed_over);
    imported
}

#[test]
fn metadata_that_gives_no_true_read_position_costs_duplicates_and_no_messages() {
    let cases = [
        "",
        "\0\0\0\0",
        "5\n0,6\n",
        "5\n0,-6\n2,12\n",
        "5\n0,99999999999999999999999\n2,12\n",
        "5\n1,3\n2,12\n",
        "5\n1,13\n2,12\n",
        "5\n1,9223372036854775807\n2,12\n",
        "5\n9223372036854775807,0\n2,12\n",
        "0\n3,0\n3,0\n",
        "3\n1,6\n2,12\n",
        "6\n2,0\n1,0\n",
        "5\n0,3\n2,12\n",
        "5\n0,13\n2,12\n",
    ];
    for metadata in cases {
        assert!(check(&three_files(metadata), &ALL, &[]).read_position_ignored, "{metadata:?}");
    }
}

#[test]
fn neither_the_depth_nor_the_write_position_limits_what_is_read() {
    let cases = [
        ("0\n0,6\n2,12\n", 0),
        ("-3\n0,6\n2,12\n", 0),
        ("9223372036854775807\r\n0,6\r\n2,12\r\n", 0),
        ("5\n0,6\n3,0\n", 0),
        ("2\n0,6\n1,6\n", 3),
        ("2\n0,6\n1,3\n", 3),
        ("0\n0,6\n0,0\n", 5),
    ];
    for (metadata, salvaged) in cases {
        let imported = check(&three_files(metadata), &ALL[1..], &[]);
        assert_eq!((imported.salvaged, imported.read_position_ignored), (salvaged, false));
    }
}

#[test]
fn a_write_position_past_the_files_is_reported() {
    check(&three_files("9\n0,0\n2,30\n"), &ALL, &[(2, 12, 18, Missing)]);
    check(&three_files("9\n0,0\n3,6\n"), &ALL, &[(3, 0, 0, Missing)]);
    check(&three_files("9\n0,0\n9223372036854775807,0\n"), &ALL, &[(3, 0, 0, Missing)]);
}

#[test]
fn a_read_file_that_is_already_removed_is_no_loss() {
    let site = three_files("5\n0,6\n2,12\n");
    fs::remove_file(site.data(0)).unwrap();
    assert!(!check(&site, &ALL[2..], &[]).read_position_ignored);
}

#[test]
fn metadata_alone_is_an_empty_queue_unless_it_tells_of_messages() {
    let site = Site::new();
    site.set_metadata("0\n7,0\n7,0\n");
    check(&site, &[], &[]);
    site.set_metadata("2\n7,0\n7,12\n");
    check(&site, &[], &[(7, 0, 0, Missing)]);
}

#[test]
fn files_that_are_gone_or_emptied_are_reported() {
    let site = Site::with_sample("closed");
    site.write(2, b"");
    let (got, imported) = site.outcome();
    assert_eq!((got.len(), imported.recorded_depth), (67, Some(103)));
    assert_eq!(stretches(&imported), [(2, 0, 0, Missing)]);

    (1..=2).for_each(|number| fs::remove_file(site.data(number)).unwrap());
    let (got, imported) = site.outcome();
    assert_eq!((got.len(), stretches(&imported)), (44, vec![(2, 0, 0, Missing)]));
}

#[test]
fn a_file_that_another_follows_is_damaged_and_not_torn_even_without_metadata() {
    let cases: [(&[u8], _); 3] =
        [(b"\0\0\0\x09b0", ImpossibleLength), (&[0; 12], Wiped), (b"", Missing)];
    for (bytes, reason) in cases {
        let site = Site::with_files(&[&records(&["a"]), bytes, &records(&["c"])]);
        let imported = check(&site, &["a", "c"], &[(1, 0, bytes.len() as u64, reason)]);
        assert!(reason.is_damage() && imported.recorded_depth.is_none());
    }
}

#[test]
fn a_zeroed_file_before_the_write_position_is_damage_and_gives_no_messages() {
    for number in 2..=4 {
        let site = Site::with_sample("closed");
        let len = fs::metadata(site.data(number)).unwrap().len();
        site.write(number, &vec![0; len as usize]);
        let (got, imported) = site.outcome();
        assert!(!got.contains(&Vec::new()));
        assert_eq!(stretches(&imported), [(number, 0, len, Wiped)]);
    }
}

#[test]
fn a_zero_tail_is_no_messages_if_those_before_it_use_up_the_depth() {
    let all = numbered(200, 10);
    for zeros in [8, 512] {
        let last = [records(&all[190..]), vec![0; zeros]].concat();
        let site = Site::with_files(&[&records(&all[..190]), &last]);
        site.set_metadata("200\n0,0\n2,0\n");
        let (got, imported) = site.outcome();
        assert_eq!((&got, stretches(&imported)), (&all, vec![(1, 140, zeros as u64, Zeros)]));
    }
}

#[test]
fn zeros_early_in_a_deep_backlog_are_no_messages_if_later_ones_use_up_the_depth() {
    let later = numbered(1000, 10);
    let tailed = [records(&["a"]), vec![0; 512]].concat();
    let site = Site::with_files(&[&tailed, &[0; 140], &records(&later)]);
    site.set_metadata("1011\n0,0\n3,0\n");
    let (got, imported) = site.outcome();
    assert_eq!(got, [messages(&["a"]), later].concat());
    assert_eq!(stretches(&imported), [(0, 5, 512, Zeros), (1, 0, 140, Wiped)]);
}

#[test]
fn a_depth_that_is_plainly_too_low_does_not_cost_a_few_empty_messages() {
    let site = Site::with_files(&[&records(&["a", "", ""])]);
    site.set_metadata("-2\n0,0\n0,13\n");
    check(&site, &["a", "", ""], &[]);
}

#[test]
fn a_gap_in_the_numbers_is_reported_once_and_files_go_by_number() {
    let site = three_files("6\n0,0\n0,12\n");
    fs::rename(site.data(1), site.data(999_999)).unwrap();
    fs::rename(site.data(2), site.data(1_000_000)).unwrap();
    site.write(i64::MAX as u64, b"");
    check(&site, &ALL, &[(1, 0, 0, Missing), (1_000_001, 0, 0, Missing)]);
}

#[test]
fn bad_files_are_left_out_and_reported() {
    let site = three_files("4\n1,0\n2,12\n");
    fs::rename(site.data(0), site.path("000000.dat.bad")).unwrap();
    assert_eq!(check(&site, &ALL[2..], &[]).bad_files, [site.path("000000.dat.bad")]);
}

#[test]
fn an_impossible_length_costs_the_rest_of_its_file_only() {
    for length in [-1, i32::MIN, 3, i32::MAX] {
        let site = three_files("6\n0,0\n2,12\n");
        site.write(1, &[&records(&["b0"])[..], &length.to_be_bytes(), b"b1"].concat());
        let imported =
            check(&site, &["a0", "a1", "b0", "c0", "c1"], &[(1, 6, 6, ImpossibleLength)]);

        let line = "passed over 6 bytes at offset 6: a length is impossible";
        let stretch = &imported.passed_over[0];
        assert_eq!(stretch.to_string(), format!("{}: {line}", site.data(1).display()));
        assert!(stretch.reason.is_damage());
    }
}

#[test]
fn damage_to_what_was_already_read_costs_nothing() {
    let site = three_files("5\n0,6\n2,12\n");
    site.write(0, &[&[0xFF; 6], &records(&["a1"])[..]].concat());
    check(&site, &ALL[1..], &[]);
}

#[test]
fn a_tail_that_is_torn_at_any_byte_costs_only_its_record() {
    let whole = records(&["a", "torn"]);
    for len in 6..whole.len() {
        let site = Site::with_files(&[&whole[..len]]);
        site.set_metadata("1\n0,0\n0,5\n");
        check(&site, &["a"], &[(0, 5, len as u64 - 5, Torn)]);
    }
}

#[test]
fn trailing_zeros_are_messages_only_up_to_the_write_position() {
    let site = Site::with_files(&[&[records(&["", "a", "", ""]), vec![0; 4097]].concat()]);
    check(&site, &["", "a"], &[(0, 9, 4105, Zeros)]);
    site.set_metadata("4\n0,0\n0,17\n");
    check(&site, &["", "a", "", ""], &[(0, 17, 4097, Zeros)]);
}

#[test]
fn a_zero_tail_that_a_restart_has_moved_past_is_told_from_empty_messages_by_the_depth() {
    let site = Site::with_files(&[&[records(&["a"]), vec![0; 4096]].concat()]);
    site.set_metadata("1\n0,0\n1,0\n");
    check(&site, &["a"], &[(0, 5, 4096, Zeros)]);
    site.set_metadata("1025\n0,0\n1,0\n");
    check(&site, &[&["a"][..], &[""; 1024]].concat(), &[]);
}

#[test]
fn empty_messages_past_the_write_position_count_where_a_record_follows() {
    let texts = [&[""; 300][..], &["a", ""]].concat();
    let site = Site::with_files(&[&[&records(&texts)[..], &records(&["torn"])[..6]].concat()]);
    check(&site, &texts, &[(0, 1209, 6, Torn)]);
}

#[test]
fn a_zeroed_page_gives_no_empty_messages() {
    let site = Site::with_files(&[&[&records(&["a"])[..], &[0; 4096], b"of a record"].concat()]);
    site.set_metadata("5000\n0,0\n1,0\n");
    check(&site, &["a"], &[(0, 5, 4107, ImpossibleLength)]);
}
