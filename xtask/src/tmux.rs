//! A terminal to run the live view in.

use std::time::Instant;

use anyhow::{Result, ensure};
use xshell::{Shell, TempDir, cmd};

/// A server of our own, which ends with its program as this is dropped.
pub struct Tmux<'a> {
    shell: &'a Shell,
    folder: TempDir,
}

impl<'a> Tmux<'a> {
    pub fn start(shell: &'a Shell, (width, height): (u16, u16), command: &str) -> Result<Self> {
        let tmux = Self { shell, folder: shell.create_temp_dir()? };
        tmux.run(&[
            "-f",
            "/dev/null",
            "new-session",
            "-d",
            "-x",
            &width.to_string(),
            "-y",
            &height.to_string(),
            command,
        ])?;
        Ok(tmux)
    }

    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        let socket = self.folder.path().join("socket");
        Ok(cmd!(self.shell, "tmux -u -S {socket} {arguments...}").env_remove("NO_COLOR").quiet().read()?)
    }

    pub fn wait_for(&self, words: &str) -> Result<()> {
        let began = Instant::now();
        while !self.run(&["capture-pane", "-p"])?.contains(words) {
            ensure!(began.elapsed().as_secs() < 60, "the screen never showed {words:?}");
            std::thread::sleep(began.elapsed() / 20);
        }
        Ok(())
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.run(&["kill-server"]);
    }
}
