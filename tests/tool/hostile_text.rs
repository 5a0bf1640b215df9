//! Names and arguments that could forge a line, or fill the screen.

use crate::sandbox::*;

const NAME: &str = "a\x1b[2J\nforged\r\u{9b}\u{202e}\u{200f}\u{61c}";
#[cfg(unix)]
const ESCAPED: &str = r"a\x1b[2J\nforged\r\u{9b}\u{202e}\u{200f}\u{61c}";

/// Both streams of a run with these arguments.
fn output(sandbox: &Sandbox, args: &[&str]) -> String {
    let run = Run::of(sandbox.command(args[0]).args(&args[1..]).env("CLICOLOR_FORCE", "1"));
    assert!(matches!(run.status, Some(0 | 2)), "{}", run.stderr);
    String::from_utf8(run.stdout).unwrap() + &run.stderr
}

#[track_caller]
fn assert_harmless(shown: &str) {
    let hazards = ["\x1b[2J", "\nforged", "\r", "\u{9b}", "\u{202e}", "\u{200f}", "\u{61c}"];
    assert!(shown.contains("forged"), "{shown:?}");
    assert!(!hazards.iter().any(|hazard| shown.contains(hazard)), "{shown:?}");
}

#[cfg(unix)]
#[test]
fn a_name_or_a_path_is_escaped_in_a_pipe_too_and_a_payload_is_not() {
    let sandbox = Sandbox::new();
    sandbox.open(NAME).put_from(NAME, 1, [NAME]).unwrap();
    assert_eq!(output(&sandbox, &["dump", "spool", NAME, "--format", "nul"]), format!("{NAME}\0"));
    let json: serde_json::Value =
        serde_json::from_str(&output(&sandbox, &["stat", "spool", "--json"])).unwrap();
    assert_eq!(json[0]["name"], NAME);
    let runs: [&[&str]; 9] = [
        &["stat", "spool"],
        &["stat", "spool", NAME],
        &["stat", NAME],
        &["get", "spool", "typo"],
        &["verify", "spool", NAME],
        &["put", "spool", "q", "--key-file", NAME],
        &["export-go", "spool", NAME, "go"],
        &["seek", "spool", NAME, "oldest"],
        &["clear", "spool", NAME],
    ];
    for args in runs {
        let shown = output(&sandbox, args);
        assert_has(&shown, &[ESCAPED]);
        assert_harmless(&shown);
    }
}

/// Runs the tool with `text` in each place where an error would quote it.
fn errors_with(text: &str) -> Vec<String> {
    let (sandbox, flag, time) = (Sandbox::with(["a"]), format!("--{text}"), format!("1{text}"));
    let runs: [&[&str]; 11] = [
        &[text],
        &["stat", "spool", "q", text],
        &["put", "spool", &flag],
        &["put", "spool", "q", "--format", text],
        &["put", "spool", "q", "--wait", &time],
        &["put", "spool", "q", "--consumers", text],
        &["put", "spool", &format!("/{text}")],
        &["seek", "spool", "q", text],
        &["get", "spool", text],
        &["get", text, "q"],
        &["get", "spool", "q", "--consumer", text],
    ];
    let before = sandbox.files();
    let errors = runs.map(|args| output(&sandbox, args));
    assert!(sandbox.files() == before);
    errors.into()
}

#[test]
fn an_error_escapes_the_argument_that_it_quotes() {
    for error in errors_with(NAME) {
        assert_harmless(&error);
    }
}

#[test]
fn an_error_stays_short_however_long_the_argument_is() {
    for error in errors_with(&"x".repeat(30_000)) {
        assert!(error.contains("error") && error.len() < 2000, "{} bytes", error.len());
    }
}
