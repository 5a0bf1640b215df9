//! An [`Error`] on the wire. The client gets the same variant and the same text as the owner.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::Error;

#[derive(Serialize, Deserialize)]
pub(super) enum Fault {
    Io(Failure),
    SyncFailed(Failure),
    Invalid(String),
    Unsupported { path: String, feature: String },
    MessageSize(String),
    Full,
    Closed,
    Key { path: String, reason: String },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Failure {
    operation: String,
    path: String,
    code: Option<i32>,
    cause: String,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        let failure = |operation: &str, path, source: io::Error| Failure {
            operation: operation.to_owned(),
            path: text(path),
            code: source.raw_os_error(),
            cause: source.to_string(),
        };
        match error {
            Error::Io { operation, path, source } => Self::Io(failure(operation, path, source)),
            Error::SyncFailed { operation, path, source } => {
                Self::SyncFailed(failure(operation, path, source))
            }
            Error::UnsupportedFormat { path, feature } => {
                Self::Unsupported { path: text(path), feature }
            }
            Error::MessageSize { reason } => Self::MessageSize(reason),
            Error::Full => Self::Full,
            Error::Closed => Self::Closed,
            Error::Key { path, reason } => Self::Key { path: text(path), reason },
            // An open queue returns only the first of these.
            Error::InvalidOptions { .. } | Error::Locked { .. } | Error::Disconnected { .. } => {
                Self::Invalid(error.to_string())
            }
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Io(failure) => {
                let (operation, path, source) = failure.into_parts();
                Self::Io { operation, path, source }
            }
            Fault::SyncFailed(failure) => {
                let (operation, path, source) = failure.into_parts();
                Self::SyncFailed { operation, path, source }
            }
            Fault::Invalid(reason) => Self::InvalidOptions { reason },
            Fault::Unsupported { path, feature } => {
                Self::UnsupportedFormat { path: path.into(), feature }
            }
            Fault::MessageSize(reason) => Self::MessageSize { reason },
            Fault::Full => Self::Full,
            Fault::Closed => Self::Closed,
            Fault::Key { path, reason } => Self::Key { path: path.into(), reason },
        }
    }
}

impl Failure {
    fn into_parts(self) -> (&'static str, PathBuf, io::Error) {
        let source =
            self.code.map_or_else(|| io::Error::other(self.cause), io::Error::from_raw_os_error);
        (intern(self.operation), self.path.into(), source)
    }
}

/// An error names its operation with a static string. The library has a few dozen short ones.
fn intern(operation: String) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut known = KNOWN.lock();
    if !known.contains(&*operation) && known.len() < 256 && operation.len() <= 64 {
        known.insert(operation.clone().leak());
    }
    known.get(&*operation).copied().unwrap_or("use")
}
