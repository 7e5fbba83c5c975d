//! The hook for Go, which only `inject` loads. `go -overlay` compiles it into a copy of a few files of the standard library.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{PARENT, write_file};

/// The files that are added, by their paths in the standard library. Only the first holds more than glue.
const ADDED: [(&str, &str); 5] = [
    ("internal/retryscope/hook.go", include_str!("../go/hook.go")),
    (
        "runtime/retryscope.go",
        // The poller may be asleep until a time that has been skipped.
        r#"package runtime
        var RetryscopeSkipped int64
        var RetryscopeShortener func(int64) int64
        func RetryscopeShorten(asked int64) int64 {
            if RetryscopeShortener == nil { return asked }
            left := RetryscopeShortener(asked)
            if left != asked && netpollinited() { netpollBreak() }
            return left
        }"#,
    ),
    (
        "time/retryscope.go",
        r#"package time
        import ("internal/retryscope"; "runtime")
        func init() { runtime.RetryscopeShortener = retryscope.Shortener(&runtime.RetryscopeSkipped) }
        func shortened(d Duration) Duration { return Duration(runtime.RetryscopeShorten(int64(d))) }
        func Now() Time {
            date := retryscope.SkippedInTest()
            now := realNow().Add(Duration(date))
            if now.wall&hasMonotonic != 0 { now.ext += runtime.RetryscopeSkipped - date }
            return now
        }"#,
    ),
    (
        "testing/retryscope.go",
        r#"package testing
        import ("internal/retryscope"; "os")
        var takesTurns = retryscope.TakeTurn(os.Args[0])
        func runInTurn(t *T, fn func(*T)) {
            if t.level != 1 { fn(t); return }
            retryscope.RunTest(t, func() { fn(t) })
        }"#,
    ),
    (
        "crypto/tls/retryscope.go",
        r#"package tls
        import ("crypto/x509"; "os")
        func withAuthority(roots *x509.CertPool) *x509.CertPool {
            authority, err := os.ReadFile(os.Getenv("RETRYSCOPE_AUTHORITY"))
            if roots == nil || err != nil { return roots }
            roots = roots.Clone()
            roots.AppendCertsFromPEM(authority)
            return roots
        }"#,
    ),
];

/// In each file, what is found and what takes its place. `$` stands for the former. No line moves.
const CHANGED: [(&str, &[(&str, &str)]); 7] = [
    ("runtime/timestub.go", &[("nsec, nanotime()", "nsec, nanotime1()")]),
    ("runtime/time_nofake.go", &[("return nanotime1()", "$ + RetryscopeSkipped")]),
    ("runtime/time.go", &[("func timeSleep(ns int64) {", "$ ns = RetryscopeShorten(ns)")]),
    ("time/time.go", &[("func Now() Time {", "func realNow() Time {")]),
    (
        "time/sleep.go",
        &[
            ("func NewTimer(d Duration) *Timer {", "$ d = shortened(d)"),
            ("func (t *Timer) Reset(d Duration) bool {", "$ d = shortened(d)"),
        ],
    ),
    (
        "testing/testing.go",
        &[
            ("\n\tfn(t)\n", "\n\trunInTurn(t, fn)\n"),
            ("func (t *T) Parallel() {", "$ if takesTurns { return }"),
            // A clock that is put forward would set it off.
            ("func (m *M) startAlarm() time.Time {", "$ if takesTurns { *timeout = 0 }"),
        ],
    ),
    ("crypto/tls/handshake_client.go", &[(" c.config.RootCAs,", " withAuthority(c.config.RootCAs),")]),
];

/// The changed files, which are deleted when this is dropped. Go's own stay as they are.
pub struct Overlay {
    _folder: TempDir,
    flags: String,
}

impl Overlay {
    /// `go` runs the `go` that the command will, as its user.
    pub fn write(mut go: Command) -> Result<Self> {
        let said = go.args(["env", "GOROOT", "GOMODCACHE", "GOFLAGS"]).output().context("cannot run `go env`")?.stdout;
        let said = String::from_utf8_lossy(&said);
        let [root, cache, flags] = said.lines().collect::<Vec<_>>()[..] else { anyhow::bail!("`go env` has failed") };
        ensure!(
            cache.is_empty() || !Path::new(root).starts_with(cache),
            "Go allows none in a toolchain that it has downloaded; install that version"
        );
        ensure!(!flags.contains("-overlay"), "GOFLAGS has an -overlay already; take it out");
        let source = Path::new(root).join("src");
        let folder = tempfile::Builder::new().prefix("retryscope-go-").tempdir_in(PARENT)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        let changed = CHANGED.into_iter().map(|(name, changes)| {
            let text = fs::read_to_string(source.join(name)).unwrap_or_default();
            ensure!(
                changes.iter().all(|(old, _)| text.contains(old)),
                "this version's {name} is not known; upgrade retryscope"
            );
            Ok((name, changes.iter().fold(text, |text, (old, new)| text.replace(old, &new.replace('$', old)))))
        });
        let mut replaced = serde_json::Map::new();
        for file in changed.chain(ADDED.map(|(name, text)| Ok((name, text.to_owned())))) {
            let ((name, text), path) = (file?, folder.path().join(format!("{}.go", replaced.len())));
            write_file(&path, text.as_bytes())?;
            replaced.insert(source.join(name).to_string_lossy().into(), path.to_string_lossy().into());
        }
        let list = folder.path().join("overlay.json");
        write_file(&list, serde_json::json!({ "Replace": replaced }).to_string().as_bytes())?;
        // A result from the cache would reach no peer.
        Ok(Self { flags: format!("{flags} -overlay={} -count=1 -vet=off", list.display()), _folder: folder })
    }

    /// Has every `go` that a command starts build with it.
    pub fn load_into(&self, command: &mut Command) {
        command.env("GOFLAGS", self.flags.trim_start());
    }
}
