//! Real servers on port 8080 of a lab. They are not observed.

use std::net::TcpStream;

use crate::harness::{Lab, Run};
use crate::site::{Background, eventually};

/// Debian's Python, which has Debian's client libraries.
pub const PEERS: &str = concat!("/usr/bin/python3 ", env!("CARGO_MANIFEST_DIR"), "/tests/e2e/peers.py");

impl Lab {
    #[track_caller]
    pub fn prepare(&self, script: &str) {
        let run = self.shell(&format!("set -e; {script}"));
        assert_eq!(run.status, Some(0), "{}{}", run.stdout, run.stderr);
    }

    pub fn serve(&self, command: &str) -> Background {
        let server = Background::shell(self, "server.log", command);
        eventually(command, || TcpStream::connect("127.0.0.1:8080").ok());
        server
    }

    /// A function of `peers.py`.
    pub fn peer_server(&self, call: &str) -> Background {
        self.certify();
        self.serve(&format!("{PEERS} {call}"))
    }

    pub fn peer(&self, call: &str) -> Run {
        self.observe(&format!("exec {PEERS} {call}"))
    }

    pub fn certify(&self) {
        self.prepare(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
             -keyout key.pem -out cert.pem; chown nobody key.pem",
        );
    }

    pub fn redis(&self) -> Background {
        self.serve("redis-server --port 8080 --unixsocket $PWD/redis.sock --save '' --user app on '>right' +@all")
    }

    /// `conflict()` fails three times, and so does the commit of an insert into `orders`.
    pub fn postgres(&self) -> Background {
        const AS_NOBODY: &str = "setpriv --reuid nobody --clear-groups --regid nogroup";
        const PROGRAMS: &str = "$(ls -d /usr/lib/postgresql/*/bin | tail -1)";
        self.certify();
        self.prepare(&format!(
            "{AS_NOBODY} {PROGRAMS}/initdb -D data --no-sync --no-locale --auth reject
             printf '%s scram-sha-256\\n' 'host all all 127.0.0.1/32' 'local all all' >data/pg_hba.conf
             {AS_NOBODY} {PROGRAMS}/postgres --single -D data -F -j postgres <<'SQL'
create role app superuser login password 'right';
create sequence tries;
create table orders (note text);
create function conflict(note text) returns int language plpgsql as
  $$ begin if nextval('tries') % 4 > 0 then raise serialization_failure; end if; return 1; end $$;
create function on_commit() returns trigger language plpgsql as $$ begin perform conflict(''); return null; end $$;
create constraint trigger late after insert on orders initially deferred for each row execute function on_commit();
SQL"
        ));
        let server = self.serve(&format!(
            "{AS_NOBODY} --pdeathsig QUIT {PROGRAMS}/postgres -D data -F -h 127.0.0.1 -p 8080 -k $PWD \
             -c ssl=on -c ssl_cert_file=../cert.pem -c ssl_key_file=../key.pem"
        ));
        eventually("PostgreSQL", || {
            self.shell("grep -q 'ready to accept' server.log").status.filter(|&status| status == 0)
        });
        server
    }

    /// `conflict()` fails three times, amid the rows of its result.
    pub fn mariadb(&self) -> Background {
        self.certify();
        let setup = "create database shop;\ncreate user app@'%' identified by 'right';\ngrant all on *.* to app@'%';\n\
             create sequence shop.tries;\n\
             create function shop.conflict(note text) returns int sql security invoker begin \
             if nextval(shop.tries) % 4 > 0 then signal sqlstate '40001' set mysql_errno = 1213; end if; return 1; end;\n";
        std::fs::write(self.path("setup.sql"), setup).unwrap();
        self.prepare(
            "mariadb-install-db --no-defaults --datadir=$PWD/data --user=root --skip-test-db --innodb-log-file-size=8M",
        );
        let server = self.serve(
            "/usr/sbin/mariadbd --no-defaults --datadir=$PWD/data --user=root --port=8080 --socket=$PWD/socket --skip-name-resolve \
             --innodb-log-file-size=8M --init-file=$PWD/setup.sql --ssl-cert=$PWD/cert.pem --ssl-key=$PWD/key.pem",
        );
        eventually("MariaDB", || {
            self.shell("grep -q 'ready for connections' server.log").status.filter(|&status| status == 0)
        });
        server
    }
}
