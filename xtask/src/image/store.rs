//! Builds images with Buildah, in a store apart from the user's own. Where no registry can be reached, the Dockerfile's base
//! images are made here from Debian's packages and this machine's Rust.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::host;
use crate::vm::{Debian, Machine};

const DOCKERFILE: &str = "packaging/Dockerfile";
const TAG: &str = concat!("docker.io/library/retryscope:", env!("CARGO_PKG_VERSION"));
/// A base image that was made here has this label.
const STAND_IN: &str = "retryscope.stand-in";

pub struct Store<'a> {
    shell: &'a Shell,
    folder: PathBuf,
    output: PathBuf,
}

impl<'a> Store<'a> {
    pub fn open(shell: &'a Shell) -> Result<Self> {
        host::require(shell, &[("buildah", "buildah"), ("mmdebstrap", "mmdebstrap"), ("cpio", "cpio")])?;
        let output = shell.create_dir(host::target_folder(shell)?.join("image"))?;
        Ok(Self { shell, folder: shell.create_dir(host::cache(shell)?.join("images"))?, output })
    }

    /// The `vfs` driver works on any file system.
    fn buildah(&self) -> Cmd<'a> {
        let (sudo, folder) = (host::sudo(), &self.folder);
        cmd!(self.shell, "env {sudo...} buildah --root {folder}/root --runroot {folder}/run --storage-driver vfs")
    }

    /// An image of folders and tar files, each with where it goes.
    fn assemble(&self, name: &str, parts: &[(&Path, &str)], settings: &[String]) -> Result<()> {
        let container = self.buildah().args(["from", "scratch"]).read()?;
        for (part, place) in parts {
            self.buildah().args(["add", "--quiet", &container]).arg(part).arg(place).run()?;
        }
        self.buildah().arg("config").args(settings).arg(&container).run()?;
        Ok(self.buildah().args(["commit", "--quiet", "--rm", &container, name]).run()?)
    }

    fn save(&self, name: &str, archive: &Path) -> Result<()> {
        self.shell.remove_path(archive)?;
        Ok(self
            .buildah()
            .args(["push", "--quiet", name, &format!("docker-archive:{}:{name}", archive.display())])
            .run()?)
    }

    fn cargo_home(&self) -> Result<String> {
        let usual = || self.shell.var("HOME").map(|home| format!("{home}/.cargo"));
        Ok(self.shell.var("CARGO_HOME").or_else(|_| usual())?)
    }

    /// Says whether it is a stand-in.
    fn obtain(&self, base: &str) -> Result<bool> {
        let inspect = || self.buildah().args(["inspect", "--type=image", base]).quiet().ignore_stderr().read();
        if inspect().is_err() && self.buildah().args(["pull", "--quiet", base]).run().is_err() {
            eprintln!("xtask: {base} cannot be pulled, so a stand-in is made");
            self.make_stand_in(base)?;
        }
        Ok(inspect()?.contains(STAND_IN))
    }

    fn make_stand_in(&self, base: &str) -> Result<()> {
        let (shell, is_rust) = (self.shell, base.contains("/rust:"));
        let (scratch, compiler) = (shell.create_temp_dir()?, is_rust.then_some("--include=gcc,libc6-dev"));
        let (system, sudo) = (scratch.path().join("system.tar"), host::sudo());
        cmd!(shell, "env {sudo...} mmdebstrap --quiet --variant=essential {compiler...} bookworm {system}").run()?;
        let mut settings =
            vec![format!("--label={STAND_IN}=true"), "--env=PATH=/usr/local/bin:/usr/bin:/usr/sbin".into()];
        let toolchain = PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?);
        let (programs, libraries) = (toolchain.join("bin"), toolchain.join("lib"));
        let mut parts = vec![(system.as_path(), "/")];
        if is_rust {
            parts.extend([(programs.as_path(), "/usr/local/bin"), (&libraries, "/usr/local/lib")]);
            // Crates come from this machine's own copies, and what was compiled is kept for the next build.
            let variables =
                [&format!("CARGO_HOME={}", self.cargo_home()?), "CARGO_NET_OFFLINE=true", "CARGO_TARGET_DIR=/cache"];
            settings.extend(variables.map(|variable| format!("--env={variable}")));
        }
        self.assemble(base, &parts, &settings)
    }

    /// Gives the image's archive.
    pub fn build_retryscope(&self) -> Result<PathBuf> {
        let (shell, dockerfile) = (self.shell, self.shell.read_file(DOCKERFILE)?);
        let bases = dockerfile.lines().filter_map(|line| line.strip_prefix("FROM ")?.split(' ').next());
        let stand_ins = bases.map(|base| self.obtain(base)).collect::<Result<Vec<_>>>()?;
        let commit = cmd!(shell, "git rev-parse HEAD").read()?;
        let mut build =
            self.buildah().args(["build", "--isolation=chroot", "--pull-never", "--file", DOCKERFILE, "--tag", TAG]);
        if *stand_ins.first().context("the Dockerfile has no FROM")? {
            // This downloads and unpacks every crate.
            cmd!(shell, "cargo metadata --locked --format-version 1").ignore_stdout().run()?;
            let (crates, cache) = (self.cargo_home()?, shell.create_dir(self.output.join("cache"))?);
            build =
                build.args([format!("--volume={crates}:{crates}:ro"), format!("--volume={}:/cache", cache.display())]);
        }
        build.arg(format!("--build-arg=RETRYSCOPE_COMMIT={commit}")).arg(".").run()?;
        let archive = self.output.join("retryscope.tar");
        self.save(TAG, &archive)?;
        self.buildah().args(["rmi", "--prune"]).ignore_stdout().run()?;
        Ok(archive)
    }

    /// Adds `workload.tar` and `pause.tar` to a folder: a Python service with a retry bug, and what holds a pod's namespaces.
    pub fn build_workload(&self, into: &Path) -> Result<()> {
        let (shell, scratch) = (self.shell, self.shell.create_temp_dir()?);
        let (root, userland) = (scratch.path(), Debian::of(shell, Machine::native()?)?.userland()?);
        cmd!(shell, "cpio --quiet --extract --directory {root}").stdin(userland).run()?;
        shell.copy_file("xtask/guest/billing.py", shell.create_dir(root.join("app"))?)?;
        cmd!(shell, "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=guest -days 3650")
            .args(["-addext", "subjectAltName=IP:127.0.0.1", "-keyout"])
            .args([root.join("app/key.pem"), "-out".into(), root.join("app/cert.pem")])
            .ignore_stderr()
            .run()?;
        let busybox = root.join("bin/busybox");
        for (name, part, program) in [
            ("workload", (root, "/"), r#"["/usr/bin/python3", "/app/billing.py"]"#),
            ("pause", (&busybox, "/busybox"), r#"["/busybox", "sleep", "inf"]"#),
        ] {
            let tag = format!("localhost/{name}:1");
            self.assemble(&tag, &[part], &[format!("--entrypoint={program}")])?;
            self.save(&tag, &into.join(format!("{name}.tar")))?;
        }
        Ok(())
    }
}
