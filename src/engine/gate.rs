//! A lock for slow work that both threads and tasks can wait for.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use event_listener::Event;

use super::lock;

/// Lets one caller through at a time, in one of two ways.
///
/// A [`Hold`] is for work as short as one write; others wait for it on a mutex, even tasks. A
/// [`Pass`] is for work as long as a sync; others get its [`Return`] to wait for as suits them.
#[derive(Default)]
pub(crate) struct Gate(Arc<Out>);

/// The return of the pass that is out, if one is.
type Out = Mutex<Option<Arc<Return>>>;

pub(crate) struct Hold<'a> {
    gate: &'a Gate,
    out: MutexGuard<'a, Option<Arc<Return>>>,
}

/// Can go to another thread with the work that it is for.
pub(crate) struct Pass(Arc<Out>);

/// The moment at which a pass comes back.
#[derive(Default)]
pub(crate) struct Return {
    /// Wakes all threads with one system call, where an event would take one for each.
    for_threads: OnceLock<()>,
    for_tasks: Event,
    /// The work that the pass was [lent](Pass::lend) to, until a thread begins it.
    work: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Gate {
    pub fn hold(&self) -> Result<Hold<'_>, Arc<Return>> {
        let out = lock(&self.0);
        match &*out {
            Some(comes_back) => Err(comes_back.clone()),
            None => Ok(Hold { gate: self, out }),
        }
    }

    pub fn try_pass(&self) -> Result<Pass, Arc<Return>> {
        self.hold().map(Hold::into_pass)
    }

    /// Blocks the thread until it has the pass.
    pub fn pass(&self) -> Pass {
        loop {
            match self.try_pass() {
                Ok(pass) => return pass,
                Err(comes_back) => comes_back.wait(),
            }
        }
    }
}

impl Hold<'_> {
    pub fn into_pass(mut self) -> Pass {
        *self.out = Some(Arc::default());
        Pass(self.gate.0.clone())
    }
}

impl Pass {
    /// Leaves `work` to the first thread that [helps](Return::help) or waits. If it were only
    /// queued for a pool, all threads of that pool could come to wait for this pass.
    #[cfg(feature = "async")]
    pub fn lend(self, work: impl FnOnce(&Self) + Send + 'static) -> Arc<Return> {
        let (out, comes_back) = (self.0.clone(), Arc::<Return>::default());
        *lock(&comes_back.work) = Some(Box::new(move || work(&self)));
        // Those who wait already must look again, to find the work.
        let earlier = lock(&out).replace(comes_back.clone());
        earlier.inspect(|earlier| earlier.wake());
        comes_back
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let comes_back = lock(&self.0).take();
        comes_back.inspect(|comes_back| comes_back.wake());
    }
}

impl Return {
    fn wake(&self) {
        self.for_threads.get_or_init(|| ());
        self.for_tasks.notify(usize::MAX);
    }

    /// Does the work that the pass was lent to, unless another thread has begun it.
    pub fn help(&self) {
        let work = lock(&self.work).take();
        work.into_iter().for_each(|work| work());
    }

    /// Returns when it is time to try the gate again.
    pub fn wait(&self) {
        self.help();
        self.for_threads.wait();
    }

    #[cfg(feature = "async")]
    pub async fn wait_async(&self) {
        let listener = self.for_tasks.listen();
        if self.for_threads.get().is_none() {
            listener.await;
        }
    }
}
