//! The names of go-diskqueue's files.

const INFIX: &str = ".diskqueue.";

/// One of a Go queue's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum GoFile {
    Data(u64),
    /// A data file that go-diskqueue could not parse, and set aside.
    Bad(u64),
    Metadata,
    /// A data file that an export has not yet given its name.
    StagedData(u64),
    /// An export creates it first and renames it last, so it marks one that is unfinished.
    StagedMetadata,
}

impl GoFile {
    pub fn render(self, queue: &str) -> String {
        match self {
            Self::Data(number) => format!("{queue}{INFIX}{number:06}.dat"),
            Self::Bad(number) => format!("{queue}{INFIX}{number:06}.dat.bad"),
            Self::Metadata => format!("{queue}{INFIX}meta.dat"),
            Self::StagedData(number) => format!("{queue}{INFIX}{number:06}.dat.export"),
            Self::StagedMetadata => format!("{queue}{INFIX}meta.dat.export"),
        }
    }

    /// The queue and file that `text` names, if [`render`](Self::render) could have written it.
    pub fn parse(text: &str) -> Option<(&str, Self)> {
        let (queue, suffix) = text.rsplit_once(INFIX)?;
        let file = match suffix.split_once('.')? {
            ("meta", "dat") => Self::Metadata,
            ("meta", "dat.export") => Self::StagedMetadata,
            (digits, "dat") => Self::Data(number(digits)?),
            (digits, "dat.bad") => Self::Bad(number(digits)?),
            (digits, "dat.export") => Self::StagedData(number(digits)?),
            _ => return None,
        };
        (file.render(queue) == text).then_some((queue, file))
    }
}

/// Go's numbers are signed, so the sum of two never overflows ours.
pub(crate) fn number(digits: &str) -> Option<u64> {
    digits.parse::<i64>().ok()?.try_into().ok()
}
