//! The stack's services: where each listens, whom it calls and how it is started.
//!
//! ```text
//! users → edge → gateway → catalog ──────────→ stock      catalog and shop also use redis,
//!              → shop → checkout → orders ───→ stock      and shop and orders use postgres
//! events → kafka → events → rabbit → mail
//! ```

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::folder::Folder;

/// The services use Debian's interpreters, whatever comes first on the `PATH`.
pub const PROGRAMS: &[(&str, &str)] = &[
    ("go", "golang-go"),
    ("ip", "iproute2"),
    ("openssl", "openssl"),
    ("setpriv", "util-linux"),
    ("unshare", "util-linux"),
    ("/usr/bin/gunicorn", "gunicorn"),
    ("/usr/bin/javac", "default-jdk-headless"),
    ("/usr/bin/node", "nodejs"),
    ("/usr/bin/redis-server", "redis-server"),
    ("/usr/lib/postgresql", "postgresql"),
    ("/usr/lib/python3/dist-packages/aiohttp", "python3-aiohttp"),
    ("/usr/lib/python3/dist-packages/flask", "python3-flask"),
    ("/usr/lib/python3/dist-packages/psycopg2", "python3-psycopg2"),
    ("/usr/lib/python3/dist-packages/redis", "python3-redis"),
    ("/usr/lib/python3/dist-packages/requests", "python3-requests"),
    ("/usr/sbin/nginx", "nginx-light"),
    ("/usr/share/java/postgresql.jar", "libpostgresql-jdbc-java"),
];

/// The user and the group that the services run as.
pub const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Edge,
    Gateway,
    Catalog,
    Shop,
    Checkout,
    Orders,
    Stock,
    Redis,
    Postgres,
    Rabbit,
    Kafka,
}

use Service::{Catalog, Checkout, Edge, Gateway, Kafka, Orders, Postgres, Rabbit, Redis, Shop, Stock};

impl Service {
    /// Each comes after all that it calls.
    pub const ALL: [Self; 11] = [Kafka, Rabbit, Postgres, Redis, Stock, Orders, Checkout, Shop, Catalog, Gateway, Edge];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// As its callers' logs and the daemon write it. `nginx.conf` repeats the edge's and the shop's.
    pub fn address(self) -> &'static str {
        match self {
            Edge => "127.0.0.1:8080",
            Gateway => "127.0.0.1:8081",
            Catalog => "127.0.0.1:8082",
            Shop => "unix:run/shop.sock",
            Checkout => "127.0.0.1:8083",
            Orders => "127.0.0.1:8084",
            Stock => "127.0.0.1:8085",
            Redis => "127.0.0.1:6379",
            Postgres => "127.0.0.1:5432",
            Rabbit => "127.0.0.1:5672",
            Kafka => "127.0.0.1:9092",
        }
    }

    /// The service to which its retry policy applies.
    pub fn upstream(self) -> Option<Self> {
        match self {
            Edge => Some(Gateway),
            Gateway => Some(Catalog),
            Shop => Some(Checkout),
            Checkout => Some(Orders),
            Catalog | Orders => Some(Stock),
            Stock | Redis | Postgres | Rabbit | Kafka => None,
        }
    }

    pub fn is_listening(self, folder: &Folder) -> bool {
        match self.address().strip_prefix("unix:") {
            Some(path) => folder.path().join(path).exists(),
            None => TcpStream::connect(self.address()).is_ok(),
        }
    }

    pub fn command(self, folder: &Folder) -> Result<Command> {
        let line = match self {
            Edge => format!("nginx -e stderr -p {}/ -c programs/nginx.conf", folder.path().display()),
            Gateway => "node programs/gateway.js".into(),
            Catalog => "python3 programs/catalog.py".into(),
            Shop => format!("gunicorn --workers 2 --threads 16 --pythonpath programs -b {} shop:app", self.address()),
            Checkout | Stock => format!("programs/{}", self.name()),
            Orders => "java -Xmx64m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData \
                       -cp programs:/usr/share/java/postgresql.jar Orders"
                .into(),
            Rabbit => "env -C run sh ../programs/rabbit.sh 5672".into(),
            Kafka => "env -C run KAFKA=../programs/kafka sh ../programs/kafka/broker.sh 9092".into(),
            Redis => "redis-server --bind 127.0.0.1 --dir run".into(),
            Postgres => format!(
                "{}/postgres -D run/postgres -h 127.0.0.1 -p 5432 -F -k {}/run \
                 -c ssl=on -c ssl_cert_file=../cert.pem -c ssl_key_file=../key.pem \
                 -c shared_buffers=16MB -c dynamic_shared_memory_type=sysv",
                postgres_folder()?.display(),
                folder.path().display(),
            ),
        };
        let mut command = unprivileged(&line, &folder.control(&self.name()));
        command.env("LISTEN", self.address()).envs(self.upstream().map(|upstream| ("UPSTREAM", upstream.address())));
        command.env("REDIS", Redis.address()).env("POSTGRES", Postgres.address());
        Ok(command)
    }
}

pub fn users(folder: &Folder, longest: Duration) -> Command {
    let line = format!("python3 programs/users.py {}", longest.as_secs());
    let mut command = unprivileged(&line, &folder.control("users"));
    command.env("UPSTREAM", Edge.address());
    command
}

/// The programs that no user waits for, with their names. They share one control file.
pub fn jobs(folder: &Folder) -> [(&'static str, Command); 3] {
    let mail = "python3 -m celery -A mail worker --concurrency 2";
    [("reports", "python3 programs/reports.py"), ("mail", mail), ("events", "python3 programs/events.py")].map(
        |(name, line)| {
            let mut command = unprivileged(line, &folder.control("jobs"));
            command.env("POSTGRES", Postgres.address()).env("RABBIT", Rabbit.address()).env("KAFKA", Kafka.address());
            command.env("PYTHONPATH", "programs");
            (name, command)
        },
    )
}

pub fn flood(folder: &Folder) -> Command {
    unprivileged("python3 programs/flood.py", &folder.control("jobs"))
}

/// The signal stops it even if we are killed.
fn unprivileged(line: &str, control: &Path) -> Command {
    let mut command = Command::new("setpriv");
    command.args(as_nobody()).arg("--pdeathsig=INT").args(line.split_whitespace()).env("CONTROL", control);
    command
}

/// Flags for `setpriv`.
pub fn as_nobody() -> [String; 3] {
    [format!("--reuid={NOBODY}"), format!("--regid={NOBODY}"), "--clear-groups".into()]
}

/// Debian keeps the server's programs off the `PATH`, in a folder for each version.
pub fn postgres_folder() -> Result<PathBuf> {
    let folders = fs::read_dir("/usr/lib/postgresql")?.flatten().map(|version| version.path().join("bin"));
    folders.filter(|folder| folder.join("initdb").exists()).max().context("install postgresql, then run this again")
}
