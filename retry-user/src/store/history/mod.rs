//! Past findings and incidents, policies and silences, in SQLite. `docs/daemon.md` gives the format.

#[cfg(test)]
mod crashes;
mod policy;
mod reading;
mod record;
mod tables;

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags, ffi};

pub use self::policy::PolicyRecord;
pub use self::reading::{Stored, open_in_turns};
pub use self::record::{Filter, Record, State};
pub use self::tables::Period;
use crate::config;
use crate::wall_time::WallTime;

const FILE: &str = "history.db";
const VERSION: usize = MIGRATIONS.len();
/// "rtry"
const APPLICATION_ID: i64 = 0x7274_7279;
/// Each makes the next format, starting from an empty database.
const MIGRATIONS: [&str; 2] = [
    "CREATE TABLE findings (id TEXT PRIMARY KEY, is_open INTEGER NOT NULL, updated_ms INTEGER NOT NULL, record TEXT NOT NULL);
     CREATE INDEX findings_by_time ON findings (is_open, updated_ms);",
    "CREATE TABLE incidents (id TEXT PRIMARY KEY, is_open INTEGER NOT NULL, updated_ms INTEGER NOT NULL, record TEXT NOT NULL);
     CREATE INDEX incidents_by_time ON incidents (is_open, updated_ms);
     CREATE TABLE policies (id TEXT PRIMARY KEY, is_open INTEGER NOT NULL, updated_ms INTEGER NOT NULL, record TEXT NOT NULL);
     CREATE TABLE silences (id TEXT PRIMARY KEY, is_open INTEGER NOT NULL, updated_ms INTEGER NOT NULL, record TEXT NOT NULL) WITHOUT ROWID;",
];

pub struct History {
    connection: Connection,
    /// Rows that were passed over since they could not be parsed.
    unreadable: Cell<u64>,
}

/// The file is not history at all.
#[derive(Debug)]
struct Damaged(String);

impl std::fmt::Display for Damaged {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

pub fn path(folder: &Path) -> PathBuf {
    folder.join(FILE)
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    error.is::<Damaged>() || matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// Renames the database with its journal, and gives the new name.
pub fn set_aside(folder: &Path) -> std::io::Result<PathBuf> {
    let name = format!("history-damaged-{}.db", WallTime::now().0);
    for ending in ["-wal", "-shm", ""] {
        match fs::rename(folder.join(format!("{FILE}{ending}")), folder.join(format!("{name}{ending}"))) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(folder.join(name))
}

impl History {
    /// For the daemon that holds the folder's lock.
    pub fn open(folder: &Path) -> Result<Self> {
        let mut history =
            Self::connect(&path(folder), OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
        let format = history.format()?;
        let check: String = history.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        ensure!(check == "ok", Damaged(check));
        // A commit is on the disk when it returns, so that what has been logged survives even a power cut.
        history.connection.execute_batch(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA wal_autocheckpoint = 64; PRAGMA journal_size_limit = 262144;",
        )?;
        if format < VERSION {
            let transaction = history.connection.transaction()?;
            transaction.execute_batch(&format!(
                "{} PRAGMA user_version = {VERSION}; PRAGMA application_id = {APPLICATION_ID};",
                MIGRATIONS[format..].concat()
            ))?;
            transaction.commit()?;
        }
        history.connection.execute_batch(
            "UPDATE incidents SET record = json_set(record, '$.open', json('false')) WHERE is_open AND json_valid(record);
             UPDATE incidents SET is_open = 0 WHERE is_open;
             UPDATE findings SET is_open = 0 WHERE is_open",
        )?;
        Ok(history)
    }

    fn connect(file: &Path, flags: OpenFlags) -> Result<Self> {
        let connection = Connection::open_with_flags(file, flags)?;
        connection.busy_timeout(Duration::from_secs(2))?;
        Ok(Self { connection, unreadable: Cell::new(0) })
    }

    /// Zero if the database is still empty.
    fn format(&self) -> Result<usize> {
        let number = |query| self.connection.query_row(query, [], |row| row.get::<_, i64>(0));
        let tables = number("SELECT count(*) FROM sqlite_schema");
        // Only the making of the database uses a rollback journal, and a reader may not undo one that was cut short.
        let code = tables.as_ref().err().and_then(|error| Some(error.sqlite_error()?.extended_code.get()));
        if code == Some(ffi::SQLITE_READONLY_ROLLBACK) || tables? == 0 {
            return Ok(0);
        }
        ensure!(
            number("PRAGMA application_id")? == APPLICATION_ID,
            Damaged("it is some other program's database".into())
        );
        let version = number("PRAGMA user_version")? as usize;
        ensure!(
            version <= VERSION,
            "it has format {version}, and this retryscope knows up to {VERSION}; upgrade retryscope"
        );
        Ok(version)
    }

    pub fn save<'a>(&mut self, records: impl Iterator<Item = &'a Record>) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for record in records {
            tables::put(&transaction, "findings", (&record.id, record.state == State::Open, record.updated), record)?;
        }
        Ok(transaction.commit()?)
    }

    /// Deletes the oldest of what is not open. A silence goes only by its age, which counts from its end.
    pub fn prune(&self, limits: &config::History, now: WallTime) -> Result<()> {
        let oldest = now.minus(limits.max_age.into());
        for table in ["findings", "incidents", "policies", "silences"] {
            // Written with `= 0`, since `NOT` would scan the table and this runs after every save.
            self.connection
                .execute(&format!("DELETE FROM {table} WHERE is_open = 0 AND updated_ms < ?"), [oldest.0])?;
        }
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        // Services take turns to keep their latest, so that a flood of one's does not push out the others'.
        let delete_a_tenth = |table: &str, service: &str| {
            let service = format!("CASE WHEN json_valid(record) THEN record ->> '{service}' END");
            let turn = format!("row_number() OVER (PARTITION BY {service} ORDER BY updated_ms DESC)");
            let oldest = format!("SELECT id FROM {table} WHERE is_open = 0 ORDER BY {turn} DESC, updated_ms");
            self.connection.execute(
                &format!("DELETE FROM {table} WHERE id IN ({oldest} LIMIT (SELECT count(*) / 10 + 1 FROM {table}))"),
                [],
            )
        };
        while self.connection.query_row(size, [], |row| row.get::<_, i64>(0))? as u64 > limits.max_size.0
            && (delete_a_tenth("findings", "$.finding.service")?
                + delete_a_tenth("incidents", "$.findings[0].service")?
                > 0
                || delete_a_tenth("policies", "$.policy.service")? > 0)
        {}
        let latest =
            format!("SELECT id FROM policies ORDER BY updated_ms DESC LIMIT -1 OFFSET {}", tables::MOST_POLICIES);
        Ok(self.connection.execute(&format!("DELETE FROM policies WHERE id IN ({latest})"), []).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use bytesize::ByteSize;
    use retry_core::Span;

    use super::*;

    fn record(second: i64, state: State) -> Record {
        let at = WallTime(second * 1000);
        Record { state, opened: at, last_seen: at, updated: at, ..Record::sample(&second.to_string()) }
    }

    #[test]
    fn what_was_open_when_a_daemon_died_is_interrupted() {
        let folder = tempfile::tempdir().unwrap();
        let saved = [record(1, State::Open), record(2, State::Cleared)];
        History::open(folder.path()).unwrap().save(saved.iter()).unwrap();
        assert_eq!(History::read(folder.path(), &Filter::EVERYTHING, true).unwrap().records, saved);
        assert_eq!(
            History::read(folder.path(), &Filter::EVERYTHING, false).unwrap().records[0].state,
            State::Interrupted
        );
        let _next = History::open(folder.path()).unwrap();
        assert_eq!(
            History::read(folder.path(), &Filter::EVERYTHING, true).unwrap().records[1].state,
            State::Interrupted
        );
    }

    #[test]
    fn the_oldest_go_by_age_and_by_size_but_never_an_open_one() {
        let folder = tempfile::tempdir().unwrap();
        let mut history = History::open(folder.path()).unwrap();
        let records: Vec<_> =
            (0..2000).map(|at| record(at, if at == 0 { State::Open } else { State::Cleared })).collect();
        history.save(records.iter()).unwrap();
        let left_within = |max_size| {
            history.prune(&config::History { max_age: Span::seconds(1000), max_size }, WallTime(2_000_000)).unwrap();
            History::read(folder.path(), &Filter::EVERYTHING, true).unwrap().records
        };
        assert_eq!(left_within(ByteSize::mib(9)).len(), 1001);
        let left = left_within(ByteSize::kib(100));
        assert!((50..300).contains(&left.len()) && [&*left[0].id, &*left[1].id] == ["0", "1999"], "{}", left.len());
        drop(history);
        assert!(fs::metadata(path(folder.path())).unwrap().len() <= 100 << 10);
    }

    #[test]
    fn a_flood_of_one_services_findings_pushes_out_only_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let mut history = History::open(folder.path()).unwrap();
        let mut records: Vec<_> = (0..2000).map(|at| record(at, State::Cleared)).collect();
        records[0].finding.service = Some("billing".into());
        history.save(records.iter()).unwrap();
        let limits = config::History { max_age: Span::seconds(9000), max_size: ByteSize::kib(100) };
        history.prune(&limits, WallTime(2_000_000)).unwrap();
        let left = History::read(folder.path(), &Filter::EVERYTHING, true).unwrap().records;
        assert!(left.len() < 300 && left.contains(&records[0]), "{}", left.len());
    }

    #[test]
    fn a_damaged_row_is_told_of_and_stops_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let mut history = History::open(folder.path()).unwrap();
        history.save([record(1, State::Open)].iter()).unwrap();
        for table in ["findings", "incidents"] {
            history
                .connection
                .execute(&format!("INSERT INTO {table} VALUES ('a', 1, 5, '{{'), ('b', 0, 6, x'ff')"), [])
                .unwrap();
        }
        let _next = History::open(folder.path()).unwrap();
        let found = History::read(folder.path(), &Filter::EVERYTHING, true).unwrap();
        assert!(found.records.len() == 1 && found.problem().unwrap().contains("2 rows"));
        let period = Period { until: Some(WallTime(9)), limit: 9, ..Period::default() };
        let found = History::query(folder.path(), |history| history.incidents(&period, false)).unwrap();
        assert!(found.problem().unwrap().contains("2 rows"));
    }

    #[test]
    fn the_first_format_is_migrated_with_its_findings() {
        let folder = tempfile::tempdir().unwrap();
        fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/history-1.db"), path(folder.path())).unwrap();
        let findings = || History::read(folder.path(), &Filter::EVERYTHING, false).unwrap().records;
        let before = findings();
        assert!(!before.is_empty() && History::query(folder.path(), History::policies).unwrap().records.is_empty());
        let history = History::open(folder.path()).unwrap();
        assert_eq!(history.format().unwrap(), VERSION);
        assert!(before.iter().all(|record| findings().contains(record)) && history.policies().unwrap().is_empty());
    }

    #[test]
    fn a_newer_format_is_refused_and_is_not_damage() {
        let folder = tempfile::tempdir().unwrap();
        History::open(folder.path()).unwrap().connection.execute_batch("PRAGMA user_version = 99").unwrap();
        let error = History::open(folder.path()).err().unwrap();
        assert!(error.to_string().contains("upgrade retryscope") && !is_damage(&error));
    }
}
