//! Incidents, policies and silences. Their tables have the columns of the findings'.

use std::path::Path;

use anyhow::Result;
use retry_core::incidents::Incident;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{History, PolicyRecord, path};
use crate::silence::{Silence, SilenceOrder};
use crate::wall_time::WallTime;

pub const MOST_POLICIES: usize = 10_000;

pub(super) fn put(
    to: &Connection,
    table: &str,
    (id, is_open, updated): (&str, bool, WallTime),
    record: &impl Serialize,
) -> Result<()> {
    let row = params![id, is_open, updated.0, serde_json::to_string(record)?];
    Ok(to.execute(&format!("INSERT OR REPLACE INTO {table} VALUES (?, ?, ?, ?)"), row).map(drop)?)
}

/// Which incidents are wanted.
#[derive(Clone, Debug, Default, Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Period {
    pub since: WallTime,
    pub until: Option<WallTime>,
    pub id: Option<String>,
    pub limit: usize,
}

impl Period {
    pub fn holds(&self, incident: &Incident) -> bool {
        (incident.open || incident.last_seen_ms >= self.since.0)
            && self.until.is_none_or(|until| incident.start_ms <= until.0)
            && self.id.as_ref().is_none_or(|id| *id == incident.id)
    }
}

impl History {
    /// The latest first.
    fn rows<T: DeserializeOwned>(
        &self,
        table: &str,
        test: &str,
        values: impl rusqlite::Params,
        most: usize,
    ) -> Result<Vec<T>> {
        let mut query = self
            .connection
            .prepare(&format!("SELECT record FROM {table} WHERE {test} ORDER BY updated_ms DESC LIMIT {most}"))?;
        let records = query.query_map(values, |row| Ok(self.parse(row.get_ref(0)?)))?;
        Ok(records.filter_map(Result::transpose).collect::<Result<_, _>>()?)
    }

    /// None stands for an incident that is gone.
    pub fn save_incidents<'a>(
        &mut self,
        incidents: impl Iterator<Item = (&'a String, &'a Option<Incident>)>,
    ) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for (id, incident) in incidents {
            match incident {
                Some(it) => put(&transaction, "incidents", (id, it.open, WallTime(it.last_seen_ms)), it)?,
                None => drop(transaction.execute("DELETE FROM incidents WHERE id = ?", [id])?),
            }
        }
        Ok(transaction.commit()?)
    }

    /// The latest first, and one more than the limit if there is one. Unless a daemon `is_running`, none is open any longer.
    pub fn incidents(&self, Period { since, until, id, limit }: &Period, is_running: bool) -> Result<Vec<Incident>> {
        let test = "(is_open OR updated_ms >= ?1) AND (?2 IS NULL OR NOT json_valid(record) OR record ->> 'start_ms' <= ?2) \
             AND (?3 IS NULL OR id = ?3)";
        let mut found: Vec<Incident> =
            self.rows("incidents", test, params![since.0, until.map(|it| it.0), id], limit + 1)?;
        found.iter_mut().for_each(|incident| incident.open &= is_running);
        found.retain(|incident| incident.open || incident.last_seen_ms >= since.0);
        Ok(found)
    }

    pub fn save_policies(&mut self, seen: &[PolicyRecord]) -> Result<()> {
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        for new in seen {
            let old = self.rows::<PolicyRecord>("policies", "id = ?", [new.id()], 1)?.pop();
            let record = old.map_or_else(|| new.clone(), |old| old.updated(new.clone()));
            put(&transaction, "policies", (&new.id(), false, new.last_call), &record)?;
        }
        Ok(transaction.commit()?)
    }

    pub fn policies(&self) -> Result<Vec<PolicyRecord>> {
        self.rows("policies", "true", [], MOST_POLICIES)
    }

    /// Those that are active.
    pub fn silences(&self) -> Result<Vec<Silence>> {
        let mut active: Vec<Silence> =
            self.rows("silences", "updated_ms > ?", [WallTime::now().0], usize::from(u16::MAX))?;
        active.sort_by_key(|silence| silence.id);
        Ok(active)
    }

    /// For a history that has been begun anew while they were in force.
    pub fn restore_silences(&self, silences: &[Silence]) -> Result<()> {
        let is_empty: bool = self.connection.query_row("SELECT count(*) = 0 FROM silences", [], |row| row.get(0))?;
        let mut missing = silences.iter().filter(|_| is_empty);
        missing.try_for_each(|it| put(&self.connection, "silences", (&it.id.to_string(), false, it.until), it))
    }

    /// Gives the silences that are then active. A change is on the disk when this returns.
    pub fn order_silence(folder: &Path, order: SilenceOrder) -> Result<Vec<Silence>> {
        let history = Self::connect(&path(folder), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        history.connection.execute_batch("PRAGMA synchronous = FULL")?;
        let transaction = Transaction::new_unchecked(&history.connection, TransactionBehavior::Immediate)?;
        let latest = "updated_ms > ? OR id = (SELECT max(cast(id AS INTEGER)) FROM silences)";
        let known = history.rows("silences", latest, [WallTime::now().0], usize::from(u16::MAX))?;
        if let Some(silence) = order.apply(&known, WallTime::now())? {
            put(&transaction, "silences", (&silence.id.to_string(), false, silence.until), &silence)?;
        }
        transaction.commit()?;
        history.silences()
    }
}
