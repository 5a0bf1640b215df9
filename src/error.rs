//! The one error type.

use std::io;
use std::path::{Path, PathBuf};

/// The result of a queue operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a queue operation failed.
///
/// Damage to stored messages is not an error: it is stepped over, logged, and counted in
/// [`Stats::damaged`](crate::Stats::damaged). The texts in an error are for people, and their
/// wording may change.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file operation failed. A put has then queued nothing and a get has skipped nothing, so
    /// either may be repeated.
    #[error("cannot {operation} {}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was being done, such as `"write"`.
        operation: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },

    /// The queue has another owner, in this process or in another.
    #[error("cannot lock {}: another owner has it open", path.display())]
    #[non_exhaustive]
    Locked {
        /// What is locked.
        path: PathBuf,
    },

    /// An option, a name or another argument is outside its limits.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidOptions {
        /// The argument, and the limit that it breaks.
        reason: String,
    },

    /// A file is sound, but a later version of diskq wrote it. It is left untouched.
    #[error("cannot read {}: it has {feature}, which needs a later diskq", path.display())]
    #[non_exhaustive]
    UnsupportedFormat {
        /// The file.
        path: PathBuf,
        /// The version or flag that is unknown.
        feature: String,
    },

    /// A message or batch is outside a size limit, or can never fit the cap. Nothing was queued.
    #[error("cannot put {reason}")]
    #[non_exhaustive]
    MessageSize {
        /// The size, and the limit that it breaks.
        reason: String,
    },

    /// The queue is at its [`max_disk_bytes`](crate::Options::max_disk_bytes).
    #[error("the queue is at its disk cap")]
    Full,

    /// The queue is closed; or it is [finished](crate::Queue::finish), and this call is a put or
    /// no message is left.
    #[error("the queue is closed")]
    Closed,

    /// The disk failed to sync, so the latest puts may or may not be on it. Gets and acks go on.
    /// Open the queue again to put.
    #[error("cannot {operation} {}: {source}; open the queue again to put", path.display())]
    #[non_exhaustive]
    SyncFailed {
        /// What was being done.
        operation: &'static str,
        /// The segment.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
}

impl Error {
    pub(crate) fn io(operation: &'static str, path: &Path, source: io::Error) -> Self {
        let path = path.to_owned();
        Self::Io { operation, path, source }
    }

    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::InvalidOptions { reason: reason.into() }
    }

    /// The same failure, for a second caller.
    pub(crate) fn duplicate(&self) -> Self {
        let copy = |cause: &io::Error| match cause.raw_os_error() {
            Some(code) => io::Error::from_raw_os_error(code),
            None => io::Error::new(cause.kind(), cause.to_string()),
        };
        match self {
            Self::Io { operation, path, source } => Self::io(operation, path, copy(source)),
            Self::SyncFailed { operation, path, source } => {
                Self::SyncFailed { operation, path: path.clone(), source: copy(source) }
            }
            Self::Locked { path } => Self::Locked { path: path.clone() },
            Self::InvalidOptions { reason } => Self::invalid(reason),
            Self::UnsupportedFormat { path, feature } => {
                Self::UnsupportedFormat { path: path.clone(), feature: feature.clone() }
            }
            Self::MessageSize { reason } => Self::MessageSize { reason: reason.clone() },
            Self::Full => Self::Full,
            Self::Closed => Self::Closed,
        }
    }

    /// Whether removing files could mend this.
    pub(crate) fn is_no_space(&self) -> bool {
        matches!(self.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.kind() == io::ErrorKind::NotFound
    }

    pub(crate) fn kind(&self) -> io::ErrorKind {
        match self {
            Self::Io { source, .. } => source.kind(),
            Self::Locked { .. } => io::ErrorKind::ResourceBusy,
            Self::InvalidOptions { .. } | Self::MessageSize { .. } => io::ErrorKind::InvalidInput,
            Self::UnsupportedFormat { .. } => io::ErrorKind::Unsupported,
            Self::Full => io::ErrorKind::StorageFull,
            Self::Closed => io::ErrorKind::BrokenPipe,
            // Not the cause's kind, which might invite a retry.
            Self::SyncFailed { .. } => io::ErrorKind::Other,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn a_second_caller_gets_the_same_text_and_the_same_os_error() {
        let (operation, path, cause) = ("sync", Path::new("q"), || io::Error::from_raw_os_error(5));
        let sync_failed = Error::SyncFailed { operation, path: path.into(), source: cause() };
        for error in [Error::io(operation, path, cause()), sync_failed] {
            let second = error.duplicate();
            let source = second.source().and_then(|source| source.downcast_ref::<io::Error>());
            assert_eq!(source.and_then(io::Error::raw_os_error), Some(5));
            assert_eq!(second.to_string(), error.to_string());
        }
    }
}
