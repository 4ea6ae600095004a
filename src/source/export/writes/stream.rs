//! Shares entries between replicas through a Redis stream.
//!
//! Redis is only a meeting place; the journals are the record. Whenever the stream may have lost
//! something, a new epoch begins. Each replica then publishes its journal again, and nobody
//! answers until every replica that was known before has done so.
//!
//! After a failover, a replica may still be reading the old primary. It stops answering when that
//! server has lost a follower and another replica has gone silent. The others hold their writes
//! until it has had the time to notice.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use redis::{Connection, InfoDict, Script};
use serde::{Deserialize, Serialize};

use super::journal::Journal;
use super::{WriteEntry, WriteState};
use crate::clock::{Moment, Time};

const TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// Long enough for every running replica, known to us or not, to notice a new epoch.
const QUIET_SECONDS: u64 = 4;
/// Long enough for a replica on the old primary to notice that the others have left.
const FAILOVER_SECONDS: u64 = 5;
/// A replica that comes back to an older epoch than this has an outdated list of peers.
const SETTLED_SECONDS: u64 = 600;
const ENTRIES_PER_CALL: usize = 1000;
const MAX_NEW_EPOCHS: usize = 3;
const NOTE: &str = "replica";
const ONLY_ONE_SERVER: &str = "Redis Sentinel and Cluster are not supported; give one address that \
    always leads to the primary, such as a managed endpoint or a proxy";

#[derive(Clone)]
pub struct Redis(redis::Client);

impl Redis {
    pub fn parse(url: &str) -> Result<Self> {
        let (scheme, _) = url.split_once("://").unwrap_or_default();
        let hosts = url.rsplit('@').next().unwrap_or_default();
        let is_several =
            scheme.contains("sentinel") || scheme.contains("cluster") || hosts.contains(',');
        ensure!(!is_several, ONLY_ONE_SERVER);
        redis::Client::open(url)
            .map(Self)
            .ok()
            .context("write a URL like redis://:password@host:6379/0, or rediss:// for TLS")
    }

    /// A server that cannot be reached yet is no fault.
    pub fn verify(&self) -> Result<(), String> {
        match self.connect() {
            Err(error) if error.to_string() == ONLY_ONE_SERVER => Err(format!("redis: {error}")),
            _ => Ok(()),
        }
    }

    /// Also returns the id of this run of the server.
    fn connect(&self) -> Result<(Connection, String)> {
        let mut connection = self.0.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        let info: InfoDict = redis::cmd("INFO").arg("server").query(&mut connection)?;
        let mode: Option<String> = info.get("redis_mode").or_else(|| info.get("server_mode"));
        ensure!(mode.is_none_or(|mode| mode == "standalone"), ONLY_ONE_SERVER);
        Ok((connection, info.get("run_id").context("the server has no run_id")?))
    }
}

impl std::fmt::Debug for Redis {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Redis")
    }
}

/// What a replica remembers across restarts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Memory {
    name: String,
    /// The last epoch in which we published our journal.
    epoch: String,
    peers: Vec<String>,
    /// We have had every entry that was dropped up to this mark.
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
    /// The entries up to this position can be trimmed.
    settled: u64,
    forgotten: Time,
}

struct Reply {
    epoch: String,
    age_seconds: u64,
    forgotten: Time,
    present: Vec<String>,
    awaited: Vec<String>,
    /// The awaited replicas may be taking writes on another server.
    may_be_split: bool,
}

/// The stream is not the one that we were reading.
#[derive(Debug, thiserror::Error)]
#[error("the stream in Redis keeps being reset")]
struct NewEpoch;

pub(super) struct Stream {
    redis: Redis,
    keys: [String; 3],
    connection: Option<Connection>,
    connected_at: Moment,
    failed_at: Option<Moment>,
    /// The position and id of each entry that we have read and not yet settled.
    unsettled: VecDeque<(u64, i64)>,
    /// Entries may have been trimmed before we read them.
    has_gap: bool,
    waiting_since: Option<Moment>,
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
            connected_at: Moment::NEVER,
            failed_at: None,
            unsettled: VecDeque::new(),
            has_gap: true,
            waiting_since: None,
            call,
            noted: memory.clone(),
            memory,
        })
    }

    pub fn stop_waiting(&mut self) {
        self.call.stop_waiting = true;
    }

    /// An export has settled what the journal now lacks. `covers` says whether it has the keys of
    /// all writes before a moment.
    pub fn note_export(
        &mut self,
        journal: &Journal,
        covers: impl Fn(Moment) -> bool,
    ) -> Result<()> {
        while let Some(&(position, id)) = self.unsettled.front()
            && !journal.has_entry(id)?
        {
            self.call.settled = position;
            self.unsettled.pop_front();
        }
        self.call.forgotten = self.call.forgotten.max(journal.forgotten()?);
        if let Some(since) = self.waiting_since.filter(|since| covers(*since)) {
            // To a replica with an older export, the silent ones' writes now count as dropped.
            self.call.forgotten = self.call.forgotten.max(Time::now() - Moment::now().since(since));
            self.stop_waiting();
        }
        Ok(())
    }

    /// Publishes `entries`, which are in the journal, and adds everyone else's to it.
    /// Says why that may not be all, if so.
    pub fn exchange(
        &mut self,
        entries: &[WriteEntry],
        journal: &mut Journal,
    ) -> Result<Option<String>> {
        let mut reply = self.take_turn(entries, journal)?;
        while !entries.is_empty()
            && !reply.awaited.is_empty()
            && reply.age_seconds < FAILOVER_SECONDS
        {
            std::thread::sleep(RECONNECT_PAUSE);
            reply = self.take_turn(&[], journal)?;
        }
        self.conclude(reply, journal)
    }

    fn take_turn(&mut self, entries: &[WriteEntry], journal: &mut Journal) -> Result<Reply> {
        if self.failed_at.is_some_and(|moment| Moment::now() < moment + RECONNECT_PAUSE) {
            bail!("Redis cannot be reached");
        }
        let mut result = Err(NewEpoch.into());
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
        self.failed_at = result.is_err().then(Moment::now);
        result.context("Redis")
    }

    fn conclude(&mut self, reply: Reply, journal: &mut Journal) -> Result<Option<String>> {
        let now = Moment::now();
        self.call.stop_waiting = false;
        // An export can stand for silent replicas only if they have stopped writing.
        let can_be_exported = !reply.awaited.is_empty() && !reply.may_be_split;
        self.waiting_since = self.waiting_since.or(Some(now)).filter(|_| can_be_exported);
        let obstacle = match reply.awaited.len() {
            0 if reply.age_seconds < QUIET_SECONDS => Some(
                "the stream in Redis is new, and other replicas may not have noticed yet".into(),
            ),
            0 => None,
            count if reply.may_be_split => {
                // By now its name may lead to the new primary.
                self.connection.take_if(|_| now > self.connected_at + TIMEOUT);
                Some(format!(
                    "Redis may have failed over, and {count} replicas may be on another server; if they are gone for good, send dismiss-writes"
                ))
            }
            count => Some(format!(
                "the stream in Redis was reset, and {count} replicas have yet to publish their writes again"
            )),
        };
        if obstacle.is_none() {
            if std::mem::take(&mut self.has_gap) && reply.forgotten > self.memory.complete_at {
                journal.append(&[WriteEntry::local(
                    reply.forgotten,
                    "(writes that other replicas have dropped, as their exports are newer)",
                )])?;
            }
            self.memory.complete_at = reply.forgotten;
        }
        let mut peers = [reply.present, reply.awaited].concat();
        peers.sort();
        (self.memory.epoch, self.memory.peers) = (reply.epoch, peers);
        if self.memory != self.noted {
            match journal.set_note(NOTE, &self.memory) {
                Ok(()) => self.noted = self.memory.clone(),
                // This marks the journal as incomplete, in case the process ends before it can be written.
                Err(_) if journal.fault().is_none() => {
                    journal.append(&[WriteEntry::new(WriteState::Known(Vec::new()))])?
                }
                Err(_) => {}
            }
        }
        Ok(obstacle)
    }

    /// Reads the stream from its start, and then publishes what it lacks.
    fn join(&mut self, journal: &mut Journal) -> Result<Reply> {
        (self.call.epoch, self.call.position, self.call.settled) = Default::default();
        (self.unsettled, self.has_gap) = (VecDeque::new(), true);
        let (found, ..) = self.run(&[])?;
        let is_settled = found.age_seconds > SETTLED_SECONDS && !found.present.is_empty();
        if found.epoch != self.memory.epoch && !is_settled {
            self.call.awaited =
                self.memory.peers.iter().chain([&self.memory.name]).cloned().collect();
        }
        // What this epoch has dropped must not return to those who have settled it.
        let dropped = Some(found.forgotten).filter(|_| found.epoch == self.memory.epoch);
        (self.call.epoch, self.call.forgotten) = (found.epoch, journal.forgotten()?);
        let mut seen = HashSet::default();
        self.read_all(&[], journal, &mut |entry| seen.extend([(entry.id, entry.rank())]))?;
        let saved = journal.read_after(0)?.into_iter().map(|(_, entry)| entry);
        let mut unseen: Vec<_> = saved.chain(journal.unsaved().to_vec()).collect();
        unseen.retain(|entry| {
            !seen.contains(&(entry.id, entry.rank()))
                && !entry.is_local()
                && Some(entry.time) > dropped
        });
        for entries in unseen.chunks(ENTRIES_PER_CALL) {
            self.read_all(entries, journal, &mut |_| {})?;
        }
        self.call.has_published = true;
        self.read_all(&[], journal, &mut |_| {})
    }

    fn read_all(
        &mut self,
        mut outgoing: &[WriteEntry],
        journal: &mut Journal,
        note: &mut dyn FnMut(&WriteEntry),
    ) -> Result<Reply> {
        loop {
            let (reply, last, floor, numbered) = self.run(std::mem::take(&mut outgoing))?;
            if reply.epoch != self.call.epoch {
                bail!(NewEpoch);
            }
            let start = self.call.position.max(floor);
            self.has_gap |= start > self.call.position;
            let is_consecutive =
                numbered.iter().zip(start + 1..).all(|((number, _), expected)| *number == expected);
            if !is_consecutive || start > last || numbered.is_empty() && start < last {
                self.call.broken_epoch = Some(reply.epoch);
                bail!(NewEpoch);
            }
            let entries = numbered
                .iter()
                .map(|(_, entry)| serde_json::from_str(entry))
                .collect::<Result<Vec<WriteEntry>, _>>()?;
            entries.iter().for_each(&mut *note);
            journal.append(&entries)?;
            self.unsettled.extend((start + 1..).zip(entries.iter().map(|entry| entry.id)));
            self.call.position = start + entries.len() as u64;
            if self.call.position == last {
                return Ok(reply);
            }
        }
    }

    /// Also returns the stream's last number, the last that we trimmed, and a page of entries.
    fn run(&mut self, outgoing: &[WriteEntry]) -> Result<(Reply, u64, u64, Page)> {
        static SCRIPT: LazyLock<Script> =
            LazyLock::new(|| Script::new(include_str!("exchange.lua")));
        let connection = match &mut self.connection {
            Some(connection) => connection,
            unconnected => {
                let (connection, server) = self.redis.connect()?;
                (self.call.server, self.connected_at) = (server, Moment::now());
                unconnected.insert(connection)
            }
        };
        self.call.spare_epoch = random_name();
        let mut invocation = SCRIPT.key(&self.keys[..]);
        invocation.arg(serde_json::to_string(&self.call)?);
        for entry in outgoing {
            invocation.arg(entry.time.0).arg(serde_json::to_string(entry)?);
        }
        let (epoch, age_seconds, last, floor, forgotten, present, awaited, may_be_split, page) =
            invocation.invoke(connection)?;
        self.call.awaited.clear();
        Ok((
            Reply {
                epoch,
                age_seconds,
                forgotten: Time(forgotten),
                present,
                awaited,
                may_be_split,
            },
            last,
            floor,
            page,
        ))
    }
}

type Page = Vec<(u64, String)>;
