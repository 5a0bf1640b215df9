//! Exposes a queue's `Stats` in Prometheus's text format.
//!
//! ```sh
//! cargo run --example prometheus            # prints the metrics once
//! cargo run --example prometheus -- 9464    # serves http://127.0.0.1:9464/metrics until Ctrl-C
//! ```
//!
//! A service that already has an HTTP server needs only `render`. With named consumers, render each
//! one's `Consumer::stats`, and add its name as a label.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use diskq::{Queue, Stats};

const NAME: &str = "events";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let port = std::env::args().nth(1).map(|port| port.parse::<u16>()).transpose();
    let port = port.map_err(|_| "usage: prometheus [PORT]")?;

    let dir = tempfile::tempdir()?;
    let queue = Queue::open(&dir, NAME)?;
    queue.put_batch(["first", "second", "third"])?;
    queue.get()?.ack()?;

    match port {
        None => print!("{}", render(&queue.stats())),
        Some(port) => {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
            println!("serving http://{}/metrics", listener.local_addr()?);
            for client in listener.incoming() {
                if let Err(error) = client.and_then(|client| respond(client, &queue)) {
                    eprintln!("a scrape failed: {error}");
                }
            }
        }
    }
    Ok(queue.close()?)
}

/// The counters restart from zero at each open, which Prometheus's `rate` allows for.
fn render(stats: &Stats) -> String {
    let lag = stats.oldest.and_then(|time| time.elapsed().ok()).unwrap_or_default();
    let gauges = [
        ("depth", "Messages that are not yet acked.", stats.depth),
        ("in_flight", "Messages that a consumer holds.", stats.in_flight),
        ("retrying", "Messages that wait for a retry.", stats.retrying),
        ("scheduled", "Messages that wait for a retry or a dead-letter queue.", stats.scheduled),
        ("stalled", "1 if unread messages have to wait for an ack.", stats.stalled.into()),
        ("pending", "Messages that were delivered and are not acked.", stats.pending),
        ("lag_seconds", "The age of the oldest unacked message.", lag.as_secs()),
        ("disk_bytes", "The total size of the queue's files.", stats.disk_bytes),
        ("unsynced_bytes", "Bytes that are written but not synced.", stats.unsynced_bytes),
        ("sync_failed", "1 if puts fail because an fsync failed.", stats.sync_failed.into()),
        ("mapped_appends", "1 if puts go through a memory map.", stats.mapped_appends.into()),
    ];
    let counters = [
        ("puts_total", "Messages put.", stats.puts),
        ("skipped_puts_total", "Calls of put_from with an old mark.", stats.skipped_puts),
        ("acks_total", "Messages acked.", stats.acks),
        ("dead_lettered_total", "Messages moved to the dead-letter queue.", stats.dead_lettered),
        ("redeliveries_total", "Deliveries after a message's first.", stats.redeliveries),
        ("dropped_total", "Messages dropped at the disk limit.", stats.dropped),
        ("expired_total", "Messages removed by the age limit.", stats.expired),
        ("damaged_total", "Messages lost to corruption or a missing file.", stats.damaged),
        ("cleared_total", "Messages removed by clear or remove.", stats.cleared),
        ("skipped_total", "Unacked messages that a reset discarded.", stats.skipped),
        ("rewound_total", "Acked messages that a seek brought back.", stats.rewound),
        ("compactions_total", "Segments that were rewritten.", stats.compactions),
        ("syncs_total", "Syncs of written messages.", stats.syncs),
        ("checkpoint_errors_total", "Checkpoints that failed.", stats.checkpoint_errors),
        (
            "housekeeping_errors_total",
            "Failures that are retried later.",
            stats.housekeeping_errors,
        ),
    ];
    let mut text = String::new();
    for (kind, metrics) in [("gauge", &gauges[..]), ("counter", &counters[..])] {
        for (metric, help, value) in metrics {
            text += &format!("# HELP diskq_{metric} {help}\n# TYPE diskq_{metric} {kind}\n");
            text += &format!("diskq_{metric}{{queue=\"{NAME}\"}} {value}\n");
        }
    }
    text
}

/// Answers any HTTP request with the metrics.
fn respond(mut client: TcpStream, queue: &Queue) -> io::Result<()> {
    client.set_read_timeout(Some(Duration::from_secs(5)))?;
    // The request's headers end at an empty line.
    for line in BufReader::new((&client).take(16 << 10)).lines() {
        if line?.is_empty() {
            break;
        }
    }
    let body = render(&queue.stats());
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nConnection: close";
    client.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
}
