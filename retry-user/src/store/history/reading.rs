//! Reading the history, with or without a daemon, and on a disk that cannot be written.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use retry_core::model::shares;
use retry_core::report::MOST_STACKS;
use retry_core::wording::counted;
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, OpenFlags};
use serde::de::DeserializeOwned;

use super::{FILE, Filter, History, Record, State, path};

/// What has been read.
pub struct Stored<T> {
    pub records: Vec<T>,
    unreadable: u64,
}

impl<T> Stored<T> {
    pub fn problem(&self) -> Option<String> {
        let rows = (self.unreadable > 0).then(|| counted(self.unreadable, "row"))?;
        Some(format!("{rows} of the history could not be read, being damaged or from a newer retryscope"))
    }
}

/// Of records that have the open ones first: services take turns among those, so that a limit cuts only a flood short.
pub fn open_in_turns(mut records: Vec<Record>) -> Vec<Record> {
    let ended = records.split_off(records.iter().take_while(|record| record.state == State::Open).count());
    shares::in_turns(records, |record| record.finding.service.clone()).into_iter().chain(ended).collect()
}

impl History {
    /// With its format. Readers share an index of the journal in a further file, which a full or read-only disk has no room
    /// for. No daemon is writing there either, so the files are then read as they are.
    fn open_to_read(folder: &Path) -> Result<(Self, usize)> {
        let shared = Self::connect(&path(folder), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let error = match shared.format() {
            Ok(format) => return Ok((shared, format)),
            Err(error) => error,
        };
        let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
        use ErrorCode::{CannotOpen, DiskFull, ReadOnly, SystemIoFailure};
        anyhow::ensure!(matches!(code, Some(CannotOpen | DiskFull | ReadOnly | SystemIoFailure)), error);
        drop(shared);

        let manner = if folder.join(format!("{FILE}-wal")).exists() { "vfs=unix-none" } else { "immutable=1" };
        let uri = format!("file:{}?{manner}", percent_encode(path(folder).as_os_str().as_bytes(), NON_ALPHANUMERIC));
        let alone = Self::connect(uri.as_ref(), OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
        alone.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // This has the index kept in memory.
        alone.connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        let format = alone.format()?;
        Ok((alone, format))
    }

    /// It finds nothing in a history of a format before `since_format`.
    fn read_with<T>(
        folder: &Path,
        since_format: usize,
        query: impl FnOnce(&Self) -> Result<Vec<T>>,
    ) -> Result<Stored<T>> {
        let (history, format) = Self::open_to_read(folder)?;
        let records = if format >= since_format { query(&history)? } else { Vec::new() };
        Ok(Stored { records, unreadable: history.unreadable.get() })
    }

    /// For all but findings, which are all that the first format has.
    pub fn query<T>(folder: &Path, query: impl FnOnce(&Self) -> Result<Vec<T>>) -> Result<Stored<T>> {
        Self::read_with(folder, 2, query)
    }

    /// Counts it if it cannot be read.
    pub(super) fn parse<T: DeserializeOwned>(&self, record: ValueRef) -> Option<T> {
        let parsed = record.as_bytes().ok().and_then(|json| serde_json::from_slice(json).ok());
        self.unreadable.update(|count| count + u64::from(parsed.is_none()));
        parsed
    }

    /// Open findings first and then the latest, and one more than the filter's limit if there is one.
    /// Unless a daemon `is_running`, none is open any longer.
    pub fn read(folder: &Path, filter: &Filter, is_running: bool) -> Result<Stored<Record>> {
        Self::read_with(folder, 1, |history| history.findings(filter, is_running))
    }

    fn findings(&self, filter: &Filter, is_running: bool) -> Result<Vec<Record>> {
        let mut query = self.connection.prepare(
            "SELECT is_open, record FROM findings WHERE is_open OR updated_ms >= ? ORDER BY is_open DESC, updated_ms DESC",
        )?;
        let (mut rows, mut records, is_wanted) = (query.query([filter.since.0])?, Vec::new(), filter.test());
        while let Some(row) = rows.next()?.filter(|_| records.len() <= filter.limit) {
            let Some(mut record) = self.parse::<Record>(row.get_ref(1)?) else { continue };
            if record.state == State::Open && !(is_running && row.get(0)?) {
                record.state = State::Interrupted;
            }
            if let Some(episode) = record.episode.as_mut().filter(|_| records.len() >= MOST_STACKS) {
                episode.summary.stack = Default::default();
            }
            records.extend(Some(record).filter(&is_wanted));
        }
        Ok(records)
    }
}
