//! The log is global, so each test picks out the lines that name its own directory.

use std::path::Path;
use std::sync::{Mutex, Once};

use log::{Level, LevelFilter, Log, Metadata, Record};

struct Capture(Mutex<Vec<(Level, String)>>);

static CAPTURE: Capture = Capture(Mutex::new(Vec::new()));

impl Log for Capture {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        assert!(record.target().starts_with("diskq"), "a logger could not leave {record:?} out");
        let line = (record.level(), record.args().to_string());
        self.0.lock().unwrap().push(line);
    }

    fn flush(&self) {}
}

pub fn start() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        log::set_logger(&CAPTURE).unwrap();
        log::set_max_level(LevelFilter::Info);
    });
}

/// Removes the lines about `dir`, and returns those that are at least as grave as `level`.
pub fn take(dir: &Path, level: Level) -> Vec<String> {
    let dir = dir.display().to_string();
    let mut lines = CAPTURE.0.lock().unwrap();
    let ours = lines.extract_if(.., |(_, text)| text.contains(&dir));
    ours.filter(|(gravity, _)| *gravity <= level).map(|(_, text)| text).collect()
}
