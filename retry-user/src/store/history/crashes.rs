//! What was acknowledged is there after a crash, what was not is there whole or not at all, and the next start goes on.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use bytesize::ByteSize;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use retry_core::Span;
use retry_core::incidents::Incident;
use rustix::fs::inotify;

use super::*;

/// The model: the latest of each kind of row with each id.
#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    findings: BTreeMap<String, Record>,
    incidents: BTreeMap<String, Incident>,
    policies: BTreeMap<String, PolicyRecord>,
}

/// What is saved in one commit.
#[derive(Clone, Debug)]
enum Batch {
    Findings(Vec<Record>),
    /// None is one that is gone.
    Incidents(BTreeMap<String, Option<Incident>>),
    Policies(Vec<PolicyRecord>),
}

#[derive(Clone, Debug)]
enum Step {
    Save(Batch),
    /// Those that are not open and are older than this go.
    Prune(i64),
    FillDisk(bool),
    Restart,
    Crash,
    /// The power fails with only this much of a save written.
    CrashWhileSaving(Batch, Index),
}

fn record(id: u32, version: i64, is_open: bool, size: usize) -> Record {
    let state = if is_open { State::Open } else { State::Cleared };
    let mut record = Record { state, updated: WallTime(version), ..Record::sample(&id.to_string()) };
    record.finding.evidence = "e".repeat(size);
    record
}

fn incident(id: u32, version: i64, open: bool, size: usize) -> (String, Option<Incident>) {
    let mut incident = Incident::default();
    (incident.id, incident.last_seen_ms, incident.open) = (id.to_string(), version, open);
    incident.root.target = "t".repeat(size);
    (id.to_string(), (version > 0).then_some(incident))
}

fn policy(id: u32, version: i64, size: usize) -> PolicyRecord {
    let mut record = PolicyRecord { last_call: WallTime(version), ..PolicyRecord::default() };
    (record.policy.service, record.policy.scope) = (id.to_string(), Some("s".repeat(size)));
    record
}

fn batch() -> impl Strategy<Value = Batch> {
    let one = (0..12_u32, 0..10_i64, any::<bool>(), prop::sample::select(vec![0, 3000, 30_000]));
    (0..3, prop::collection::vec(one, 1..5)).prop_map(|(kind, rows)| match kind {
        0 => Batch::Findings(rows.iter().map(|it| record(it.0, it.1, it.2, it.3)).collect()),
        1 => Batch::Incidents(rows.iter().map(|it| incident(it.0, it.1, it.2, it.3)).collect()),
        _ => Batch::Policies(rows.iter().map(|it| policy(it.0, it.1, it.3)).collect()),
    })
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => batch().prop_map(Step::Save),
        1 => (0..10_i64).prop_map(Step::Prune),
        1 => any::<bool>().prop_map(Step::FillDisk),
        1 => Just(Step::Restart),
        1 => Just(Step::Crash),
        3 => (batch(), any::<Index>()).prop_map(|(batch, cut)| Step::CrashWhileSaving(batch, cut)),
    ]
}

fn findings(folder: &Path) -> BTreeMap<String, Record> {
    let all = History::read(folder, &Filter::EVERYTHING, true).unwrap().records;
    all.into_iter().map(|it| (it.id.clone(), it)).collect()
}

fn contents(folder: &Path) -> Model {
    let period = Period { limit: 100, ..Period::default() };
    let incidents = History::query(folder, |history| history.incidents(&period, true)).unwrap().records;
    let policies = History::query(folder, History::policies).unwrap().records;
    Model {
        findings: findings(folder),
        incidents: incidents.into_iter().map(|it| (it.id.clone(), it)).collect(),
        policies: policies.into_iter().map(|it| (it.id(), it)).collect(),
    }
}

fn save(history: &mut History, batch: &Batch) -> Result<()> {
    match batch {
        Batch::Findings(records) => history.save(records.iter()),
        Batch::Incidents(incidents) => history.save_incidents(incidents.iter()),
        Batch::Policies(records) => history.save_policies(records),
    }
}

fn with(model: &Model, batch: &Batch) -> Model {
    let mut model = model.clone();
    match batch.clone() {
        Batch::Findings(records) => model.findings.extend(records.into_iter().map(|it| (it.id.clone(), it))),
        Batch::Incidents(incidents) => {
            model.incidents.retain(|id, _| !incidents.contains_key(id));
            model.incidents.extend(incidents.into_iter().filter_map(|(id, it)| Some((id, it?))));
        }
        Batch::Policies(records) => {
            for new in records {
                model.policies.entry(new.id()).and_modify(|old| *old = old.updated(new.clone())).or_insert(new);
            }
        }
    }
    model
}

fn interrupted(mut model: Model) -> Model {
    model.findings.values_mut().filter(|it| it.state == State::Open).for_each(|it| it.state = State::Interrupted);
    model.incidents.values_mut().for_each(|it| it.open = false);
    model
}

/// The database and its journal. The index of the journal is lost with the memory.
fn files(folder: &Path) -> [Vec<u8>; 2] {
    [FILE, "history.db-wal"].map(|name| fs::read(folder.join(name)).unwrap_or_default())
}

/// In memory, since every commit is flushed.
fn folder_with([database, journal]: [Vec<u8>; 2]) -> tempfile::TempDir {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    fs::write(path(folder.path()), database)
        .and_then(|()| fs::write(folder.path().join("history.db-wal"), journal))
        .unwrap();
    folder
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn history_follows_its_model_through_dirty_restarts(steps in prop::collection::vec(step(), 1..16)) {
        let mut folder = folder_with(Default::default());
        let (mut history, mut model, mut is_full) = (History::open(folder.path()).unwrap(), Model::default(), false);
        for step in steps {
            let (left, allowed) = match step {
                Step::Save(batch) => {
                    let is_saved = save(&mut history, &batch).is_ok();
                    prop_assert!(is_saved || is_full);
                    (None, vec![if is_saved { with(&model, &batch) } else { model }])
                }
                Step::Prune(oldest) => {
                    history.prune(&config::History { max_age: Span::ZERO, max_size: ByteSize::gib(1) }, WallTime(oldest)).unwrap();
                    model.findings.retain(|_, it| it.state == State::Open || it.updated.0 >= oldest);
                    model.incidents.retain(|_, it| it.open || it.last_seen_ms >= oldest);
                    model.policies.retain(|_, it| it.last_call.0 >= oldest);
                    (None, vec![model])
                }
                Step::FillDisk(fills) => {
                    is_full = fills;
                    history.connection.pragma_update(None, "max_page_count", if fills { 1 } else { 1 << 30 }).unwrap();
                    (None, vec![model])
                }
                Step::Restart => {
                    history.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
                    (Some(files(folder.path())), vec![model])
                }
                Step::Crash => (Some(files(folder.path())), vec![model]),
                Step::CrashWhileSaving(batch, cut) => {
                    // Without a checkpoint only the journal changes, from its start on.
                    history.connection.execute_batch("PRAGMA wal_autocheckpoint = 0").unwrap();
                    let [_, before] = files(folder.path());
                    drop(save(&mut history, &batch));
                    let [database, after] = files(folder.path());
                    let same = before.iter().zip(&after).take_while(|(a, b)| a == b).count();
                    let cut = same + cut.index(after.len() - same + 1);
                    let journal = [&after[..cut], before.get(cut..).unwrap_or_default()].concat();
                    (Some([database, journal]), vec![with(&model, &batch), model])
                }
            };
            let has_restarted = left.is_some();
            if let Some(left) = left {
                folder = folder_with(left);
                (history, is_full) = (History::open(folder.path()).unwrap(), false);
            }
            model = contents(folder.path());
            let allowed: Vec<_> = allowed.into_iter().map(|it| if has_restarted { interrupted(it) } else { it }).collect();
            prop_assert!(allowed.contains(&model));
        }
    }
}

#[test]
fn a_crash_while_the_database_is_made_leaves_an_empty_history() {
    let (making, left) = (folder_with(Default::default()), folder_with(Default::default()));
    let connection = Connection::open(path(making.path())).unwrap();
    connection
        .execute_batch(&format!("BEGIN; {}", MIGRATIONS.concat()))
        .and_then(|()| connection.cache_flush())
        .unwrap();
    for name in [FILE, "history.db-journal"] {
        fs::copy(making.path().join(name), left.path().join(name)).unwrap();
    }
    assert_eq!(contents(left.path()), Model::default());
    History::open(left.path()).unwrap().save([record(1, 1, true, 0)].iter()).unwrap();
    assert_eq!(findings(left.path()).len(), 1);
}

#[test]
fn a_crash_at_any_point_of_the_migration_loses_no_finding() {
    let old = fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/history-1.db")).unwrap();
    let folder = folder_with([old.clone(), Vec::new()]);
    let before = interrupted(contents(folder.path()));
    let _migrated = History::open(folder.path()).unwrap();
    let [database, journal] = files(folder.path());
    assert!(database == old && !journal.is_empty(), "the migration should be in the journal alone");
    for cut in (0..journal.len()).step_by(1000) {
        let left = folder_with([old.clone(), journal[..cut].to_vec()]);
        assert_eq!(interrupted(contents(left.path())), before);
        assert_eq!(History::open(left.path()).unwrap().format().unwrap(), VERSION);
        assert_eq!(contents(left.path()), before);
    }
}

/// Closing the watch takes milliseconds, so that is left to the caller.
fn await_a_write(folder: &Path) -> fs::File {
    let mut watch = fs::File::from(inotify::init(inotify::CreateFlags::CLOEXEC).unwrap());
    inotify::add_watch(&watch, folder, inotify::WatchFlags::MODIFY).unwrap();
    assert!(watch.read(&mut [0; 1024]).unwrap() > 0);
    watch
}

/// This starts itself again as the writer, which saves three records at a time and prints each version that it has saved.
#[test]
fn a_writer_that_is_killed_at_any_moment_loses_nothing_that_it_acknowledged() {
    const FOLDER: &str = "HISTORY_TO_WRITE";
    if let Some(folder) = std::env::var_os(FOLDER).map(PathBuf::from) {
        println!("\nstarting");
        let mut history = History::open(&folder).unwrap();
        for version in (findings(&folder).values().next().map_or(1, |it| it.updated.0 + 1)..).take(10_000) {
            history.save([0, 1, 2].map(|id| record(id, version, true, 40_000)).iter()).unwrap();
            println!("{version}");
        }
        return;
    }
    let (mut folder, mut most_acknowledged) = (folder_with(Default::default()), 0);
    let name = std::thread::current().name().unwrap().to_owned();
    for round in 0..120 {
        if round % 6 == 0 {
            folder = folder_with(Default::default());
        }
        let mut writer = Command::new(std::env::current_exe().unwrap());
        writer.args(["--exact", "--nocapture", &name]).env(FOLDER, folder.path()).stdout(Stdio::piped());
        let mut writer = writer.spawn().unwrap();
        let mut lines = BufReader::new(writer.stdout.take().unwrap()).lines().map_while(Result::ok);
        // The first kills of each folder fall while the database is being made. The others wait for a save.
        let first = lines
            .find(|line| if round % 6 < 2 { line == "starting" } else { line.parse::<i64>().is_ok() })
            .expect("it did not go on");
        // Chance alone seldom falls between the writes of one commit.
        let watch = (round % 6 > 3).then(|| await_a_write(folder.path()));
        std::thread::sleep(Duration::from_micros(if watch.is_some() { 0 } else { round * 37 }));
        writer.kill().and_then(|()| writer.wait()).unwrap();
        let acknowledged =
            [first].into_iter().chain(lines).filter_map(|line| line.parse::<i64>().ok()).last().unwrap_or(0);
        most_acknowledged = acknowledged.max(most_acknowledged);
        // As `findings` reads it, before any writer has mended it.
        let versions: Vec<_> = findings(folder.path()).values().map(|it| it.updated.0).collect();
        let latest = versions.first().copied().unwrap_or(0);
        assert!(
            latest >= acknowledged && (latest == 0 || versions == [latest; 3]),
            "{versions:?} after {acknowledged}"
        );
    }
    assert!(most_acknowledged > 0);
}
