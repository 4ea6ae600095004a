//! Orders journal entries and exports on a clock that only runs while bloomgate does.
//!
//! The wall clock may step, so it can only make an export count as older. Time that passes on
//! this clock has really passed, also across restarts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::{Moment, Time};

const MAX_MARKS: usize = 512;

/// Entries are dated this much later than they were read, and in steps of this size.
pub(super) fn slack(export_lag: Duration) -> Duration {
    (export_lag / 32).max(Duration::from_millis(1))
}

/// One reading of an export.
#[derive(Clone, Copy)]
pub struct Sighting {
    /// Tells one export from the next, if the source can.
    version: Option<u64>,
    stated_time: Option<Time>,
    started: Moment,
}

impl Sighting {
    pub fn new(stated_time: Option<Time>, conditions: &http::HeaderMap, started: Moment) -> Self {
        let tags = conditions.values().map(|tag| seahash::hash(tag.as_bytes()));
        let version = tags.chain(stated_time.map(version_of)).reduce(u64::wrapping_add);
        Self { version, stated_time, started }
    }

    /// The export's time, which is never later than the start of its reading.
    pub fn modified(&self) -> Time {
        let started = Time::now() - Moment::now().since(self.started);
        self.stated_time.map_or(started, |stated| stated.min(started))
    }

    /// A time in the future shows that a clock is or was wrong.
    pub(super) fn has_credible_time(&self) -> bool {
        self.stated_time.is_none_or(|stated| stated <= Time::now())
    }
}

fn version_of(modified: Time) -> u64 {
    modified.0.cast_unsigned()
}

/// Each `Duration` is a reading of the clock.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Timeline {
    uptime: Duration,
    /// When the clock read `uptime`.
    #[serde(skip)]
    origin: Moment,
    /// Each says that the entries up to this sequence number had been written by then.
    marks: Vec<(i64, Duration)>,
    export: Option<SeenExport>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct SeenExport {
    version: u64,
    /// When its predecessor was last seen. This is `None` for the first export.
    appeared_after: Option<Duration>,
    last_seen: Duration,
}

impl Timeline {
    /// Lets the clock of a saved timeline run on from now.
    pub fn resumed(self) -> Self {
        Self { origin: Moment::now(), ..self }
    }

    /// Returns `None` if there is no entry whose age is worth saving.
    pub fn to_save(&self) -> Option<Self> {
        (!self.marks.is_empty()).then(|| Self { uptime: self.at(Moment::now()), ..self.clone() })
    }

    pub fn at(&self, moment: Moment) -> Duration {
        self.uptime + moment.since(self.origin)
    }

    /// The entries up to `sequence` have been written by now.
    pub fn mark(&mut self, sequence: i64, export_lag: Duration) {
        let (now, slack) = (self.at(Moment::now()), slack(export_lag));
        match self.marks.last_mut() {
            Some((last, _)) if *last >= sequence => {}
            Some((last, time)) if *time >= now + slack => *last = sequence,
            _ => self.marks.push((sequence, now + slack * 2)),
        }
        if self.marks.len() > MAX_MARKS {
            self.marks.remove(0);
        }
    }

    /// The last sequence number that had been written at this time.
    pub fn written_by(&self, time: Option<Duration>) -> i64 {
        self.marks.iter().rfind(|mark| Some(mark.1) <= time).map_or(0, |mark| mark.0)
    }

    pub fn forget_through(&mut self, sequence: i64) {
        self.marks.retain(|mark| mark.0 > sequence);
    }

    pub fn note_unchanged(&mut self, modified: Option<Time>, moment: Moment) {
        let now = self.at(moment);
        let is_meant =
            |seen: &&mut SeenExport| modified.is_none_or(|own| version_of(own) == seen.version);
        if let Some(seen) = self.export.as_mut().filter(is_meant) {
            seen.last_seen = seen.last_seen.max(now);
        }
    }

    /// Returns a time that is no later than the export's own, if one is known.
    pub fn sight(&mut self, export: Sighting) -> Option<Duration> {
        let started = self.at(export.started);
        let Some(version) = export.version else { return Some(started) };
        let appeared_after = self.export.and_then(|seen| match seen.version == version {
            true => seen.appeared_after,
            false => Some(seen.last_seen),
        });
        self.export = Some(SeenExport { version, appeared_after, last_seen: started });
        // A file that was copied with its time is older than its appearance.
        let by_calendar = self.at(Moment::now()).checked_sub(Time::now().since(export.modified()));
        appeared_after.min(by_calendar)
    }
}
