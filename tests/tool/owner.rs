//! The test process as a service that has a queue open and serves it.

use std::fs;

use diskq::control::{self, Server};
use diskq::{Options, Queue};

use crate::sandbox::*;

/// What the key file `a.key` holds.
pub const KEY: [u8; 32] = [0xaa; 32];

pub struct Owner {
    pub queue: Queue,
    pub server: Server,
}

impl Sandbox {
    pub fn serve(&self, name: &str, options: &Options) -> Owner {
        let queue = options.open(self.path("spool"), name).unwrap();
        Owner { server: control::serve(&queue).unwrap(), queue }
    }

    /// Leaves the queue closed unless `is_served`.
    pub fn serve_if(&self, is_served: bool, name: &str, options: &Options) -> Option<Owner> {
        is_served.then_some(self.serve(name, options))
    }

    /// Writes the key files `a.key` and `b.key`.
    pub fn write_keys(&self) {
        fs::write(self.path("a.key"), hex::encode(KEY)).unwrap();
        fs::write(self.path("b.key"), "b".repeat(64)).unwrap();
    }
}

/// Runs `scenario` on a closed queue `q` and on a served one, once `prepare` has filled it. Checks that
/// the runs that it returns are the same, and so are the messages that they leave.
#[track_caller]
pub fn assert_same_when_served(
    options: &Options,
    prepare: impl Fn(&Queue),
    scenario: impl Fn(&Sandbox) -> Vec<Run>,
) -> Vec<Run> {
    let [(closed, left_closed), (served, left_served)] = [false, true].map(|is_served| {
        let sandbox = Sandbox::new();
        let owner = sandbox.serve("q", options);
        prepare(&owner.queue);
        let _owner = is_served.then_some(owner);
        let mut runs = scenario(&sandbox);
        let root = sandbox.path("").canonicalize().unwrap().display().to_string();
        for run in &mut runs {
            run.stderr = run.stderr.replace(&sandbox.path("").display().to_string(), "/");
            run.stderr = run.stderr.replace(&root, "");
        }
        (runs, sandbox.text())
    });
    for (closed, served) in closed.iter().zip(&served) {
        assert_eq!((closed.status, &closed.stderr), (served.status, &served.stderr));
        assert_eq!(
            String::from_utf8_lossy(&closed.stdout),
            String::from_utf8_lossy(&served.stdout)
        );
    }
    assert!(left_closed == left_served);
    served
}
