//! A wrong name, a locked queue, a closed stream: nothing is harmed, and the error helps.

use crate::sandbox::*;

const NEVER_CREATING: [&str; 5] = ["get", "clear", "stat", "dump", "verify"];

#[test]
fn a_mistyped_name_or_directory_creates_nothing_and_lists_the_queues() {
    let sandbox = Sandbox::with(["a"]);
    drop(sandbox.open("events"));
    let before = sandbox.files();
    for command in NEVER_CREATING {
        let run = |target| sandbox.run(&format!("{command} {target}"));
        run("spool evnts").says(2, &["no queue \"evnts\" in spool", "spool: events, q"]);
        run("spol q").says(2, &["no directory spol", "spool: events, q"]);
        run("spool/q q").says(2, &["no directory spool/q", "spool: events, q"]);
        run(". q").says(2, &["holds no queues", "spool: events, q"]);
    }
    for (command, rest) in [("seek", "end"), ("remove", "--id 0"), ("remove-consumer", "default")] {
        sandbox.run(&format!("{command} spool evnts {rest}")).says(2, &["spool: events, q"]);
        sandbox.run(&format!("{command} spol q {rest}")).says(2, &["no directory spol"]);
    }
    sandbox.run("stat spol").says(2, &["no directory spol", "spool: events, q"]);
    sandbox.run("put spool a/b").says(2, &["the queue name"]);
    assert_eq!(sandbox.files(), before);
}

#[test]
fn a_locked_queue_says_which_commands_still_work_and_they_do() {
    let sandbox = Sandbox::with(["a"]);
    let _owner = sandbox.open("q");
    let before = sandbox.files();
    for command in ["put", "get", "pipe", "clear"] {
        let run = sandbox.run(&format!("{command} spool q"));
        run.says(2, &["another owner", "stat, dump and verify still work"]);
    }
    assert_has(&sandbox.run("stat spool q").text(), &["1 message"]);
    assert_eq!(sandbox.run("dump spool q").text(), "a\n");
    assert_has(&sandbox.run("verify spool q").text(), &["no damage"]);
    assert_eq!(sandbox.files(), before);
}

#[test]
fn streams_that_nobody_reads_cause_no_panic() {
    let sandbox = Sandbox::with(["a\nb"]);
    let commands = NEVER_CREATING.into_iter().rev().flat_map(|command| {
        [(format!("{command} spool q"), 0), (format!("{command} spool typo"), 2)]
    });
    for (args, status) in commands.chain([("--help".into(), 0), ("nonsense".into(), 2)]) {
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = sandbox.command(&args);
        Run::of(command.stdout(writer.try_clone().unwrap()).stderr(writer)).says(status, &[]);
    }
}

#[test]
fn every_help_has_examples_and_states_each_default() {
    let sandbox = Sandbox::new();
    assert_has(&sandbox.run("--help").text(), &["Examples:", "Exit status"]);
    let others = ["put", "pipe", "seek", "remove", "remove-consumer", "import-go", "export-go"];
    for command in NEVER_CREATING.into_iter().chain(others).chain(["redrive", "retry-now"]) {
        let summary = sandbox.run(&format!("{command} -h")).text();
        let options = summary.split_once("Examples:").unwrap().0.split("  --").skip(1);
        for option in options {
            assert!(option.contains("Default: ") || option.contains("Required"), "--{option}");
        }
        let help = sandbox.run(&format!("{command} --help")).text();
        assert_has(help.split_once("Examples:").unwrap().1, &[&format!("diskq {command} ")]);
    }
}
