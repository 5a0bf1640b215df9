//! Accepts connections, and gives each a thread of its own.

use std::collections::BTreeMap;
use std::io::{self, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, poll};

use super::protocol::PREAMBLE;
use super::session::{self, Session};
use super::socket::{self, Stream};
use crate::close::Guest;
use crate::error::{Error, Result};
use crate::format::names::SocketName;
use crate::queue::Queue;
use crate::sys::{Directory, logger};

const MAX_CONNECTIONS: usize = 128;
const READ_BUFFER_BYTES: usize = 64 << 10;
/// How long the requests in progress get to be answered when the server is dropped.
const STOP_GRACE: Duration = Duration::from_secs(1);
/// After an error such as a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Lets other processes reach `queue`, until the [`Server`] is dropped or the queue closes. It starts
/// one thread, and another for each connection.
///
/// It fails with [`InvalidOptions`](Error::InvalidOptions) if the queue is already served.
pub fn serve(queue: &Queue) -> Result<Server> {
    let (engine, directory) = (queue.engine(), &queue.engine().log.directory);
    directory.check_process()?;
    let start = || {
        let failed = |cause| Error::io("listen on", &directory.path_of(SocketName), cause);
        // Only the holder of the lock may replace the socket, and this checks that.
        directory.remove(SocketName)?;
        let (alarm, bell) = UnixStream::pair().map_err(failed)?;
        let listener = socket::listen(directory, queue.uid()).map_err(failed)?;
        let shared = Arc::new(Shared {
            queue: queue.weak(),
            bell,
            state: Mutex::default(),
            left: Condvar::new(),
        });
        let acceptor = shared.clone();
        spawn(move || acceptor.accept_all(&listener, &alarm)).map_err(|cause| {
            shared.stop();
            directory.no_thread(cause)
        })?;
        Ok(shared)
    };
    let shared = engine.ending.admit(start)?;
    shared.map(Server).ok_or_else(|| Error::invalid(format!("{directory} is already served")))
}

/// Serves a queue for as long as it lives. It does not keep the queue open.
///
/// Dropping it removes the socket, and gives the requests in progress up to a second to be answered.
#[must_use = "the queue is served only until this is dropped"]
pub struct Server(Arc<Shared>);

struct Shared {
    queue: Queue,
    /// Shutting this down wakes the thread that accepts.
    bell: UnixStream,
    state: Mutex<State>,
    /// A connection has ended.
    left: Condvar,
}

#[derive(Default)]
struct State {
    connections: BTreeMap<u64, Stream>,
    is_stopped: bool,
}

impl Shared {
    fn directory(&self) -> &Directory {
        &self.queue.engine().log.directory
    }

    fn is_stopped(&self) -> bool {
        self.state.lock().is_stopped
    }

    fn accept_all(self: Arc<Self>, listener: &UnixListener, alarm: &UnixStream) {
        let mut was_failing = false;
        for number in (0..).take_while(|_| !self.is_stopped()) {
            let mut polled =
                [PollFd::new(listener, PollFlags::IN), PollFd::new(alarm, PollFlags::IN)];
            let accepted =
                poll(&mut polled, None).map_err(io::Error::from).and_then(|_| listener.accept());
            match accepted.and_then(|(stream, _)| self.admit(number, Stream::new(stream)?)) {
                Err(error)
                    if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    if !std::mem::replace(&mut was_failing, true) {
                        logger::warn!("{}: cannot accept a client: {error}", self.directory());
                    }
                    thread::sleep(ACCEPT_PAUSE);
                }
                _ => was_failing = false,
            }
        }
    }

    fn admit(self: &Arc<Self>, number: u64, mut stream: Stream) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.is_stopped {
            return Ok(());
        } else if state.connections.len() >= MAX_CONNECTIONS {
            drop(state);
            let cause =
                io::Error::other(format!("it has {MAX_CONNECTIONS} clients, which is the limit"));
            let refusal = Error::io("connect to", &self.directory().path_of(SocketName), cause);
            // This fits in the socket's buffer, and a client that has gone needs no answer.
            _ = stream.write_all(&[PREAMBLE, &*session::frame(Err::<(), _>(refusal))?].concat());
            return Ok(());
        }
        state.connections.insert(number, stream.clone());
        drop(state);
        let seat = Seat { shared: self.clone(), number };
        spawn(move || seat.converse(stream))
    }
}

impl Guest for Shared {
    fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        // Answers can still be sent.
        state.connections.values().for_each(|stream| stream.shut_down(Shutdown::Read));
        drop(state);
        _ = self.bell.shutdown(Shutdown::Both);
        if let Err(error) = self.directory().remove(SocketName) {
            logger::warn!("{}: {error}", self.directory());
        }
    }
}

/// One of the server's places for a connection.
struct Seat {
    shared: Arc<Shared>,
    number: u64,
}

impl Seat {
    fn converse(&self, mut stream: Stream) {
        let (shared, watched) = (self.shared.clone(), stream.clone());
        let mut session =
            Session::new(&self.shared.queue, move || shared.is_stopped() || watched.is_closed());
        let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, stream.clone());
        if let Err(error) = session.run(&mut input, &mut stream) {
            let level = if error.kind() == ErrorKind::InvalidData {
                log::Level::Warn
            } else {
                log::Level::Debug
            };
            logger::log!(level, "{}: a client is disconnected: {error}", self.shared.directory());
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.shared.state.lock().connections.remove(&self.number);
        self.shared.left.notify_all();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let Self(shared) = self;
        // After a fork, the socket and the connections still belong to the parent.
        if shared.directory().runtime().is_forked() {
            return;
        }
        shared.queue.engine().ending.dismiss();
        let mut state = shared.state.lock();
        shared.left.wait_while_for(&mut state, |state| !state.connections.is_empty(), STOP_GRACE);
        state.connections.values().for_each(|stream| stream.shut_down(Shutdown::Both));
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("path", &self.0.directory().path_of(SocketName)).finish()
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("diskq-control".into()).spawn(work).map(drop)
}
