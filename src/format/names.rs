//! The names of a queue's files.

use super::position::SegmentNumber;

/// Leaves room for the longest suffix within the usual limit of 255 bytes.
pub(crate) const MAX_NAME_BYTES: usize = 200;

const INFIX: &str = ".diskq.";

/// One of a queue's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileName {
    Segment(SegmentNumber),
    /// The damaged bytes of a segment.
    Bad(SegmentNumber),
    Metadata,
    Lock,
}

impl FileName {
    pub fn render(self, queue: &str) -> String {
        match self {
            Self::Segment(number) => format!("{queue}{INFIX}{number}.dat"),
            Self::Bad(number) => format!("{queue}{INFIX}{number}.dat.bad"),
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
            None if suffix == "meta" => Self::Metadata,
            None if suffix == "lock" => Self::Lock,
            Some((digits, "dat")) => Self::Segment(number(digits)?),
            Some((digits, "dat.bad")) => Self::Bad(number(digits)?),
            _ => return None,
        };
        (is_queue_name(queue) && file.render(queue) == text).then_some((queue, file))
    }
}

pub(crate) fn is_queue_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(['/', '\\', '\0'])
}
