//! Serves arbitrary requests on a queue on the simulated disk.

use diskq::sim::Disk;
use diskq::{Options, Queue, control};

const PREAMBLE: &[u8] = b"diskqctl\x01";
/// The first byte of `Clear`, `Seek`, `Remove`, `RemoveConsumer` and `Ack`.
const MAY_DISCARD: [u8; 5] = [5, 6, 7, 8, 12];
const BACKLOG: [&[u8]; 4] = [b"first", b"second", b"third", b"fourth"];

/// Sends each request as a frame, and then `rest` as it is. Returns how many answers there were.
pub fn check(requests: &[Vec<u8>], rest: &[u8]) -> usize {
    let framed = |request: &Vec<u8>| [&(request.len() as u32).to_le_bytes()[..], request].concat();
    let input = [&requests.iter().flat_map(framed).collect::<Vec<_>>(), rest].concat();

    let disk = Disk::new(0);
    let options = Options::new().segment_bytes(1024).max_message_bytes(256);
    let queue = disk.open(&options).unwrap();
    queue.put_batch(BACKLOG).unwrap();
    let output = control::converse(&queue, &input);

    let (answers, unframed) = frames(output.strip_prefix(PREAMBLE).unwrap());
    assert!(unframed.is_empty(), "an answer is cut short");
    assert!(answers.iter().all(|answer| matches!(answer, [0 | 1, ..])), "an answer is no result");
    let answered = &frames(&input).0[..answers.len() - 1];

    let stats = queue.stats();
    assert_eq!((stats.in_flight, stats.retrying, stats.unsynced_bytes), (0, 0, 0));
    let depth = queue.depth();
    let last_id = queue.put("last").unwrap();
    let running = unacked(&queue);
    assert_eq!(running.len() as u64, depth + 1);
    assert_eq!(running.last(), Some(&(last_id, b"last".to_vec())));
    queue.close().unwrap();
    assert_eq!(unacked(&disk.open(&options).unwrap()), running);

    let payloads = Vec::from_iter(running[..depth as usize].iter().map(|(_, bytes)| &bytes[..]));
    if !answered.iter().any(|request| MAY_DISCARD.contains(&request[0])) {
        assert!(payloads.starts_with(&BACKLOG), "a message is lost");
    }
    for payload in payloads.iter().filter(|payload| !BACKLOG.contains(payload)) {
        let sent = framed(&payload.to_vec());
        let has_it = |request: &&[u8]| request.windows(sent.len()).any(|window| window == sent);
        assert!(answered.iter().any(has_it), "a message is stored that was never sent");
    }
    answered.len()
}

/// The whole frames at the start of `bytes`, and what follows them.
fn frames(mut bytes: &[u8]) -> (Vec<&[u8]>, &[u8]) {
    let mut frames = Vec::new();
    while let Some((len, rest)) = bytes.split_first_chunk()
        && let Some((frame, rest)) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)
    {
        frames.push(frame);
        bytes = rest;
    }
    (frames, bytes)
}

/// Gets every message, and then releases them all.
fn unacked(queue: &Queue) -> Vec<(u64, Vec<u8>)> {
    let held = Vec::from_iter(std::iter::from_fn(|| queue.try_get().unwrap()));
    let mut messages = Vec::new();
    for delivery in held {
        assert_eq!(delivery.failures(), 0);
        messages.push((delivery.id(), delivery.to_vec()));
        delivery.release();
    }
    messages
}
