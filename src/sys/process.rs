//! Tells a forked child from its parent.

/// The process in which a value was made. Asking costs no system call.
#[derive(Clone)]
pub(crate) struct Process(forkguard::Guard);

impl Process {
    pub fn current() -> Self {
        Self(forkguard::new())
    }

    /// Whether the caller is a forked child of that process, and so holds only a copy of the value.
    #[inline]
    pub fn is_forked(&self) -> bool {
        // A guard reports a fork only once, so a copy of it is asked.
        self.0.clone().detected_fork()
    }
}
