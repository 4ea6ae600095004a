//! What one route knows about its absent answers, and whether it may give them.

use std::time::{Duration, SystemTime};

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::audit::Auditor;
use super::evidence::Evidence;
use super::{Case, Template};
use crate::clock::Moment;
use crate::message::Response;

const MAX_VARIANTS: usize = 1024;
const MAX_VARIANT_BYTES: usize = 4096;
const MAX_TEMPLATES_PER_VARIANT: usize = 4;
const MAX_LEARNED_BYTES: usize = 16 << 20;
const MAX_EXCEPTIONS: usize = 16_384;
const MAX_REFUSED_CLIENTS: usize = 4096;
const REFUSAL_LASTS: Duration = Duration::from_secs(300);
/// Misses that the service must confirm in a row before a suspended route answers again.
const CLEAN_RUN: u32 = 1000;
/// Once variants without an absent answer have found this many missing keys, such variants are
/// taken to serve a catch-all page.
const CATCH_ALL_AFTER: u32 = 3;

#[derive(Clone, Debug)]
pub struct Settings {
    pub absent_status: Vec<u16>,
    pub written: Option<Template>,
}

/// Whether a confirmed miss may be answered.
#[derive(Clone, Copy, Debug)]
pub enum Standing<'a> {
    Ready(&'a Template),
    AuditDue,
    Learning,
    Exception,
    RefusedClient,
    Suspended,
}

/// The service's answer to a key that a current filter lacks.
pub struct Observation<'a> {
    pub response: &'a Response,
    pub now: Moment,
    pub wall_clock: SystemTime,
    /// When the scan behind that filter began.
    pub scanned_at: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Unremarkable,
    /// We would have given another answer, so everything is learned again.
    AnswerChanged,
    /// The service has a key that the filter lacks.
    Mismatch,
}

#[derive(Clone, Debug, Serialize)]
pub struct Progress {
    pub variants: usize,
    pub confirmed_classes: usize,
    pub exceptions: usize,
    /// While the route is suspended: how many more misses the service must confirm.
    pub suspended_for_misses: Option<u32>,
    /// Why the last miss that taught nothing did not.
    pub last_obstacle: Option<String>,
}

pub struct Learner {
    settings: Settings,
    variants: HashMap<Box<[u8]>, Variant>,
    exceptions: HashSet<u64>,
    refused_until: HashMap<u64, Moment>,
    /// A key that the service has could not be listed, so a suspension never ends.
    lost_exception: bool,
    found_without_answer: u32,
    suspension: Option<Suspension>,
    auditor: Auditor,
    last_obstacle: Option<String>,
}

#[derive(Default)]
struct Variant {
    templates: Vec<Evidence>,
    observed_at: Moment,
}

struct Suspension {
    since: Moment,
    clean: u32,
}

impl Settings {
    pub fn is_absent_status(&self, status: u16) -> bool {
        self.absent_status.contains(&status)
    }

    /// An availability check says "absent" with a success, so only its body tells.
    pub fn absent_is_success(&self) -> bool {
        self.absent_status.iter().any(|status| *status < 300)
    }

    /// Whether the status alone shows that the service lacks the key.
    pub fn denies(&self, status: u16) -> bool {
        status >= 400 && self.is_absent_status(status)
    }

    /// Whether a response says that the key exists. `by_content` judges if the status cannot.
    pub fn status_says_found(
        &self,
        status: u16,
        by_content: impl FnOnce() -> Option<bool>,
    ) -> Option<bool> {
        if self.denies(status) {
            Some(false)
        } else if self.absent_is_success() && !proves_nothing(status) {
            by_content()
        } else {
            (200..400).contains(&status).then_some(true)
        }
    }
}

/// An overloaded or failing service says nothing about the key.
fn proves_nothing(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}

impl Learner {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            variants: HashMap::default(),
            exceptions: HashSet::default(),
            refused_until: HashMap::default(),
            lost_exception: false,
            found_without_answer: 0,
            suspension: None,
            auditor: Auditor::new(),
            last_obstacle: None,
        }
    }

    pub fn standing(&self, case: &Case, now: Moment, may_audit: bool) -> Standing<'_> {
        if self.exceptions.contains(&case.key_hash) {
            return Standing::Exception;
        }
        if self.suspension.is_some() {
            return Standing::Suspended;
        }
        if self.is_refused(case, now) {
            return Standing::RefusedClient;
        }
        let ready = self
            .templates(case)
            .iter()
            .find_map(|evidence| evidence.class_for(case).map(|class| (&evidence.template, class)));
        match ready {
            None => Standing::Learning,
            Some((_, class))
                if may_audit && self.auditor.is_due(case.key_hash, &class.checked_at, now) =>
            {
                Standing::AuditDue
            }
            Some((template, _)) => Standing::Ready(template),
        }
    }

    /// Nothing, if the absent answer to such a request is not known yet.
    pub fn differs_from_absent_answer(&self, case: &Case, response: &Response) -> Option<bool> {
        let answering =
            self.templates(case).iter().find(|known| known.class_for(case).is_some())?;
        Some(!answering.template.agrees(case, response.status, response.content.as_ref()))
    }

    pub fn observe(&mut self, case: &Case, seen: &Observation) -> Finding {
        let status = seen.response.status;
        if proves_nothing(status)
            || self.exceptions.contains(&case.key_hash)
            || self.note_refusal(case, status, seen.now)
        {
            return Finding::Unremarkable;
        }
        let is_absent_status = self.settings.is_absent_status(status);
        let contradicted = self.differs_from_absent_answer(case, seen.response) == Some(true);
        let found = match status {
            _ if contradicted && self.settings.absent_is_success() => !self.settings.denies(status),
            _ if is_absent_status => false,
            200..300 => !self.is_catch_all(case),
            300..400 => contradicted,
            _ => false,
        };
        let hints_at_key = !is_absent_status
            && (status < 300
                || matches!(status, 300..=399 | 401 | 403) && !self.templates(case).is_empty());
        // Mere hints leave room for the keys that were found.
        let room = if found { MAX_EXCEPTIONS } else { MAX_EXCEPTIONS / 2 };
        if (found || contradicted || hints_at_key) && self.exceptions.len() < room {
            self.exceptions.insert(case.key_hash);
        } else {
            self.lost_exception |= found;
        }
        if contradicted {
            self.forget_answers();
        }
        if found {
            self.suspension = Some(Suspension { since: seen.now, clean: 0 });
            return Finding::Mismatch;
        }
        if let Err(obstacle) = self.learn(case, seen) {
            self.last_obstacle = Some(obstacle);
        }
        if contradicted { Finding::AnswerChanged } else { Finding::Unremarkable }
    }

    pub fn forget_answers(&mut self) {
        self.variants.clear();
    }

    /// The headers of the variant that was last learned from, as `name:value`.
    pub fn usual_headers(&self, method: &str) -> Vec<String> {
        let variants = self.variants.iter().filter(|(name, _)| name.starts_with(method.as_bytes()));
        let usual =
            variants.max_by_key(|(_, variant)| (variant.is_confirmed(), variant.observed_at));
        let text = usual.map(|(name, _)| String::from_utf8_lossy(name)).unwrap_or_default();
        text.lines()
            .skip(1)
            .filter(|line| !line.starts_with('?') && !line.ends_with(':'))
            .map(Into::into)
            .collect()
    }

    pub fn progress(&self) -> Progress {
        let templates = self.variants.values().flat_map(|variant| &variant.templates);
        Progress {
            variants: self.variants.len(),
            confirmed_classes: templates.map(Evidence::confirmed_classes).sum(),
            exceptions: self.exceptions.len(),
            suspended_for_misses: self
                .suspension
                .as_ref()
                .map(|run| CLEAN_RUN.saturating_sub(run.clean)),
            last_obstacle: self.last_obstacle.clone(),
        }
    }

    fn templates(&self, case: &Case) -> &[Evidence] {
        self.variants.get(&*case.variant).map_or(&[], |variant| &variant.templates)
    }

    fn is_refused(&self, case: &Case, now: Moment) -> bool {
        !self.refused_until.is_empty()
            && self.refused_until.get(&case.client_hash()).is_some_and(|until| now < *until)
    }

    /// Keeps the list of refused clients. Says whether this is a refusal that we expected.
    fn note_refusal(&mut self, case: &Case, status: u16, now: Moment) -> bool {
        if !matches!(status, 401 | 403) || self.settings.is_absent_status(status) {
            self.refused_until.remove(&case.client_hash());
            return false;
        }
        let expected = self.is_refused(case, now);
        if self.refused_until.len() >= MAX_REFUSED_CLIENTS && !expected {
            // Too many to tell apart, so nobody is answered until the service has been asked again.
            self.refused_until.clear();
            self.forget_answers();
        }
        self.refused_until.insert(case.client_hash(), now + REFUSAL_LASTS);
        expected
    }

    fn is_catch_all(&mut self, case: &Case) -> bool {
        let has_answer = !self.templates(case).is_empty();
        self.found_without_answer = self.found_without_answer.saturating_add((!has_answer).into());
        !has_answer && self.found_without_answer > CATCH_ALL_AFTER
    }

    fn learn(&mut self, case: &Case, seen: &Observation) -> Result<(), String> {
        let Response { status, content } = seen.response;
        let agreed = self
            .variant(case, seen.now)
            .ok_or("the request's headers are too long")?
            .weigh(case, seen);
        if !self.settings.is_absent_status(*status) {
            return Err(format!(
                "the service answered a miss with {status}, which is not in absent_status"
            ));
        }
        if agreed {
            self.count_clean_miss(seen.scanned_at);
            return Ok(());
        }
        let template = match (&self.settings.written, content) {
            (Some(written), _) if written.agrees(case, *status, content.as_ref()) => {
                written.clone()
            }
            (Some(_), _) => return Err("the service's answer is not the one under absent:".into()),
            (None, Some(content)) => Template::infer(case, *status, content, seen.wall_clock)?,
            (None, None) => return Err("the absent answer is too large".into()),
        };
        if !template.applies_to(case) {
            return Err("the absent answer repeats a key that may need escaping".into());
        }
        let mut evidence = Evidence::new(template);
        evidence.agree(case, seen.now);
        self.make_room(evidence.size_bytes());
        let variant = self.variant(case, seen.now).expect("it was accepted above");
        variant.add(evidence)
    }

    fn count_clean_miss(&mut self, scanned_at: Moment) {
        self.suspension.take_if(|run| {
            run.clean = run.clean.saturating_add(1);
            run.clean >= CLEAN_RUN && scanned_at > run.since && !self.lost_exception
        });
    }

    fn variant(&mut self, case: &Case, now: Moment) -> Option<&mut Variant> {
        if case.variant.len() > MAX_VARIANT_BYTES {
            return None;
        }
        if !self.variants.contains_key(&*case.variant) {
            self.make_room(0);
            self.variants.insert(case.variant.as_slice().into(), Variant::default());
        }
        let variant = self.variants.get_mut(&*case.variant)?;
        variant.observed_at = now;
        Some(variant)
    }

    /// Evicts unconfirmed variants first, so that a flood of new ones cannot displace the useful.
    /// But a share is left to them, or none would last until it is confirmed.
    fn make_room(&mut self, bytes: usize) {
        while self.variants.len() >= MAX_VARIANTS
            || self.learned_bytes() + bytes > MAX_LEARNED_BYTES
        {
            let unconfirmed = self.variants.values().filter(|known| !known.is_confirmed()).count();
            let spares_confirmed = unconfirmed * 4 > self.variants.len();
            let weakest = self.variants.iter().min_by_key(|(_, variant)| {
                (variant.is_confirmed() == spares_confirmed, variant.observed_at)
            });
            let Some(weakest) = weakest.map(|(name, _)| name.clone()) else { return };
            self.variants.remove(&weakest);
        }
    }

    fn learned_bytes(&self) -> usize {
        self.variants
            .values()
            .flat_map(|variant| &variant.templates)
            .map(Evidence::size_bytes)
            .sum()
    }
}

impl Variant {
    fn is_confirmed(&self) -> bool {
        self.templates.iter().any(Evidence::is_confirmed)
    }

    /// Counts the answer for or against each template, and says whether any gave it.
    fn weigh(&mut self, case: &Case, seen: &Observation) -> bool {
        let Response { status, content } = seen.response;
        let mut agreed = false;
        for known in self.templates.iter_mut().filter(|known| known.template.applies_to(case)) {
            if known.template.agrees(case, *status, content.as_ref()) {
                content.iter().for_each(|content| known.template.refine(case, content));
                known.agree(case, seen.now);
                agreed = true;
            } else {
                known.disagree(case);
            }
        }
        agreed
    }

    fn add(&mut self, evidence: Evidence) -> Result<(), String> {
        if self.templates.len() < MAX_TEMPLATES_PER_VARIANT {
            self.templates.push(evidence);
            return Ok(());
        }
        let weakest = self.templates.iter().enumerate().min_by_key(|(_, known)| known.support());
        if let Some((index, _)) = weakest.filter(|(_, known)| !known.is_confirmed()) {
            self.templates.remove(index);
            self.templates.push(evidence);
        }
        Err("the absent answers differ from one another; write one under absent:".into())
    }
}
