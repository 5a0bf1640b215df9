//! Who may connect.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, thread};

use rustix::fs::Mode;
use rustix::process::umask;

use super::*;

const DIR: &str = "DISKQ_TEST_DIR";
const ROOT: u32 = 0;

#[test]
fn the_socket_is_open_to_those_who_may_write_whatever_the_umask() {
    alone(|| {
        for mask in [Mode::empty(), Mode::RWXG | Mode::RWXO] {
            umask(mask);
            for (files, socket) in [(0o600, 0o600), (0o644, 0o600), (0o664, 0o660), (0o666, 0o666)]
            {
                let served = served(untimed().file_mode(files));
                assert_eq!(socket_of(&served.spool).metadata().unwrap().mode() & 0o777, socket);
            }
        }
    });
}

#[test]
fn another_user_connects_only_if_that_user_may_write_the_files() {
    if let Ok(dir) = env::var(DIR) {
        let result = Client::connect(dir, "q").and_then(|client| client.put(message(0)));
        return println!("{:?}", result.map_err(|error| std::io::Error::from(error).kind()));
    }
    if !can_act_as_nobody() {
        return eprintln!("skipped: this process cannot act as another user");
    }
    for (user, group, mode, is_admitted) in [
        (ROOT, ROOT, 0o600, false),
        (ROOT, ROOT, 0o664, false),
        (ROOT, NOBODY, 0o640, false),
        (ROOT, NOBODY, 0o660, true),
        (NOBODY, ROOT, 0o600, true),
    ] {
        // That user may be unable to enter root's `TMPDIR`.
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        let queue = untimed().file_mode(mode).open(&dir, "q").unwrap();
        for file in fs::read_dir(&dir).unwrap() {
            chown(file.unwrap().path(), Some(user), Some(group)).unwrap();
        }
        let _server = serve(&queue).unwrap();

        let mut command = Command::new("/proc/self/exe");
        command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        let output = command.env(DIR, dir.path()).uid(NOBODY).gid(NOBODY).output().unwrap();
        let outcome = if is_admitted { "Ok(" } else { "Err(PermissionDenied)" };
        assert_mentions(&String::from_utf8_lossy(&output.stdout), &[&outcome]);
        assert_eq!(queue.depth(), u64::from(is_admitted));
    }
}

#[test]
fn a_client_refuses_the_socket_of_a_user_who_may_not_write_the_files() {
    if !can_act_as_nobody() {
        return eprintln!("skipped: this process cannot act as another user");
    }
    let served = served(untimed());
    chown(socket_of(&served.spool), Some(NOBODY), Some(NOBODY)).unwrap();
    let error = assert_fails!(Client::connect(served.spool.path(), "q"), Io);
    assert_mentions(&error, &[&"may not write"]);
}
