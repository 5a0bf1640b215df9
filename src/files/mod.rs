//! Reading and writing each kind of file. Nothing here knows of a running queue.

pub(crate) mod chunk;
pub(crate) mod metadata_file;
pub(crate) mod quarantine;
pub(crate) mod scanner;
pub(crate) mod search;
pub(crate) mod segment_file;
