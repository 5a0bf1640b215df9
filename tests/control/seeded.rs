//! The checks of the fuzz targets, on seeded input.

use fastrand::Rng;

use crate::checks::record;

fn noise(rng: &mut Rng, max_len: usize) -> Vec<u8> {
    (0..rng.usize(..=max_len)).map(|_| rng.u8(..)).collect()
}

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let at = rng.usize(..bytes.len());
    match rng.u8(..4) {
        0 => bytes.truncate(at),
        1 => bytes.insert(at, rng.u8(..)),
        2 => bytes[at] = u8::MAX,
        _ => bytes[at] ^= 1 << rng.u8(..8),
    }
}

#[test]
fn only_the_exact_encoding_of_its_fields_is_a_record() {
    let (mut rng, mut refused) = (Rng::with_seed(1), 0);
    for _ in 0..5000 {
        let [queue, consumer, reason] =
            [(); 3].map(|()| String::from_iter((0..rng.u8(1..9)).map(|_| rng.char(..))));
        let (reason, payload) = (rng.bool().then_some(&*reason), noise(&mut rng, 20));
        let (id, millis, failures) = (rng.u64(..), rng.u64(..) >> rng.u8(..40), rng.u32(..));
        let mut body = record::body(id, millis, failures, [&queue, &consumer], reason, &payload);
        assert!(record::check(&body));
        mutate(&mut rng, &mut body);
        refused += u32::from(!record::check(&body));
        record::check(&noise(&mut rng, 60));
    }
    assert!((1000..4000).contains(&refused), "{refused} were refused");
}

#[cfg(all(feature = "control", feature = "sim"))]
#[test]
fn no_conversation_harms_the_queue() {
    use crate::checks::conversation;

    const BEGIN_REDRIVE: &[u8] = b"\x0a\x07default\x00\x03";
    const REQUESTS: [&[u8]; 17] = [
        b"\x00\x00\x07\x03\0\0\0put",
        b"\x00\x01\x01s\x05\x0a\x01\0\0\0a\x01\0\0\0b",
        b"\x01\x09\x05\0\0\0write",
        b"\x02\x01s",
        b"\x03",
        b"\x04",
        b"\x05",
        b"\x06\x07default\x00\x00",
        b"\x06\x07default\x02\x02\x01",
        b"\x07\x07default\x01",
        b"\x08\x05other",
        b"\x09\x07default",
        BEGIN_REDRIVE,
        b"\x0a\x07default\x01\x01\0\0\0\0\0\0\0\x02\x7f",
        b"\x0b",
        b"\x0b",
        b"\x0c\x01",
    ];
    let mut cut_short = 0;
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let mut requests = vec![BEGIN_REDRIVE.to_vec()];
        requests.extend((0..rng.u8(1..10)).map(|_| rng.choice(REQUESTS).unwrap().to_vec()));
        if seed % 2 == 0 {
            assert_eq!(conversation::check(&requests, &[]), requests.len(), "seed {seed}");
        } else {
            let nth = rng.usize(..requests.len());
            mutate(&mut rng, &mut requests[nth]);
            let answers = conversation::check(&requests, &noise(&mut rng, 12));
            assert!(answers >= nth, "seed {seed}");
            cut_short += u32::from(answers < requests.len());
        }
    }
    assert!(cut_short > 50, "only {cut_short} conversations were ended");
}
