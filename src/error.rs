//! The one error type.

use std::io;
use std::path::{Path, PathBuf};

use crate::text::{Quoted, Shown};

/// The result of a queue operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a queue operation failed.
///
/// Corruption of stored messages is not an error. Those messages are skipped, logged, and counted
/// in [`Stats::damaged`](crate::Stats::damaged). The text of an error is meant for people, and its
/// wording may change.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file operation failed, memory ran out, or the queue was used after a fork. If the call was a
    /// put, nothing was queued. If it was a get, nothing was skipped.
    #[error("cannot {operation} {}: {source}", Shown(path))]
    #[non_exhaustive]
    Io {
        /// The operation that failed, such as `"write"`.
        operation: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },

    /// The queue is already open, in this process or in another.
    #[error("cannot lock {}: another owner has it open", Shown(path))]
    #[non_exhaustive]
    Locked {
        /// The lock file, or the locked directory.
        path: PathBuf,
    },

    /// An option, a name or another argument is outside its limits. It is also returned for a call
    /// that the queue's configuration does not allow, such as `reject` without a dead-letter queue.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidOptions {
        /// The argument, and the limit that it breaks.
        reason: String,
    },

    /// A file is valid, but it needs a later version of diskq, or a Cargo feature that this build
    /// lacks. It is left untouched.
    #[error("cannot read {}: it has {feature}", Shown(path))]
    #[non_exhaustive]
    UnsupportedFormat {
        /// The file.
        path: PathBuf,
        /// What the file uses, and what that needs.
        feature: String,
    },

    /// A message or batch is outside a size limit, or can never fit under the cap. Nothing was
    /// queued.
    #[error("cannot put {reason}")]
    #[non_exhaustive]
    MessageSize {
        /// The size, and the limit that it breaks.
        reason: String,
    },

    /// The queue is at its [`max_disk_bytes`](crate::Options::max_disk_bytes), or its file system at
    /// [`min_free_bytes`](crate::Options::min_free_bytes).
    #[error("the queue is at its disk cap, or its disk at min_free_bytes")]
    Full,

    /// The queue is closed, or the consumer was removed. After [`finish`](crate::Queue::finish),
    /// puts return this, and so do gets once every message is acked or scheduled for later.
    #[error("the queue is closed")]
    Closed,

    /// An encryption key that the queue needs is missing or wrong. Nothing was changed.
    #[error("cannot decrypt {}: {reason}", Shown(path))]
    #[non_exhaustive]
    Key {
        /// The file that needs the key.
        path: PathBuf,
        /// The cause, with the fingerprint of the key that is needed.
        reason: String,
    },

    /// An fsync failed, or the queue's directory, lock file or active segment was deleted or
    /// replaced. The latest puts may or may not survive. Open the queue again to put.
    #[error("cannot {operation} {}: {source}; open the queue again to put", Shown(path))]
    #[non_exhaustive]
    SyncFailed {
        /// The operation that failed.
        operation: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },

    /// The connection to a queue's control socket broke before the answer came. The call may or may not
    /// have taken effect.
    #[error("lost the connection to {}: {source}; the outcome is unknown", Shown(path))]
    #[non_exhaustive]
    Disconnected {
        /// The socket.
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

    pub(crate) fn unknown_consumer(name: &str, names: &[String]) -> Self {
        let name = Quoted(name);
        Self::invalid(format!("the queue has no consumer {name}; its consumers are {names:?}"))
    }

    /// Returns a copy of this error, for a second caller.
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
            Self::Disconnected { path, source } => {
                Self::Disconnected { path: path.clone(), source: copy(source) }
            }
            Self::Locked { path } => Self::Locked { path: path.clone() },
            Self::InvalidOptions { reason } => Self::invalid(reason),
            Self::UnsupportedFormat { path, feature } => {
                Self::UnsupportedFormat { path: path.clone(), feature: feature.clone() }
            }
            Self::MessageSize { reason } => Self::MessageSize { reason: reason.clone() },
            Self::Key { path, reason } => Self::Key { path: path.clone(), reason: reason.clone() },
            Self::Full => Self::Full,
            Self::Closed => Self::Closed,
        }
    }

    /// Whether a file could not grow.
    pub(crate) fn is_no_space(&self) -> bool {
        is_no_space(self.kind())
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
            Self::Key { .. } => io::ErrorKind::InvalidInput,
            Self::Full => io::ErrorKind::StorageFull,
            Self::Closed => io::ErrorKind::BrokenPipe,
            Self::Disconnected { .. } => io::ErrorKind::ConnectionAborted,
            // The kind of the cause might invite a retry, which cannot succeed.
            Self::SyncFailed { .. } => io::ErrorKind::Other,
        }
    }
}

pub(crate) fn is_no_space(kind: io::ErrorKind) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(kind, StorageFull | QuotaExceeded | FileTooLarge)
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
