//! Writers and readers, and the history by which each response is judged.
//!
//! A set's keys are numbered. A writer adds the next and removes the oldest, so a key between the
//! two is one that was committed before the request, and still exists.

use std::fmt;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{
    AtomicBool, AtomicUsize,
    Ordering::{Relaxed, SeqCst},
};
use std::thread::{Scope, sleep};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::stage::{SETS, Stage, WINDOW};
use crate::harness::*;

const EXPORT: usize = SETS.len() - 1;
const PIPELINE: usize = 16;

#[derive(Default)]
pub struct History {
    pub is_over: AtomicBool,
    pub wrong: Mutex<Vec<String>>,
    /// For each set, every key below this number has been committed.
    committed: [AtomicUsize; SETS.len()],
    local: [[AtomicUsize; SETS.len()]; 2],
    found: AtomicUsize,
    forwarded_misses: AtomicUsize,
    failed: AtomicUsize,
}

impl History {
    pub fn new() -> Self {
        Self { committed: [WINDOW; _].map(Into::into), ..Self::default() }
    }

    pub fn local_answers(&self) -> Vec<usize> {
        self.local.iter().flatten().map(|count| count.load(Relaxed)).collect()
    }

    fn judge(&self, gate: usize, set: usize, key: &str, response: &Message) {
        let is_local = response.header("x-bloomgate") == Some("missing");
        let count =
            match (key.starts_with("yes"), response.status(), response.text()) {
                (_, 502..=504, _) => &self.failed,
                (true, 200, text) if text.strip_prefix("hello ") == Some(key) => &self.found,
                (false, 404, text) if text.strip_prefix("no such key: ") == Some(key) => {
                    if is_local { &self.local[gate][set] } else { &self.forwarded_misses }
                }
                _ => {
                    return self
                        .wrong
                        .lock()
                        .push(format!("gate {gate}, {}, {key}: {response:?}", SETS[set]));
                }
            };
        count.fetch_add(1, Relaxed);
    }
}

impl fmt::Display for History {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let local: usize = self.local_answers().iter().sum();
        let [found, forwarded, failed] =
            [&self.found, &self.forwarded_misses, &self.failed].map(|count| count.load(Relaxed));
        let writes: usize = self.committed.iter().map(|end| end.load(Relaxed) - WINDOW).sum();
        write!(
            formatter,
            "{writes} writes; {} requests: {local} misses answered, {forwarded} forwarded, {found} keys found, {failed} gateway errors, {} wrong",
            local + found + forwarded + failed,
            self.wrong.lock().len()
        )
    }
}

pub fn start<'scope>(
    scope: &'scope Scope<'scope, '_>,
    stage: &'scope Stage,
    history: &'scope History,
    rest: Duration,
) {
    let repeat = |rest, mut step: Box<dyn FnMut() + Send + 'scope>| {
        scope.spawn(move || {
            while !history.is_over.load(Relaxed) {
                step();
                sleep(rest);
            }
        });
    };
    for set in 0..SETS.len() {
        let mut writer = Reader::pair(stage, history, set);
        repeat(
            rest * 5,
            Box::new(move || {
                let number = history.committed[set].load(SeqCst);
                if write(stage, &mut writer, number) {
                    history.committed[set].store(number + 1, SeqCst);
                    // The sooner after its commit a key is asked for, the harder the test.
                    writer[fastrand::usize(..2)].ask(&[stored(number)]);
                }
            }),
        );
        for mut reader in Reader::pair(stage, history, set) {
            repeat(rest * 2, Box::new(move || reader.ask(&reader.some_keys())));
        }
    }
    repeat(
        Duration::from_millis(700),
        Box::new(|| {
            // With the key that is on its way, the export has every write that ended before its time.
            let time = SystemTime::now();
            stage.export(history.committed[EXPORT].load(SeqCst) + 1, time);
        }),
    );
}

/// Says whether the key is committed.
fn write(stage: &Stage, readers: &mut [Reader; 2], number: usize) -> bool {
    let (set, new, old) = (readers[0].set, stored(number), stored(number - WINDOW));
    if set == EXPORT {
        let request = format!("PUT /export/{new} HTTP/1.1\r\nHost: a\r\n\r\n");
        return readers[fastrand::usize(..2)]
            .exchange(&request, 1)
            .first()
            .is_some_and(|response| response.status() == 200);
    }
    if SETS[set] == "directory" {
        std::fs::rename(stage.files.path().join(old), stage.files.path().join(new)).unwrap();
        return true;
    }
    stage.execute(
        set,
        &match number % 2 {
            0 => format!("UPDATE users SET name = '{new}' WHERE name = '{old}'"),
            _ => format!(
                "DELETE FROM users WHERE name = '{old}'; INSERT INTO users (name) VALUES ('{new}')"
            ),
        },
    );
    true
}

struct Reader<'a> {
    history: &'a History,
    gate: usize,
    set: usize,
    address: SocketAddr,
    client: Option<Client>,
}

impl<'a> Reader<'a> {
    fn pair(stage: &Stage, history: &'a History, set: usize) -> [Self; 2] {
        [0, 1].map(|gate| Self { history, gate, set, address: stage.addresses[gate], client: None })
    }

    /// The stored ones are from the newer half, which cannot be removed before they are answered.
    fn some_keys(&self) -> Vec<String> {
        let end = self.history.committed[self.set].load(SeqCst);
        let misses = (2..PIPELINE).map(|_| format!("not{:08}", fastrand::u32(..100_000_000)));
        [stored(end - 1), stored(end - fastrand::usize(1..WINDOW / 2))]
            .into_iter()
            .chain(misses)
            .collect()
    }

    fn ask(&mut self, keys: &[String]) {
        let requests = keys
            .iter()
            .map(|key| format!("GET /{}/{key} HTTP/1.1\r\nHost: a\r\n\r\n", SETS[self.set]));
        for (key, response) in
            keys.iter().zip(self.exchange(&requests.collect::<String>(), keys.len()))
        {
            self.history.judge(self.gate, self.set, key, &response);
        }
    }

    /// As many responses as come before the connection ends.
    fn exchange(&mut self, requests: &str, count: usize) -> Vec<Message> {
        let client =
            self.client.take().or_else(|| Client::over(TcpStream::connect(self.address).ok()?));
        let (Some(mut client), mut responses) = (client, Vec::new()) else { return Vec::new() };
        client.stream().get_mut().write_all(requests.as_bytes()).ok();
        while let Some(response) = client.read(false) {
            let is_last = response.header("connection") == Some("close");
            responses.push(response);
            if is_last || responses.len() == count {
                self.client = (!is_last).then_some(client);
                break;
            }
        }
        responses
    }
}
