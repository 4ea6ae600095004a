//! Shares entries between replicas through a Redis stream.
//!
//! Redis is only a meeting place; the journals are the record. Whenever the stream may have lost
//! something, a new epoch begins. Each replica then publishes its journal again, and nobody
//! answers until every replica that was known before has done so.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use foldhash::HashSet;
use redis::{Connection, InfoDict, Script};
use serde::{Deserialize, Serialize};

use super::{Entry, Journal};
use crate::clock::Time;

const TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// Long enough for every running replica, known to us or not, to notice a new epoch.
const QUIET_SECONDS: u64 = 4;
/// A replica that comes back to an older epoch than this has an outdated list of peers.
const SETTLED_SECONDS: u64 = 600;
const ENTRIES_PER_CALL: usize = 1000;
const MAX_NEW_EPOCHS: usize = 3;
const NOTE: &str = "replica";
const NOTE_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Redis(redis::Client);

impl Redis {
    pub fn parse(url: &str) -> Result<Self> {
        redis::Client::open(url)
            .map(Self)
            .ok()
            .context("write a URL like redis://:password@host:6379/0, or rediss:// for TLS")
    }
}

impl std::fmt::Debug for Redis {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Redis")
    }
}

/// What a replica remembers across restarts.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Memory {
    name: String,
    /// The last epoch in which we published our journal.
    epoch: String,
    peers: Vec<String>,
    /// We had every replica's entries at this time.
    complete_at: Time,
}

/// The script's first argument.
#[derive(Default, Serialize)]
struct Call {
    name: String,
    server: String,
    epoch: String,
    spare_epoch: String,
    broken_epoch: Option<String>,
    position: u64,
    #[serde(rename = "await")]
    awaited: Vec<String>,
    has_published: bool,
    stop_waiting: bool,
    covered: Time,
    forgotten: Time,
}

struct Reply {
    epoch: String,
    age_seconds: u64,
    forgotten: Time,
    present: Vec<String>,
    awaited: Vec<String>,
}

/// The stream is not the one that we were reading.
#[derive(Debug, thiserror::Error)]
#[error("the stream in Redis keeps being reset")]
struct NewEpoch;

pub(super) struct Stream {
    redis: Redis,
    keys: [String; 3],
    connection: Option<Connection>,
    failed_at: Option<Instant>,
    call: Call,
    memory: Memory,
    noted: Memory,
}

fn random_name() -> String {
    format!("{:016x}", getrandom::u64().expect("the system supplies random numbers"))
}

impl Stream {
    pub fn new(redis: &Redis, set: &str, journal: &Journal) -> Result<Self> {
        let mut memory: Memory = journal.note(NOTE)?;
        if memory.name.is_empty() {
            memory.name = random_name();
            journal.set_note(NOTE, &memory)?;
        }
        let keys =
            ["state", "stream", "replicas"].map(|part| format!("bloomgate:1:{{{set}}}:{part}"));
        let call = Call { name: memory.name.clone(), ..Call::default() };
        Ok(Self {
            redis: redis.clone(),
            keys,
            connection: None,
            failed_at: None,
            call,
            noted: memory.clone(),
            memory,
        })
    }

    pub fn stop_waiting(&mut self) {
        self.call.stop_waiting = true;
    }

    /// Publishes `entries`, which are in the journal, and adds everyone else's to it.
    /// Says why that may not be all, if so.
    pub fn exchange(
        &mut self,
        entries: &[Entry],
        journal: &mut Journal,
        covered: Time,
    ) -> Result<Option<String>> {
        if self.failed_at.is_some_and(|moment| moment.elapsed() < RECONNECT_PAUSE) {
            bail!("Redis cannot be reached");
        }
        self.call.covered = covered;
        let (started, mut result) = (Time::now(), Err(NewEpoch.into()));
        // A connection that Redis closed while it was idle gets another try too.
        for _ in 0..MAX_NEW_EPOCHS {
            let was_connected = self.connection.is_some();
            result = match self.call.has_published {
                true => self.read_all(entries, journal, &mut |_| {}),
                false => self.join(journal),
            };
            let Err(error) = &result else { break };
            self.call.has_published = false;
            if !error.is::<NewEpoch>() {
                self.connection = None;
                if !was_connected {
                    break;
                }
            }
        }
        self.failed_at = result.is_err().then(Instant::now);
        self.conclude(result.context("Redis")?, started, journal)
    }

    fn conclude(
        &mut self,
        reply: Reply,
        started: Time,
        journal: &mut Journal,
    ) -> Result<Option<String>> {
        self.call.stop_waiting = false;
        let obstacle = match reply.awaited.len() {
            0 if reply.age_seconds < QUIET_SECONDS => Some(
                "the stream in Redis is new, and other replicas may not have noticed yet".into(),
            ),
            0 => None,
            count => Some(format!(
                "the stream in Redis was reset, and {count} replicas have yet to publish their writes again"
            )),
        };
        if obstacle.is_none() {
            if reply.forgotten > self.memory.complete_at {
                journal.append(&[Entry::local(
                    reply.forgotten,
                    "(writes that other replicas have dropped, as their exports are newer)",
                )])?;
            }
            self.memory.complete_at = started;
        }
        let mut peers = [reply.present, reply.awaited].concat();
        peers.sort();
        (self.memory.epoch, self.memory.peers) = (reply.epoch, peers);
        let (memory, noted) = (&self.memory, &self.noted);
        if (&memory.epoch, &memory.peers) != (&noted.epoch, &noted.peers)
            || memory.complete_at > noted.complete_at + NOTE_EVERY
        {
            journal.set_note(NOTE, memory)?;
            self.noted = memory.clone();
        }
        Ok(obstacle)
    }

    /// Reads the stream from its start, and then publishes what it lacks.
    fn join(&mut self, journal: &mut Journal) -> Result<Reply> {
        (self.call.epoch, self.call.position) = (String::new(), 0);
        let (found, ..) = self.run(&[])?;
        let is_settled = found.age_seconds > SETTLED_SECONDS && !found.present.is_empty();
        if found.epoch != self.memory.epoch && !is_settled {
            self.call.awaited =
                self.memory.peers.iter().chain([&self.memory.name]).cloned().collect();
        }
        (self.call.epoch, self.call.forgotten) = (found.epoch, journal.forgotten()?);
        let mut seen = HashSet::default();
        self.read_all(&[], journal, &mut |entry| seen.extend([(entry.id, entry.rank())]))?;
        let mut unseen = journal.read_after(0)?.0;
        unseen.retain(|entry| !seen.contains(&(entry.id, entry.rank())) && !entry.is_local());
        unseen.sort_by_key(|entry| entry.time);
        for entries in unseen.chunks(ENTRIES_PER_CALL) {
            self.read_all(entries, journal, &mut |_| {})?;
        }
        self.call.has_published = true;
        self.read_all(&[], journal, &mut |_| {})
    }

    fn read_all(
        &mut self,
        mut outgoing: &[Entry],
        journal: &mut Journal,
        note: &mut dyn FnMut(&Entry),
    ) -> Result<Reply> {
        loop {
            let (reply, last, floor, numbered) = self.run(std::mem::take(&mut outgoing))?;
            if reply.epoch != self.call.epoch {
                bail!(NewEpoch);
            }
            let start = self.call.position.max(floor);
            let is_consecutive =
                numbered.iter().zip(start + 1..).all(|((number, _), expected)| *number == expected);
            if !is_consecutive || start > last || numbered.is_empty() && start < last {
                self.call.broken_epoch = Some(reply.epoch);
                bail!(NewEpoch);
            }
            let entries = numbered
                .iter()
                .map(|(_, entry)| serde_json::from_str(entry))
                .collect::<Result<Vec<Entry>, _>>()?;
            entries.iter().for_each(&mut *note);
            journal.append(&entries)?;
            self.call.position = start + entries.len() as u64;
            if self.call.position == last {
                return Ok(reply);
            }
        }
    }

    /// Also returns the stream's last number, the last that we trimmed, and a page of entries.
    fn run(&mut self, outgoing: &[Entry]) -> Result<(Reply, u64, u64, Page)> {
        static SCRIPT: LazyLock<Script> =
            LazyLock::new(|| Script::new(include_str!("exchange.lua")));
        let connection = match &mut self.connection {
            Some(connection) => connection,
            unconnected => {
                let mut connection = self.redis.0.get_connection_with_timeout(TIMEOUT)?;
                connection.set_read_timeout(Some(TIMEOUT))?;
                connection.set_write_timeout(Some(TIMEOUT))?;
                let info: InfoDict = redis::cmd("INFO").arg("server").query(&mut connection)?;
                self.call.server = info.get("run_id").context("the server has no run_id")?;
                unconnected.insert(connection)
            }
        };
        self.call.spare_epoch = random_name();
        let mut invocation = SCRIPT.key(&self.keys[..]);
        invocation.arg(serde_json::to_string(&self.call)?);
        for entry in outgoing {
            invocation.arg(entry.time.0).arg(serde_json::to_string(entry)?);
        }
        let (epoch, age_seconds, last, floor, forgotten, present, awaited, page) =
            invocation.invoke(connection)?;
        self.call.awaited.clear();
        Ok((
            Reply { epoch, age_seconds, forgotten: Time(forgotten), present, awaited },
            last,
            floor,
            page,
        ))
    }
}

type Page = Vec<(u64, String)>;
