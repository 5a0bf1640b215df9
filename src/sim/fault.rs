//! What can go wrong at an I/O call.

use std::io;

use arbitrary::Arbitrary;

#[derive(Arbitrary, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The process dies, and the operating system keeps what it was given.
    Kill,
    /// Of what was not synced, any part may be lost.
    PowerCut,
}

#[derive(Arbitrary, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A read or write moves fewer bytes than it was asked to.
    Short,
    /// EINTR.
    Interrupted,
    /// ENOSPC, even for bytes that are overwritten.
    NoSpace,
    /// EIO. A sync that fails drops its pages.
    Io,
    /// EMFILE.
    NoDescriptors,
    /// EFBIG, for a write to a segment.
    TooLarge,
    /// Neither this call nor any later one happens.
    Crash(Crash),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Open,
    Create,
    Read,
    Write,
    /// A copy into a mapping, which is no system call.
    MappedWrite,
    Sync,
    /// A rename or a removal.
    Link,
    Other,

    // These are not counted, and only a lasting condition strikes them.
    Stat,
    /// The answer to the fsync of a directory.
    SyncDirectory,
    /// The answer to advice about the cache.
    Advise,
    Spawn,
}

impl Fault {
    pub const ERRORS: [Self; 6] = [
        Self::Short,
        Self::Interrupted,
        Self::NoSpace,
        Self::Io,
        Self::NoDescriptors,
        Self::TooLarge,
    ];

    pub(super) fn can_strike(self, call: Call) -> bool {
        match self {
            Self::Short => matches!(call, Call::Read | Call::Write),
            Self::NoSpace => matches!(call, Call::Create | Call::Write | Call::Sync),
            Self::NoDescriptors => matches!(call, Call::Open | Call::Create),
            Self::TooLarge => call == Call::Write,
            Self::Interrupted | Self::Io => call != Call::MappedWrite,
            Self::Crash(_) => true,
        }
    }

    /// Whether the engine may pass it on to its caller.
    pub(super) fn is_error(self) -> bool {
        !matches!(self, Self::Short | Self::Interrupted)
    }

    pub(super) fn error(self) -> io::Error {
        match self {
            Self::Interrupted => io::ErrorKind::Interrupted.into(),
            Self::NoSpace => io::ErrorKind::StorageFull.into(),
            Self::TooLarge => io::ErrorKind::FileTooLarge.into(),
            _ => io::Error::other(format!("simulated {self:?}")),
        }
    }
}
