//! Passes the listening sockets to a new process, so that an upgrade refuses no connection.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow};
use command_fds::{CommandFdExt, FdMapping};
use listenfd::ListenFd;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};

use crate::proxy::{Address, Listener};

/// The setting and address of each inherited socket, one on each line.
const NAMES: &str = "BLOOMGATE_LISTENERS";
const PREDECESSOR: &str = "BLOOMGATE_REPLACES";
const FIRST_DESCRIPTOR: i32 = 3;

/// The process's listening sockets.
#[derive(Default)]
pub struct Sockets {
    inherited: Vec<(String, OwnedFd)>,
    open: Vec<(String, OwnedFd)>,
}

impl Sockets {
    /// Must be called before any thread is started, as it changes the environment.
    pub fn inherit() -> io::Result<Self> {
        let (names, mut descriptors, mut inherited) =
            (std::env::var(NAMES).unwrap_or_default(), ListenFd::from_env(), Vec::new());
        for (index, name) in names.lines().enumerate() {
            let socket = match name.contains(" unix:") {
                true => descriptors.take_unix_listener(index)?.map(OwnedFd::from),
                false => descriptors.take_tcp_listener(index)?.map(OwnedFd::from),
            };
            inherited.extend(socket.map(|socket| (name.into(), socket)));
        }
        Ok(Self { inherited, open: Vec::new() })
    }

    pub(super) fn listen(&mut self, setting: &str, address: &Address) -> Result<Listener> {
        let name = format!("{setting} {address}");
        let listener = match self.inherited.iter().position(|inherited| inherited.0 == name) {
            Some(index) => Listener::from(self.inherited.remove(index).1),
            None => Listener::bind(address).map_err(|error| anyhow!("{setting}: cannot listen on {address}: {error}; free that address or choose another"))?,
        };
        self.open.push((name, listener.duplicate()?));
        Ok(listener)
    }

    /// Tells systemd, and the process that this one replaces, that it is serving.
    pub(super) fn announce(&mut self) {
        self.inherited.clear();
        sd_notify::notify(&[
            sd_notify::NotifyState::MainPid(std::process::id()),
            sd_notify::NotifyState::Ready,
        ])
        .ok();
        let predecessor =
            std::env::var(PREDECESSOR).ok().and_then(|pid| pid.parse().ok()).map(Pid::from_raw);
        if predecessor == Some(getppid()) {
            kill(getppid(), Signal::SIGTERM).ok();
        }
    }

    pub(super) fn close(&mut self) {
        self.open.clear();
    }

    /// Runs this program again, as it was started. The successor sends us SIGTERM once it serves.
    pub(super) fn start_successor(&self) -> Result<tokio::process::Child> {
        let mut arguments = std::env::args_os();
        let mut command =
            std::process::Command::new(arguments.next().context("the program has no name")?);
        let names: Vec<&str> = self.open.iter().map(|(name, _)| &**name).collect();
        command
            .args(arguments)
            .env(NAMES, names.join("\n"))
            .env(PREDECESSOR, std::process::id().to_string());
        command.env("LISTEN_FDS", names.len().to_string()).env_remove("LISTEN_PID");
        let mappings = self.open.iter().zip(FIRST_DESCRIPTOR..).map(|((_, socket), child_fd)| {
            Ok(FdMapping { parent_fd: socket.try_clone()?, child_fd })
        });
        command.fd_mappings(mappings.collect::<io::Result<_>>()?)?;
        Ok(tokio::process::Command::from(command).spawn()?)
    }
}
