//! `bloomgate demo`, running until the test ends.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Stdio};

use super::{bloomgate, send_signal};

pub struct Demo {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub token: String,
    process: Child,
}

impl Demo {
    pub fn start(keys: usize) -> Self {
        let arguments =
            format!("demo --keys {keys} --seconds 300 --listen 127.0.0.1:0 --admin 127.0.0.1:0");
        let mut process = bloomgate()
            .args(arguments.split(' '))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines =
            BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let [form, page] = ["sign-up form", "status page"]
            .map(|what| lines.find(|line| line.contains(what)).unwrap());
        let address = |line: &str| line.split('/').nth(2).unwrap().parse().unwrap();
        let token = page.rsplit(' ').next().unwrap().replace(')', "");
        Self { address: address(&form), admin: address(&page), token, process }
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        send_signal(self.process.id(), "TERM");
        self.process.wait().unwrap();
    }
}
