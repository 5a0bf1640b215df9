//! Reading and writing each kind of file. Nothing here knows of threads or of a running queue.

pub(crate) mod metadata_file;
pub(crate) mod quarantine;
pub(crate) mod scanner;
pub(crate) mod survey;
