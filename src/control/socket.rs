//! The Unix socket in a queue's directory: who may use it, and how a long path reaches it.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use crate::format::names::{FileName, SocketName};
use crate::sys::Directory;

/// How long either side waits for the rest of what the other has begun.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const BACKLOG: i32 = 128;

/// A process that does not ignore `SIGPIPE` would otherwise die with its peer. On Apple's systems that
/// is an option of the socket, which is already set.
#[cfg(not(target_vendor = "apple"))]
const SEND_FLAGS: i32 = rustix::net::SendFlags::NOSIGNAL.bits() as i32;
#[cfg(target_vendor = "apple")]
const SEND_FLAGS: i32 = 0;

/// Clones share one connection.
#[derive(Clone)]
pub(super) struct Stream(Arc<UnixStream>);

impl Stream {
    pub fn connect(directory: &Directory) -> io::Result<Self> {
        let socket = Pinned::new(&directory.path_of(SocketName))?;
        let (found, queue) = (socket.metadata()?, metadata_of(directory)?);
        // Where everyone may create files, anyone could otherwise collect the messages.
        let may_write = [0, queue.uid()].contains(&found.uid())
            || (queue.mode() & 0o020 != 0 && found.gid() == queue.gid())
            || queue.mode() & 0o002 != 0;
        if !may_write {
            return Err(io::Error::other("its owner may not write the queue's files"));
        }
        let connection = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        connection.set_write_timeout(Some(STALL_TIMEOUT))?;
        connection.connect(&SockAddr::unix(&socket.path)?)?;
        Self::new(connection.into())
    }

    pub fn new(stream: UnixStream) -> io::Result<Self> {
        // Some systems pass the listener's mode on.
        stream.set_nonblocking(false)?;
        let stream = Self(Arc::new(stream));
        stream.set_timeout(Some(STALL_TIMEOUT)).map(|()| stream)
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.0.set_read_timeout(timeout)?;
        self.0.set_write_timeout(timeout)
    }

    /// Whether the other side has gone.
    pub fn is_closed(&self) -> bool {
        let mut polled = [PollFd::new(&*self.0, PollFlags::IN)];
        poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents().contains(PollFlags::HUP)
    }

    pub fn shut_down(&self, how: Shutdown) {
        // It fails only if the other side has gone already.
        _ = self.0.shutdown(how);
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        SockRef::from(&*self.0).send_with_flags(bytes, SEND_FLAGS)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The socket gets its owner and mode before it listens, and its name after that. The rename replaces
/// one that a crash has left.
pub(super) fn listen(directory: &Directory, uid: u128) -> io::Result<UnixListener> {
    let dir = Pinned::new(&directory.path().join("."))?;
    let unready = dir.path.join(format!(".diskq-{:016x}", uid as u64));
    match fs::remove_file(&unready) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    let path = dir.path.join(SocketName.render(directory.queue()));
    if cfg!(not(target_os = "linux")) {
        // No client could reach a path that is too long.
        SockAddr::unix(&path)?;
    }
    listener.bind(&SockAddr::unix(&unready)?)?;
    let ready = grant(&unready, &metadata_of(directory)?)
        .and_then(|()| listener.listen(BACKLOG))
        .and_then(|()| listener.set_nonblocking(true))
        .and_then(|()| fs::rename(&unready, path));
    ready.map(|()| listener.into()).inspect_err(|_| _ = fs::remove_file(&unready))
}

/// Lets those connect who may write the file that `queue` describes.
fn grant(path: &Path, queue: &Metadata) -> io::Result<()> {
    let socket = Pinned::new(path)?;
    socket.metadata()?;
    // Only root may give a file away. With another group than the queue's, only the user may connect.
    let group = Some(queue.gid());
    let chowned =
        chown(&socket.path, Some(queue.uid()), group).or_else(|_| chown(&socket.path, None, group));
    let writers = if chowned.is_ok() { queue.mode() & 0o022 } else { 0 } | 0o200;
    fs::set_permissions(&socket.path, Permissions::from_mode(writers | writers << 1))
}

fn metadata_of(directory: &Directory) -> io::Result<Metadata> {
    fs::symlink_metadata(directory.path_of(FileName::Metadata))
}

/// A path to a file. On Linux it is short enough for a socket's address, and leads to the same file
/// whatever happens to the name.
struct Pinned {
    path: PathBuf,
    #[cfg(target_os = "linux")]
    file: fs::File,
}

impl Pinned {
    #[cfg(target_os = "linux")]
    fn new(path: &Path) -> io::Result<Self> {
        use std::os::fd::AsRawFd;

        use rustix::fs::{Mode, OFlags, open};
        let file = open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { path: format!("/proc/self/fd/{}", file.as_raw_fd()).into(), file: file.into() })
    }

    #[cfg(not(target_os = "linux"))]
    fn new(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.components().collect() })
    }

    /// Fails unless it is a socket.
    fn metadata(&self) -> io::Result<Metadata> {
        #[cfg(target_os = "linux")]
        let found = self.file.metadata()?;
        #[cfg(not(target_os = "linux"))]
        let found = fs::symlink_metadata(&self.path)?;
        if found.file_type().is_socket() {
            Ok(found)
        } else {
            Err(io::Error::other("it is not a socket"))
        }
    }
}
