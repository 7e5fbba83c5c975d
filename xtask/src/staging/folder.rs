//! The stack's temporary folder: its built programs, its database, its control files and its logs.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use super::services::{self, NOBODY};

pub struct Folder {
    root: TempDir,
    keep: Option<PathBuf>,
}

impl Folder {
    /// The logs are copied into `keep` at the end, however the run ends.
    pub fn create(keep: Option<&Path>) -> Result<Self> {
        if let Some(keep) = keep {
            fs::create_dir_all(keep).with_context(|| format!("cannot create {}", keep.display()))?;
        }
        // Not under TMPDIR, which may be closed to the services or too long for a socket's path.
        let root = tempfile::Builder::new().prefix("retryscope-staging-").tempdir_in("/tmp")?;
        fs::set_permissions(&root, Permissions::from_mode(0o755))?;
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        for name in ["control", "logs", "run"] {
            fs::create_dir(root.path().join(name))?;
        }
        // All that the services write to, other than through their standard output.
        fs::write(root.path().join("logs/edge.access"), "")?;
        for name in ["logs/edge.access", "run"] {
            chown(root.path().join(name), Some(NOBODY), Some(NOBODY))?;
        }
        Ok(Self { root, keep: keep.map(Path::to_owned) })
    }

    pub fn install(&self, shell: &Shell, kafka: &Path) -> Result<()> {
        let (sources, programs) = (shell.current_dir().join("xtask/staging"), self.path().join("programs"));
        cmd!(shell, "cp -r --no-preserve=mode {sources} {programs}").quiet().run()?;
        cmd!(shell, "cp -r --no-preserve=mode {kafka} {programs}/kafka").quiet().run()?;
        shell.copy_file("xtask/kafka/broker.sh", programs.join("kafka"))?;
        let _inside = shell.push_dir(self.path());
        for name in ["checkout", "stock"] {
            cmd!(shell, "go build -o programs/{name} programs/{name}.go").quiet().run()?;
        }
        cmd!(shell, "/usr/bin/javac -Xlint:all -Werror programs/Orders.java").quiet().run()?;

        let (postgres, nobody) = (services::postgres_folder()?, &services::as_nobody());
        let initdb = cmd!(shell, "setpriv {nobody...} {postgres}/initdb -D run/postgres -U shop -A trust --no-sync");
        initdb.args(["--locale=C", "--encoding=UTF8"]).quiet().ignore_stdout().run()?;
        let rules = [
            "host all shop 127.0.0.1/32 trust",
            "hostssl all all 127.0.0.1/32 scram-sha-256",
            "local all all scram-sha-256",
        ];
        shell.write_file("run/postgres/pg_hba.conf", rules.join("\n"))?;
        cmd!(
            shell,
            "setpriv {nobody...} openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=staging"
        )
        .args(["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "run/key.pem", "-out", "run/cert.pem"])
        .quiet()
        .ignore_stderr()
        .run()?;
        let load = cmd!(shell, "setpriv {nobody...} {postgres}/postgres --single -F -D run/postgres");
        let load = load.args(["-c", "log_checkpoints=off", "postgres"]);
        Ok(load.stdin(shell.read_file("programs/schema.sql")?).quiet().ignore_stdout().run()?)
    }

    pub fn path(&self) -> &Path {
        self.root.path()
    }

    /// Also unique among the stacks on this machine.
    pub fn name(&self) -> String {
        self.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn logs(&self) -> PathBuf {
        self.path().join("logs")
    }

    pub fn control(&self, name: &str) -> PathBuf {
        self.path().join("control").join(name)
    }

    /// By renaming, so that a service never reads half a file.
    pub fn set_control(&self, name: &str, text: &str) -> Result<()> {
        fs::write(self.control("next"), text)?;
        Ok(fs::rename(self.control("next"), self.control(name))?)
    }

    fn copy_logs(&self, keep: &Path) -> Result<()> {
        for entry in fs::read_dir(self.logs())? {
            let entry = entry?;
            fs::copy(entry.path(), keep.join(entry.file_name()))?;
        }
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.keep.as_ref().map(|keep| self.copy_logs(keep)) {
            eprintln!("xtask: cannot keep the logs: {error:#}");
        }
    }
}
