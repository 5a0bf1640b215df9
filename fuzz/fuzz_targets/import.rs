//! Imports a go-diskqueue directory that is first well-formed, and then edited at random.

#![no_main]

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use arbitrary::Arbitrary;
use diskq::go::{Imported, Source};
use diskq::{Error, Queue};
use libfuzzer_sys::fuzz_target;
use tempfile::TempDir;

const METADATA: &str = "q.diskqueue.meta.dat";

/// Names and contents.
type Files = BTreeMap<String, Vec<u8>>;
type Messages = Vec<Vec<u8>>;

#[derive(Arbitrary, Debug)]
struct Input {
    edits: Vec<Edit>,
    first_file: u32,
    /// How many messages of the first file have been read.
    read: u8,
    files: Vec<Messages>,
}

/// `file` picks among the files that there are, the metadata included.
#[derive(Arbitrary, Debug)]
enum Edit {
    Overwrite {
        file: u8,
        offset: u16,
        bytes: Vec<u8>,
    },
    Append {
        file: u8,
        bytes: Vec<u8>,
    },
    /// Cuts the file, or pads it with zeros.
    Resize {
        file: u8,
        len: u16,
    },
    Remove {
        file: u8,
    },
    Renumber {
        file: u8,
        number: u64,
        is_bad: bool,
    },
    /// Files count from the first, so that they often exist.
    Metadata {
        depth: i16,
        read: (u8, u8),
        write: (u8, u16),
    },
    HugeMetadata([i64; 5]),
}

fuzz_target!(|input: Input| {
    let (mut files, unread) = input.well_formed();
    let scratch = scratch_dir();
    let queue = Queue::open(scratch.path().join("first"), "q").unwrap();
    let imported = import(&files, &queue).unwrap();
    assert_eq!(drain(&queue), unread);
    assert!(imported.passed_over.is_empty() && !imported.read_position_ignored);
    assert_eq!((imported.salvaged, imported.recorded_depth), (0, Some(unread.len() as u64)));

    input.edits.iter().take(8).for_each(|edit| edit.apply(&mut files, input.first_file.into()));
    if files.is_empty() {
        return;
    }
    let fresh = Queue::open(scratch.path().join("fresh"), "q").unwrap();
    let imported = import(&files, &fresh).unwrap();
    let messages = drain(&fresh);
    assert_eq!(imported.messages, messages.len() as u64);
    assert_stored_in_order(&messages, &files);

    let again = import(&files, &fresh).unwrap();
    assert_eq!((again.messages, again.already_imported, fresh.depth()), (0, imported.messages, 0));
    assert_eq!(again.passed_over.len(), imported.passed_over.len());

    // To the first queue the source has changed. It gets the rest, or an error and nothing.
    match import(&files, &queue) {
        Ok(_) => assert_eq!([unread, drain(&queue)].concat(), messages),
        Err(Error::Io { source, .. }) if source.kind() == std::io::ErrorKind::InvalidData => {
            assert!(!unread.is_empty() && queue.depth() == 0);
        }
        Err(error) => panic!("{error}"),
    }
});

impl Input {
    /// A closed Go queue, and its unread messages.
    fn well_formed(&self) -> (Files, Messages) {
        // A file is created by its first message.
        let stored: Vec<_> = self.files.iter().filter(|f| !f.is_empty()).take(8).cloned().collect();
        let first = u64::from(self.first_file);
        let first_messages = stored.first().map_or(&[][..], Vec::as_slice);
        let read = &first_messages[..first_messages.len().min(self.read.into())];
        let unread = stored.concat().split_off(read.len());

        let (mut files, mut write) = (Files::new(), (first, 0));
        for (number, messages) in (first..).zip(&stored) {
            write = (number, records(messages).len());
            files.insert(format!("q.diskqueue.{number:06}.dat"), records(messages));
        }
        let text = metadata(unread.len(), (first, records(read).len()), write);
        files.insert(METADATA.into(), text);
        (files, unread)
    }
}

impl Edit {
    fn apply(&self, files: &mut Files, first_file: u64) {
        let mut take = |file: u8| {
            let name = files.keys().nth(usize::from(file) % files.len().max(1)).cloned();
            files.remove_entry(&name?)
        };
        let edited = match *self {
            Self::Overwrite { file, offset, ref bytes } => take(file).map(|(name, mut content)| {
                let start = usize::from(offset) % content.len().max(1);
                content[start..].iter_mut().zip(bytes).for_each(|(old, new)| *old = *new);
                (name, content)
            }),
            Self::Append { file, ref bytes } => {
                take(file).map(|(name, content)| (name, [&content[..], bytes].concat()))
            }
            Self::Resize { file, len } => take(file).map(|(name, mut content)| {
                content.resize(usize::from(len) % (content.len() + 1024), 0);
                (name, content)
            }),
            Self::Remove { file } => take(file).and(None),
            Self::Renumber { file, number, is_bad } => {
                let suffix = if is_bad { ".bad" } else { "" };
                let name = format!("q.diskqueue.{:06}.dat{suffix}", number >> 1);
                take(file).map(|(_, content)| (name, content))
            }
            Self::Metadata { depth, read, write } => {
                let number = |file: u8| first_file + u64::from(file % 10);
                let (read, write) = ((number(read.0), read.1.into()), (number(write.0), write.1));
                Some((METADATA.into(), metadata(depth, read, write)))
            }
            Self::HugeMetadata([depth, a, b, c, d]) => {
                Some((METADATA.into(), metadata(depth, (a, b), (c, d))))
            }
        };
        files.extend(edited);
    }
}

fn metadata<F: ToString, O: ToString>(
    depth: impl ToString,
    read: (F, O),
    write: (F, O),
) -> Vec<u8> {
    let [read, write] = [read, write].map(|(file, at)| file.to_string() + "," + &at.to_string());
    format!("{}\n{read}\n{write}\n", depth.to_string()).into_bytes()
}

fn records(messages: &[Vec<u8>]) -> Vec<u8> {
    let record = |message: &Vec<u8>| [&(message.len() as i32).to_be_bytes()[..], message].concat();
    messages.iter().flat_map(record).collect()
}

/// No message is invented, repeated or moved: their records lie in the data files, in this order.
fn assert_stored_in_order(messages: &[Vec<u8>], files: &Files) {
    let mut data: Vec<_> = files.iter().filter(|(name, _)| *name != METADATA).collect();
    data.retain(|(name, _)| name.ends_with(".dat"));
    data.sort_by_key(|(name, _)| (name.len(), *name));
    let stored: Vec<u8> = data.into_iter().flat_map(|(_, content)| content).copied().collect();
    let mut rest = &stored[..];
    for record in messages.chunks(1).map(records) {
        let start = rest.windows(record.len()).position(|window| window == record).unwrap();
        rest = &rest[start + record.len()..];
    }
}

/// Also checks that the source is left as it is, and that progress only rises.
fn import(files: &Files, queue: &Queue) -> diskq::Result<Imported> {
    let dir = scratch_dir();
    for (name, content) in files {
        fs::write(dir.path().join(name), content).unwrap();
    }
    let mut last = 0;
    let result = Source::open(&dir, "q")?.import(queue, |done, total| {
        assert!(last <= done && done <= total);
        last = done;
    });
    assert_eq!(fs::read_dir(&dir).unwrap().count(), files.len());
    for (name, content) in files {
        assert_eq!(&fs::read(dir.path().join(name)).unwrap(), content);
    }
    result
}

fn drain(queue: &Queue) -> Messages {
    std::iter::from_fn(|| queue.try_get().unwrap()).map(|got| got.ack_into_vec().unwrap()).collect()
}

/// In memory where there is such a place, because an import syncs.
fn scratch_dir() -> TempDir {
    let memory = Path::new("/dev/shm");
    if memory.is_dir() { TempDir::new_in(memory) } else { TempDir::new() }.unwrap()
}
