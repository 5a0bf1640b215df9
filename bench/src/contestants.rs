//! Each contestant behind one trait, set up as its own docs advise.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use diskq::Durability;
use diskq::crossbeam_channel::Receiver;
use futures_lite::future::block_on;

use crate::buffered::Buffered;
use crate::mapped::Mapped;
use crate::messages::Check;

/// One thread's handle on a queue.
pub trait Handle: Send {
    fn put(&mut self, message: &[u8]) -> Result<()>;

    /// Puts the messages that lie end to end in `batch`.
    fn put_batch(&mut self, _batch: &[u8]) -> Result<()> {
        bail!("it has no batches")
    }

    /// Takes the next message, checks it, and acks it.
    fn get(&mut self, _check: &mut Check) -> Result<()> {
        bail!("it has no get")
    }

    fn sync(&mut self) -> Result<()> {
        bail!("it has no sync")
    }

    /// A handle on the same queue, for another thread.
    fn share(&self) -> Result<Box<dyn Handle>>;

    /// Closes the queue, and checks all that its files hold. No other handle may be left.
    fn read_back(self: Box<Self>, check: &mut Check) -> Result<()>;
}

/// The options of the measurements in which a wait for each put's fsync would hide all else.
pub fn flushed() -> diskq::Options {
    diskq::Options::new().durability(Durability::Flushed)
}

/// What every contestant in a row is given.
#[derive(Clone)]
pub struct Setup {
    pub dir: PathBuf,
    pub size: usize,
    pub durability: Durability,
}

impl Setup {
    pub fn is_synced(&self) -> bool {
        self.durability == Durability::Synced
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contestant {
    Diskq,
    DiskqAsync,
    /// Has a tokio task for each of the row's threads.
    DiskqTasks,
    DiskqChannel,
    DiskqBuffered,
    DiskqMapped,
    /// Does only the puts of a row that also gets.
    DiskqAlone,
    Yaque,
    /// Saves its read position once a second, as diskq does. Its default is every 250 messages.
    YaqueTimed,
    QueueFile,
    Okaywal,
    Bare,
    Fjall,
    RaftEngine,
    Walrus,
    Sqlite,
}

impl Contestant {
    pub fn name(self) -> &'static str {
        match self {
            Self::Diskq => "diskq",
            Self::DiskqAsync => "diskq, async",
            Self::DiskqTasks => "diskq, tokio tasks",
            Self::RaftEngine => "raft-engine",
            Self::DiskqChannel => "diskq, read_chan",
            Self::DiskqBuffered => "diskq, read_chan_buffered",
            Self::DiskqMapped => "diskq, mapped_appends",
            Self::DiskqAlone => "diskq, put alone",
            Self::Yaque => "yaque",
            Self::YaqueTimed => "yaque, saving each second",
            Self::QueueFile => "queue-file",
            Self::Okaywal => "okaywal",
            Self::Bare => "bare calls",
            Self::Fjall => "fjall",
            Self::Walrus => "walrus-rust",
            Self::Sqlite => "SQLite, WAL mode",
        }
    }

    pub fn is_diskq(self) -> bool {
        matches!(
            self,
            Self::Diskq
                | Self::DiskqAsync
                | Self::DiskqTasks
                | Self::DiskqChannel
                | Self::DiskqBuffered
                | Self::DiskqMapped
                | Self::DiskqAlone
        )
    }

    pub fn is_built(self) -> bool {
        cfg!(feature = "peers")
            || !matches!(self, Self::Fjall | Self::RaftEngine | Self::Walrus | Self::Sqlite)
    }

    pub fn open(self, setup: &Setup) -> Result<Box<dyn Handle>> {
        let setup = setup.clone();
        Ok(match self {
            Self::Diskq | Self::DiskqAsync | Self::DiskqChannel | Self::DiskqAlone => {
                Box::new(Diskq::open(setup, self)?)
            }
            Self::DiskqTasks => bail!("it has no handle for a thread"),
            Self::DiskqBuffered => Box::new(Buffered::open(setup)?),
            Self::DiskqMapped => Box::new(Mapped::open(setup)?),
            Self::Yaque | Self::YaqueTimed => {
                ensure!(!setup.is_synced(), "it never syncs");
                Box::new(Yaque::new(setup, self == Self::YaqueTimed))
            }
            Self::QueueFile => Box::new(QueueFile::open(&setup)?),
            Self::Okaywal => Box::new(Okaywal::open(setup)?),
            Self::Bare => Box::new(Bare::open(setup)?),
            #[cfg(feature = "peers")]
            Self::Fjall => Box::new(crate::peers::Fjall::open(setup)?),
            #[cfg(feature = "peers")]
            Self::RaftEngine => Box::new(crate::peers::RaftEngine::open(setup)?),
            #[cfg(feature = "peers")]
            Self::Walrus => Box::new(crate::peers::Walrus::open(setup)?),
            #[cfg(feature = "peers")]
            Self::Sqlite => Box::new(crate::peers::Sqlite::open(setup)?),
            #[cfg(not(feature = "peers"))]
            Self::Fjall | Self::RaftEngine | Self::Walrus | Self::Sqlite => {
                bail!("it needs the feature `peers`")
            }
        })
    }
}

/// The default options, so checksums and the interval sync are on.
#[derive(Clone)]
struct Diskq {
    setup: Setup,
    queue: diskq::Queue,
    is_async: bool,
    channel: Option<Receiver<diskq::Result<diskq::Delivery>>>,
}

impl Diskq {
    fn open(setup: Setup, way: Contestant) -> Result<Self> {
        let queue = diskq::Options::new().durability(setup.durability).open(&setup.dir, "bench")?;
        let channel = (way == Contestant::DiskqChannel).then(|| queue.read_chan());
        Ok(Self { setup, queue, is_async: way == Contestant::DiskqAsync, channel })
    }
}

impl Handle for Diskq {
    fn put(&mut self, message: &[u8]) -> Result<()> {
        match self.is_async {
            true => block_on(self.queue.put_async(message))?,
            false => self.queue.put(message)?,
        };
        Ok(())
    }

    fn put_batch(&mut self, batch: &[u8]) -> Result<()> {
        self.queue.put_batch(batch.chunks_exact(self.setup.size))?;
        Ok(())
    }

    fn get(&mut self, check: &mut Check) -> Result<()> {
        let message = match &self.channel {
            Some(channel) => channel.recv()??,
            None if self.is_async => block_on(self.queue.get_async())?,
            None => self.queue.get()?,
        };
        check.message(&message)?;
        Ok(message.ack()?)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(self.queue.sync()?)
    }

    fn share(&self) -> Result<Box<dyn Handle>> {
        Ok(Box::new(self.clone()))
    }

    fn read_back(self: Box<Self>, check: &mut Check) -> Result<()> {
        read_back_diskq(&self.queue, self.setup, check)
    }
}

/// Closes the queue, and drains it after an open with the default options.
pub fn read_back_diskq(queue: &diskq::Queue, setup: Setup, check: &mut Check) -> Result<()> {
    queue.close()?;
    drain(&Diskq::open(setup, Contestant::Diskq)?.queue, check)
}

/// Gets, checks and acks until no message is left.
pub fn drain(queue: &diskq::Queue, check: &mut Check) -> Result<()> {
    while let Some(message) = queue.try_get()? {
        check.message(&message)?;
        message.ack()?;
    }
    Ok(())
}

/// Each half opens at its first use: a receiver watches the file, which would slow a lone sender.
struct Yaque {
    setup: Setup,
    saves_by_time: bool,
    sender: Option<yaque::Sender>,
    receiver: Option<yaque::Receiver>,
}

impl Yaque {
    fn new(setup: Setup, saves_by_time: bool) -> Self {
        Self { setup, saves_by_time, sender: None, receiver: None }
    }

    fn sender(&mut self) -> Result<&mut yaque::Sender> {
        Ok(match &mut self.sender {
            Some(sender) => sender,
            none => none.insert(yaque::Sender::open(&self.setup.dir)?),
        })
    }

    fn receiver(&mut self) -> Result<&mut yaque::Receiver> {
        Ok(match &mut self.receiver {
            Some(receiver) => receiver,
            none => {
                let mut builder = yaque::ReceiverBuilder::new();
                if self.saves_by_time {
                    builder = builder.save_every_nth(None).save_every(Some(Duration::from_secs(1)));
                }
                none.insert(builder.open(&self.setup.dir)?)
            }
        })
    }
}

impl Handle for Yaque {
    fn put(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.sender()?.try_send(message).map_err(yaque::TrySendError::unwrap_io)?)
    }

    fn put_batch(&mut self, batch: &[u8]) -> Result<()> {
        let messages = batch.chunks_exact(self.setup.size);
        Ok(self.sender()?.try_send_batch(messages).map_err(yaque::TrySendError::unwrap_io)?)
    }

    fn get(&mut self, check: &mut Check) -> Result<()> {
        let message = block_on(self.receiver()?.recv())?;
        check.message(&message)?;
        Ok(message.commit()?)
    }

    fn share(&self) -> Result<Box<dyn Handle>> {
        Ok(Box::new(Self::new(self.setup.clone(), self.saves_by_time)))
    }

    fn read_back(self: Box<Self>, check: &mut Check) -> Result<()> {
        drop((self.sender, self.receiver));
        yaque::QueueIter::open(&self.setup.dir)?.try_for_each(|message| check.message(&message?))
    }
}

/// It writes its header at each put, as it must for the put to survive a kill.
#[derive(Clone)]
struct QueueFile {
    setup: Setup,
    queue: Arc<Mutex<queue_file::QueueFile>>,
}

impl QueueFile {
    /// More than any row fills, because it syncs when it grows. The file is sparse.
    const CAPACITY_BYTES: u64 = 1 << 30;

    fn open(setup: &Setup) -> Result<Self> {
        let path = setup.dir.join("bench.qf");
        let mut queue = queue_file::QueueFile::with_capacity(path, Self::CAPACITY_BYTES)?;
        queue.set_sync_writes(setup.is_synced());
        // No other contestant erases what it has handed out.
        queue.set_overwrite_on_remove(false);
        Ok(Self { setup: setup.clone(), queue: Arc::new(Mutex::new(queue)) })
    }

    fn lock(&self) -> MutexGuard<'_, queue_file::QueueFile> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Handle for QueueFile {
    fn put(&mut self, message: &[u8]) -> Result<()> {
        Ok(self.lock().add(message)?)
    }

    fn put_batch(&mut self, batch: &[u8]) -> Result<()> {
        Ok(self.lock().add_n(batch.chunks_exact(self.setup.size))?)
    }

    fn get(&mut self, check: &mut Check) -> Result<()> {
        let mut queue = self.lock();
        check.message(&queue.peek()?.context("the queue is empty")?)?;
        Ok(queue.remove()?)
    }

    fn share(&self) -> Result<Box<dyn Handle>> {
        Ok(Box::new(self.clone()))
    }

    fn read_back(self: Box<Self>, check: &mut Check) -> Result<()> {
        drop(self.queue);
        Self::open(&self.setup)?.lock().iter().try_for_each(|message| check.message(&message))
    }
}

/// The default configuration. It is a log, not a queue: it recycles a file once it is full. So
/// the messages before its last checkpoint are counted, and only those after it are read back.
#[derive(Clone)]
struct Okaywal {
    setup: Setup,
    log: okaywal::WriteAheadLog,
    manager: Manager,
}

#[derive(Clone, Debug, Default)]
struct Manager {
    recycled: Arc<AtomicU64>,
    recovered: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Manager {
    fn recovered(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.recovered.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl okaywal::LogManager for Manager {
    fn recover(&mut self, entry: &mut okaywal::Entry<'_>) -> io::Result<()> {
        self.recovered().extend(entry.read_all_chunks()?.unwrap_or_default());
        Ok(())
    }

    fn checkpoint_to(
        &mut self,
        last: okaywal::EntryId,
        _entries: &mut okaywal::SegmentReader,
        _log: &okaywal::WriteAheadLog,
    ) -> io::Result<()> {
        // Its ids count from 1.
        self.recycled.fetch_max(last.0, Ordering::Relaxed);
        Ok(())
    }
}

impl Okaywal {
    fn open(setup: Setup) -> Result<Self> {
        ensure!(setup.is_synced(), "it always syncs");
        let manager = Manager::default();
        let log = okaywal::WriteAheadLog::recover(&setup.dir, manager.clone())?;
        Ok(Self { setup, log, manager })
    }
}

impl Handle for Okaywal {
    fn put(&mut self, message: &[u8]) -> Result<()> {
        let mut entry = self.log.begin_entry()?;
        entry.write_chunk(message)?;
        entry.commit()?;
        Ok(())
    }

    fn share(&self) -> Result<Box<dyn Handle>> {
        Ok(Box::new(self.clone()))
    }

    fn read_back(self: Box<Self>, check: &mut Check) -> Result<()> {
        self.log.shutdown()?;
        check.skip(self.manager.recycled.load(Ordering::Relaxed));
        let Self { log, manager, .. } = Self::open(self.setup)?;
        log.shutdown()?;
        manager.recovered().iter().try_for_each(|message| check.message(message))
    }
}

/// One `write` to append each message or batch, then one `fdatasync` if the row is synced. Gets
/// come from reads of 64 KiB. It has no frames, no checksums and no record of acks.
struct Bare {
    setup: Setup,
    writer: File,
    reader: BufReader<File>,
    message: Vec<u8>,
}

impl Bare {
    fn open(setup: Setup) -> Result<Self> {
        let path = setup.dir.join("bench.raw");
        let writer = File::options().create(true).append(true).open(&path)?;
        let reader = BufReader::with_capacity(64 << 10, File::open(&path)?);
        Ok(Self { writer, reader, message: vec![0; setup.size], setup })
    }
}

impl Handle for Bare {
    fn put(&mut self, message: &[u8]) -> Result<()> {
        self.writer.write_all(message)?;
        if self.setup.is_synced() { self.sync() } else { Ok(()) }
    }

    fn put_batch(&mut self, batch: &[u8]) -> Result<()> {
        self.put(batch)
    }

    fn get(&mut self, check: &mut Check) -> Result<()> {
        self.reader.read_exact(&mut self.message)?;
        check.message(&self.message)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(self.writer.sync_data()?)
    }

    fn share(&self) -> Result<Box<dyn Handle>> {
        Ok(Box::new(Self::open(self.setup.clone())?))
    }

    fn read_back(mut self: Box<Self>, check: &mut Check) -> Result<()> {
        while !self.reader.fill_buf()?.is_empty() {
            self.get(check)?;
        }
        Ok(())
    }
}
