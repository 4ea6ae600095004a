//! The databases, the service and the gates.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::harness::*;

pub const SETS: [&str; 9] =
    ["logged", "wal", "rollback", "probed", "postgres", "pooled", "mariadb", "directory", "export"];
/// Each set always has about this many keys: the latest that were written.
pub const WINDOW: usize = 5000;

#[derive(Default)]
pub struct Moods {
    pub hangs: AtomicBool,
    pub flaps: AtomicBool,
}

pub struct Stage {
    /// The first is never restarted, so that its memory shows any leak.
    pub gates: [Mutex<Gate>; 2],
    pub addresses: [SocketAddr; 2],
    pub moods: Arc<Moods>,
    pub sqlite: [Mutex<Sqlite>; 4],
    pub postgres: Mutex<Postgres>,
    /// Stands before a second table of PostgreSQL, which has no change log.
    pub pooler: Mutex<Daemon>,
    pub mariadb: Mutex<Mariadb>,
    pub files: TempDir,
    pub redis: Mutex<Redis>,
    /// How each gate reaches Redis.
    pub redis_names: [Relay; 2],
    /// Holds the first gate's state.
    pub disk: SmallDisk,
    exports: TempDir,
}

fn start_service(moods: Arc<Moods>) -> SocketAddr {
    let service = Service::streaming(move |request, stream, _| {
        while moods.hangs.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(10));
        }
        let response = match fastrand::u8(..3) {
            0 if moods.flaps.load(Relaxed) => return None,
            1 if moods.flaps.load(Relaxed) => respond(503, &[], ""),
            _ => directory(&request),
        };
        stream.get_mut().write_all(response.as_bytes()).ok()
    });
    service.address
}

fn write_export(folder: &TempDir, end: usize, time: SystemTime) {
    let mut file = tempfile::NamedTempFile::new_in(folder).unwrap();
    file.write_all(
        (end - WINDOW..end).map(|number| stored(number) + "\n").collect::<String>().as_bytes(),
    )
    .unwrap();
    file.as_file().set_modified(time).unwrap();
    file.persist(folder.path().join("keys")).unwrap();
}

impl Stage {
    pub fn new() -> Self {
        let sqlite = ["wal", "wal", "delete", "delete"].map(|mode| Sqlite::new(mode, WINDOW));
        let (postgres, mariadb, redis) =
            (Postgres::new(WINDOW), Mariadb::new(WINDOW), Redis::start());
        [&sqlite[0] as &dyn Database, &sqlite[2], &postgres]
            .iter()
            .for_each(|database| database.changelog("install"));
        postgres.execute(
            "CREATE TABLE pooled (name text UNIQUE); INSERT INTO pooled SELECT name FROM users",
        );
        let (pooler, files) =
            (start_pgbouncer(postgres.daemon.port, "transaction"), tempfile::tempdir().unwrap());
        (0..WINDOW)
            .for_each(|number| std::fs::write(files.path().join(stored(number)), "").unwrap());
        let (exports, moods) = (tempfile::tempdir().unwrap(), Arc::<Moods>::default());
        write_export(&exports, WINDOW, SystemTime::now());

        let live = |database: &dyn Database, settings| {
            format!(
                "source: {{ {}, table: users, column: name }}, freshness: live, {settings}",
                database.location()
            )
        };
        let definitions = [
            live(&sqlite[0], "filter: cuckoo"),
            live(&sqlite[1], "match: loose"),
            live(&sqlite[2], "filter: bloom"),
            live(&sqlite[3], "match: case_insensitive"),
            live(&postgres, "filter: counting"),
            live(&Indirect(&postgres, pooler.port), "match: case_insensitive")
                .replace("users", "pooled"),
            live(&mariadb, "match: exact"),
            format!("source: {{ directory: {} }}, freshness: live", files.path().display()),
            format!(
                "source: {{ file: {}/keys }}, freshness: snapshot, export_lag: 100ms, writes: [{{ method: PUT, path: '/export/{{key}}' }}]",
                exports.path().display()
            ),
        ];
        let sets = SETS
            .iter()
            .zip(definitions)
            .map(|(set, text)| format!("  {set}: {{ {text}, rebuild_every: 3s }}\n"));
        let routes =
            SETS.map(|set| format!("  - {{ name: {set}, path: '/{set}/{{key}}', set: {set} }}\n"));
        let yaml = format!(
            "upstream: http://{}\nexplain_header: true\ntimeouts: {{ upstream: 500ms, drain: 1s }}\nsets:\n{}routes:\n{}",
            start_service(moods.clone()),
            sets.collect::<String>(),
            routes.concat()
        );
        // Root would write to a read-only folder all the same.
        let wrapper = if nix::unistd::geteuid().is_root() {
            "setpriv --bounding-set=-dac_override"
        } else {
            ""
        };
        let redis_names = [(); 2].map(|()| Relay::to(redis.0.port));
        let mut names = redis_names.iter();
        let disk = SmallDisk::new();
        let gates =
            [(disk.wrapper(), disk.setting()), (wrapper, String::new())].map(|(wrapper, state)| {
                let yaml = format!(
                    "listen: 127.0.0.1:{}\nredis: redis://127.0.0.1:{}\n{state}\n{yaml}",
                    free_port(),
                    names.next().unwrap().port
                );
                Gate::try_start_under(wrapper, &yaml).unwrap()
            });
        Self {
            addresses: gates.each_ref().map(|gate| gate.address),
            gates: gates.map(Mutex::new),
            moods,
            sqlite: sqlite.map(Mutex::new),
            postgres: postgres.into(),
            pooler: pooler.into(),
            mariadb: mariadb.into(),
            files,
            redis: redis.into(),
            redis_names,
            disk,
            exports,
        }
    }

    /// Runs SQL in the database of a set.
    pub fn execute(&self, set: usize, sql: &str) {
        match set {
            0..4 => self.sqlite[set].lock().execute(sql),
            4 => self.postgres.lock().execute(sql),
            5 => self.postgres.lock().execute(&sql.replace("users", "pooled")),
            _ => self.mariadb.lock().execute(sql),
        }
    }

    pub fn export(&self, end: usize, time: SystemTime) {
        write_export(&self.exports, end, time);
    }
}
