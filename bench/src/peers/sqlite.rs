//! SQLite as a queue: one table in the order of its row ids, and an ack deletes its row.

use anyhow::{Result, ensure};
use rusqlite::Connection;

use crate::contestants::{Handle, Setup};
use crate::messages::Check;

const INSERT: &str = "INSERT INTO messages (body) VALUES (?1)";

/// WAL mode and prepared statements. With `synchronous = NORMAL` it syncs only at its checkpoints,
/// and with `FULL` at each commit.
pub struct Sqlite {
    setup: Setup,
    connection: Connection,
}

impl Sqlite {
    pub fn open(setup: Setup) -> Result<Self> {
        let connection = Connection::open(setup.dir.join("bench.db"))?;
        let mode: String =
            connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
        ensure!(mode == "wal", "its journal mode is {mode}, not WAL");
        let synchronous = if setup.is_synced() { "FULL" } else { "NORMAL" };
        connection.execute_batch(&format!(
            "PRAGMA synchronous = {synchronous};
             CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY, body BLOB NOT NULL);"
        ))?;
        Ok(Self { setup, connection })
    }
}

impl Handle for Sqlite {
    fn put(&mut self, message: &[u8]) -> Result<()> {
        self.connection.prepare_cached(INSERT)?.execute([message])?;
        Ok(())
    }

    fn put_batch(&mut self, batch: &[u8]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let mut insert = transaction.prepare_cached(INSERT)?;
        for message in batch.chunks_exact(self.setup.size) {
            insert.execute([message])?;
        }
        drop(insert);
        Ok(transaction.commit()?)
    }

    fn get(&mut self, check: &mut Check) -> Result<()> {
        let (id, message): (i64, Vec<u8>) = self
            .connection
            .prepare_cached("SELECT id, body FROM messages ORDER BY id LIMIT 1")?
            .query_row([], |row| Ok((row.get(0)?, row.get(1)?)))?;
        check.message(&message)?;
        self.connection.prepare_cached("DELETE FROM messages WHERE id = ?1")?.execute([id])?;
        Ok(())
    }

    fn share(&self) -> Result<Box<dyn Handle>> {
        Ok(Box::new(Self::open(self.setup.clone())?))
    }

    fn read_back(self: Box<Self>, check: &mut Check) -> Result<()> {
        self.connection.close().map_err(|(_, error)| error)?;
        let connection = Self::open(self.setup)?.connection;
        let mut select = connection.prepare("SELECT body FROM messages ORDER BY id")?;
        let mut messages = select.query_map([], |row| row.get::<_, Vec<u8>>(0))?;
        messages.try_for_each(|message| check.message(&message?))
    }
}
