//! Why a command failed, in words for the person who ran it.

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Failure {
    pub message: String,
    /// Further lines, which say what state the queue is in and what to try next.
    pub notes: Vec<String>,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), notes: Vec::new() }
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

/// Returns the first value if both succeeded, and otherwise a failure that reports each error once.
pub fn both<T, U>(first: Result<T>, second: Result<U>) -> Result<T> {
    match (first, second) {
        (Err(mut first), Err(second)) => {
            if !first.message.ends_with(&second.message) {
                first.notes.push(second.message);
            }
            first.notes.extend(second.notes);
            Err(first)
        }
        (first, second) => second.and(first),
    }
}

impl From<diskq::Error> for Failure {
    fn from(error: diskq::Error) -> Self {
        let failure = Self::new(error.to_string());
        match error {
            diskq::Error::Io { source, .. }
                if source.kind() == std::io::ErrorKind::PermissionDenied =>
            {
                failure.note("a queue's files are private: run diskq as the user who owns them")
            }
            diskq::Error::Key { .. } => {
                failure.note("give the key with --key-file, and earlier keys with --old-key-file")
            }
            _ => failure,
        }
    }
}
