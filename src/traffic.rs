//! What the service no longer sees: who misses, and what. All in fixed memory.

use std::cell::Cell;
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::quality::RandomState;
use parking_lot::Mutex;
use serde::Serialize;

use crate::clock::Moment;
use crate::counter::Counter;
use crate::filter::{Filter, Kind, Layout, Seeds};
use crate::message::{Request, list_items};

const TOP: usize = 10;
const MAX_NAME_BYTES: usize = 200;
const SKETCH_WIDTH: usize = 4096;
/// Counts halve this often, so that the lists show the present.
const HALF_LIFE: Duration = Duration::from_secs(600);
/// Beyond this many misses a second on one thread, they are sampled.
const EXACT_PER_SECOND: u32 = 1000;
const SAMPLE_ONE_IN: u32 = 64;
/// A visitor is remembered for one to two of these, unless more than this many others come.
const VISITOR_PERIOD: Duration = Duration::from_secs(24 * 3600);
const VISITORS_PER_PERIOD: u64 = 500_000;

#[derive(Clone, Debug, Serialize)]
pub struct Ranked {
    pub name: String,
    pub count: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct MostMissed {
    pub keys: Vec<Ranked>,
    pub clients: Vec<Ranked>,
}

/// A count-min sketch, and the names with the highest estimates.
struct Ranking {
    /// Four rows, each indexed by its own part of one hash.
    counts: Vec<[u32; 4]>,
    top: Vec<Ranked>,
    hasher: RandomState,
    period: u64,
}

impl Ranking {
    fn new() -> Self {
        Self {
            counts: vec![[0; 4]; SKETCH_WIDTH],
            top: Vec::new(),
            hasher: RandomState::default(),
            period: 0,
        }
    }

    fn add(&mut self, name: &str, weight: u32, now: Moment) {
        let halvings = now.periods(HALF_LIFE).saturating_sub(self.period).min(31);
        if halvings > 0 {
            self.period = now.periods(HALF_LIFE);
            self.counts
                .iter_mut()
                .flatten()
                .chain(self.top.iter_mut().map(|ranked| &mut ranked.count))
                .for_each(|count| *count >>= halvings);
        }
        let hash = self.hasher.hash_one(name);
        let cells: [_; 4] =
            std::array::from_fn(|row| ((hash >> (16 * row)) as usize % SKETCH_WIDTH, row));
        let count = cells
            .iter()
            .map(|(column, row)| self.counts[*column][*row])
            .min()
            .unwrap_or(0)
            .saturating_add(weight);
        // Raising only the cells that are too low keeps rare names from inflating one another.
        cells.into_iter().for_each(|(column, row)| {
            self.counts[column][row] = self.counts[column][row].max(count)
        });
        match self.top.iter().position(|ranked| ranked.name == name) {
            Some(place) => self.top[place].count = count,
            None if self.top.get(TOP - 1).is_some_and(|last| last.count >= count) => return,
            None => self.top.push(Ranked { name: name.into(), count }),
        }
        self.top.sort_by_key(|ranked| Reverse(ranked.count));
        self.top.truncate(TOP);
    }
}

struct Visitors {
    current: Arc<Filter>,
    previous: Arc<Filter>,
    since: Moment,
}

pub struct Traffic {
    keys: Mutex<Ranking>,
    clients: Mutex<Ranking>,
    visitors: ArcSwap<Visitors>,
    /// A filter takes one writer at a time.
    admitting: Mutex<()>,
    pub first_time_visitors: Counter,
}

fn visitor_filter(seeds: Seeds) -> Arc<Filter> {
    Arc::new(
        Filter::new(Layout::for_capacity(Kind::Bloom, VISITORS_PER_PERIOD, 0.01), seeds)
            .expect("it is small"),
    )
}

/// Behind another proxy, the address that the client claims. Only for display.
fn client_of(request: &Request) -> IpAddr {
    let claimed = request
        .header("x-forwarded-for")
        .and_then(|hops| str::from_utf8(list_items(hops).next()?).ok()?.parse().ok());
    claimed.unwrap_or(request.client)
}

impl Default for Traffic {
    fn default() -> Self {
        let seeds = Seeds::random();
        Self {
            keys: Mutex::new(Ranking::new()),
            clients: Mutex::new(Ranking::new()),
            visitors: ArcSwap::from_pointee(Visitors {
                current: visitor_filter(seeds),
                previous: visitor_filter(seeds),
                since: Moment::now(),
            }),
            admitting: Mutex::new(()),
            first_time_visitors: Counter::default(),
        }
    }
}

impl Traffic {
    pub fn note_visit(&self, request: &Request) {
        let visitors = self.visitors.load();
        let hash = match client_of(request) {
            IpAddr::V4(address) => visitors.current.hash(&address.octets()),
            IpAddr::V6(address) => visitors.current.hash(&address.octets()),
        };
        if visitors.current.may_contain(hash) {
            return;
        }
        let _admitting = self.admitting.lock();
        let Visitors { current, previous, since } = &**self.visitors.load();
        if !current.may_contain(hash) && !previous.may_contain(hash) {
            self.first_time_visitors.increment();
        }
        current.writer().insert(&[hash]);
        if current.keys() >= VISITORS_PER_PERIOD || request.arrived > *since + VISITOR_PERIOD {
            self.visitors.store(Arc::new(Visitors {
                current: visitor_filter(current.seeds()),
                previous: current.clone(),
                since: request.arrived,
            }));
        }
    }

    /// `key` is missing if it must not be shown.
    pub fn note_miss(&self, request: &Request, key: Option<&str>) {
        thread_local! {
            static THIS_SECOND: Cell<(Moment, u32)> = Cell::default();
        }
        let (end, count) = THIS_SECOND.get();
        let (end, count) = if request.arrived < end {
            (end, count + 1)
        } else {
            (request.arrived + Duration::from_secs(1), 1)
        };
        THIS_SECOND.set((end, count));
        let weight = if count <= EXACT_PER_SECOND { 1 } else { SAMPLE_ONE_IN };
        if fastrand::u32(..weight) == 0 {
            if let Some(key) = key.filter(|key| key.len() <= MAX_NAME_BYTES) {
                self.keys.lock().add(key, weight, request.arrived);
            }
            self.clients.lock().add(&client_of(request).to_string(), weight, request.arrived);
        }
    }

    pub fn most_missed(&self) -> MostMissed {
        MostMissed { keys: self.keys.lock().top.clone(), clients: self.clients.lock().top.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frequent_names_stand_out_among_many_rare_ones_and_fade() {
        let (mut ranking, mut random) = (Ranking::new(), fastrand::Rng::with_seed(5));
        for _ in 0..50_000 {
            let name = if random.u8(..20) == 0 {
                format!("hot{}", random.u8(..5))
            } else {
                random.u64(..).to_string()
            };
            ranking.add(&name, 1, Moment::NEVER);
        }
        assert!(
            ranking.top[..5]
                .iter()
                .all(|ranked| ranked.name.starts_with("hot") && (400..600).contains(&ranked.count))
        );
        ranking.add("new", 5, Moment::NEVER + HALF_LIFE * 10);
        assert_eq!(ranking.top[0].name, "new");
    }
}
