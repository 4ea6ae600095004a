//! A list that a command prints.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

pub struct Program {
    /// The program and its arguments. No shell reads them.
    pub arguments: Vec<String>,
    pub folder: PathBuf,
    pub timeout: Duration,
}

impl Program {
    /// Without the arguments, which may hold a password.
    pub fn describe(&self) -> String {
        format!("the output of {}", self.arguments[0])
    }

    /// Its standard error goes to ours.
    pub fn read(&self, read: impl FnOnce(&mut dyn Read) -> Result<()>) -> Result<()> {
        let name = &self.arguments[0];
        let mut command =
            Command::new(if name.contains('/') { self.folder.join(name) } else { name.into() });
        command
            .args(&self.arguments[1..])
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        let mut child = command.process_group(0).spawn().context("cannot run it")?;
        let group = Pid::from_raw(child.id().cast_signed());
        let (finished, is_finished) = mpsc::channel::<()>();
        let watchdog = move || {
            is_finished.recv_timeout(self.timeout) == Err(RecvTimeoutError::Timeout)
                && killpg(group, Signal::SIGKILL).is_ok()
        };
        let (result, status, timed_out) = std::thread::scope(|scope| {
            let watchdog = scope.spawn(watchdog);
            let result = read(&mut child.stdout.take().expect("it is piped"));
            if result.is_err() {
                killpg(group, Signal::SIGKILL).ok();
            }
            let status = child.wait();
            drop(finished);
            (result, status, watchdog.join().unwrap_or_default())
        });
        ensure!(!timed_out, "it did not finish within its timeout of {:?}", self.timeout);
        result?;
        let status = status?;
        ensure!(status.success(), "it failed ({status})");
        Ok(())
    }
}
