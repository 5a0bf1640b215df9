//! The names of a queue's files.

use super::position::SegmentNumber;
use crate::text::Quoted;

/// Leaves room for the longest suffix within the usual limit of 255 bytes.
pub(crate) const MAX_NAME_BYTES: usize = 200;

const INFIX: &str = ".diskq.";

/// One of a queue's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileName {
    Segment(SegmentNumber),
    /// The corrupted bytes of a segment.
    Bad(SegmentNumber),
    /// The output of a compaction, until it is renamed to its segment.
    Compacting,
    /// The messages that are in flight, for consumers with dead letters.
    InFlight,
    Metadata,
    Lock,
}

impl FileName {
    pub fn render(self, queue: &str) -> String {
        match self {
            Self::Segment(number) => format!("{queue}{INFIX}{number}.dat"),
            Self::Bad(number) => format!("{queue}{INFIX}{number}.dat.bad"),
            Self::Compacting => format!("{queue}{INFIX}compacting"),
            Self::InFlight => format!("{queue}{INFIX}inflight"),
            Self::Metadata => format!("{queue}{INFIX}meta"),
            Self::Lock => format!("{queue}{INFIX}lock"),
        }
    }

    /// The queue and file that `text` names, if [`render`](Self::render) could have written it.
    pub fn parse(text: &str) -> Option<(&str, Self)> {
        let (queue, suffix) = text.rsplit_once(INFIX)?;
        let number = |digits: &str| {
            SegmentNumber::new(digits.parse().ok()?).filter(|&number| number < SegmentNumber::LAST)
        };
        let file = match suffix.split_once('.') {
            None if suffix == "compacting" => Self::Compacting,
            None if suffix == "inflight" => Self::InFlight,
            None if suffix == "meta" => Self::Metadata,
            None if suffix == "lock" => Self::Lock,
            Some((digits, "dat")) => Self::Segment(number(digits)?),
            Some((digits, "dat.bad")) => Self::Bad(number(digits)?),
            _ => return None,
        };
        (is_queue_name(queue) && file.render(queue) == text).then_some((queue, file))
    }
}

/// The control socket. It holds no data, so it is none of the queue's files.
#[derive(Clone, Copy)]
pub(crate) struct SocketName;

impl SocketName {
    pub fn render(self, queue: &str) -> String {
        format!("{queue}{INFIX}sock")
    }
}

fn is_queue_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(['/', '\\', '\0'])
}

/// Says why `name` cannot be a queue's name on this platform, if it cannot.
pub(crate) fn check_queue_name(name: &str) -> Result<(), String> {
    if !is_queue_name(name) {
        let rule = format!("must be 1 to {MAX_NAME_BYTES} bytes, without '/', '\\' or NUL");
        return Err(format!("the queue name {} {rule}", Quoted(name)));
    }
    match windows_objection(name).filter(|_| cfg!(windows)) {
        Some(reason) => Err(format!("the queue name {name:?} cannot be used on Windows: {reason}")),
        None => Ok(()),
    }
}

/// Why Windows would take a file name that starts with `name` and a dot for something else.
pub(super) fn windows_objection(name: &str) -> Option<String> {
    if let Some(c) = name.chars().find(|&c| c < ' ' || r#"<>:"|?*"#.contains(c)) {
        return Some(format!("file names must not contain {c:?}"));
    }
    let stem = name.split('.').next()?.trim_end_matches(' ').to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    let is_device = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&&*stem)
        || port.is_some_and(|port| port.chars().count() == 1 && "0123456789¹²³".contains(port));
    is_device.then(|| format!("{stem} names a device"))
}
