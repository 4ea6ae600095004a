//! What one route knows about its absent answers, and whether it may give them.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::answer::Answer;
use super::audit::Auditor;
use super::case::Seeds;
use super::evidence::Gap;
use super::template::Sample;
use super::text::Misfit;
use super::{Case, Cause, Findings, Refusals, Template, TrialProgress};
use crate::clock::Moment;
use crate::message::Response;
use crate::route::{Kind, PlainRequest, Role, is_made_of_words};

const MAX_ANSWERS: usize = 64;
const MAX_LEARNED_BYTES: usize = 16 << 20;
/// With this many answers that came only once, the service is taken to make each one differently.
const UNREPEATED_ANSWERS: usize = 8;

#[derive(Clone, Debug)]
pub struct Settings {
    pub absent_status: Vec<u16>,
    pub written: Option<Template>,
    /// The lease of a credential on any route. Without it, only public routes give leases.
    pub trust_credentials_for: Option<Duration>,
    pub asks_words_first: bool,
    pub asks_retries: bool,
    pub starts_with_trial: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            absent_status: vec![404, 410],
            written: None,
            trust_credentials_for: None,
            asks_words_first: true,
            asks_retries: true,
            starts_with_trial: false,
        }
    }
}

/// Whether a confirmed miss may be answered.
#[derive(Clone, Copy, Debug)]
pub enum Standing<'a> {
    Ready(&'a Template),
    AuditDue,
    /// The key is made of words, and the service has not called it absent lately.
    Word,
    /// The key was denied before, and the service has not called it absent since.
    Retry,
    Learning,
    Unlisted(Kind),
    Credential,
    Exception,
    RefusedClient,
    Suspended,
}

/// The service's answer to a key that a current filter lacks.
pub struct Observation<'a> {
    status: u16,
    sample: Result<Sample<'a>, &'static str>,
    now: Moment,
    /// When the scan behind that filter began.
    scanned_at: Moment,
}

impl<'a> Observation<'a> {
    /// Decodes the body, which should not be done under the learner's lock.
    pub fn new(
        response: &'a Response,
        is_head: bool,
        now: Moment,
        wall_clock: SystemTime,
        scanned_at: Moment,
    ) -> Self {
        Self {
            status: response.status,
            sample: Sample::new(response, is_head, wall_clock),
            now,
            scanned_at,
        }
    }
}

/// What one observation has changed.
#[derive(Debug, Default)]
pub struct Lesson {
    pub finding: Option<Finding>,
    /// Why the request could not have been answered.
    pub causes: Vec<Cause>,
}

/// Each of these changes the [`Findings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The key is not absent, but would not have been denied.
    Exception,
    /// The service has a key that would have been denied.
    Mismatch { is_suspended: bool },
    /// A suspension or a trial has ended.
    Cleared,
}

#[derive(Clone, Debug, Serialize)]
pub struct Progress {
    pub answers: usize,
    pub confirmed_classes: usize,
    pub exceptions: usize,
    /// While the route is suspended: how many more misses the service must confirm.
    pub suspended_for_misses: Option<usize>,
    pub trial_needs: Option<TrialProgress>,
    pub size_bytes: usize,
}

/// What a restart would otherwise have to learn again.
#[derive(Serialize, Deserialize)]
pub struct SavedAnswers {
    /// The hashes within are of no use under another seed.
    seed: u64,
    answers: Vec<Answer>,
    denied_keys: Vec<(u16, u32)>,
}

pub struct Learner {
    settings: Settings,
    answers: Vec<Answer>,
    findings: Findings,
    seeds: Seeds,
    auditor: Auditor,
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

    pub fn is_refusal(&self, status: u16) -> bool {
        Refusals::is_refusal(status) && !self.is_absent_status(status)
    }

    /// Whether a response says that the key exists. `by_content` judges if the status cannot.
    pub fn status_says_found(
        &self,
        status: u16,
        by_content: impl FnOnce() -> Option<bool>,
    ) -> Option<bool> {
        if self.denies(status) {
            Some(false)
        } else if self.absent_is_success() && !proves_nothing(status) && !self.is_refusal(status) {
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
    pub fn new(settings: Settings, findings: Findings) -> Self {
        Self {
            settings,
            answers: Vec::new(),
            seeds: Seeds::new(findings.seed),
            findings,
            auditor: Auditor::new(),
        }
    }

    /// `holds_keys` says whether any stored key may have this parent.
    pub fn case<'a>(
        &self,
        plain: &'a PlainRequest<'a>,
        holds_keys: impl Fn(&str) -> bool,
    ) -> Case<'a> {
        Case::new(plain, self.seeds, holds_keys)
    }

    /// The answers that the service has given since this process began, or since its last outage.
    fn current_answers(&self) -> impl Iterator<Item = &Answer> {
        let recovered_at = self.auditor.recovered_at.get();
        self.answers.iter().filter(move |answer| answer.given_at > recovered_at)
    }

    fn answer_for(&self, case: &Case) -> Option<&Answer> {
        self.current_answers()
            .find(|answer| answer.covers(case, self.settings.trust_credentials_for))
    }

    fn is_word(&self, case: &Case) -> bool {
        self.settings.asks_words_first && is_made_of_words(&case.plain.key.text)
    }

    /// `will_deny` says that a ready answer is going to be sent. Without it, nothing changes.
    pub fn standing(&self, case: &Case, will_deny: bool) -> Standing<'_> {
        let now = case.plain.request.arrived;
        if self.findings.is_exception(case.key_hash) {
            return Standing::Exception;
        }
        if self.findings.suspended_for_misses().is_some() {
            return Standing::Suspended;
        }
        let Some(answer) = self.answer_for(case) else { return self.standing_without_answer(case) };
        let (is_word, denials) = (self.is_word(case), self.auditor.denials(case.key_hash));
        let is_confirmed =
            (is_word || denials > 0) && answer.was_given_for(case, self.auditor.recovered_at.get());
        if is_word && !is_confirmed {
            return Standing::Word;
        }
        let is_retry = self.settings.asks_retries && denials > 0 && !is_confirmed;
        if is_retry && self.auditor.can_afford_retry(denials, now) {
            will_deny.then(|| self.auditor.pay_for_retry(now));
            return Standing::Retry;
        }
        if will_deny
            && (self.auditor.takes_audit(case.key_hash, now) || answer.takes_early_audit(now))
        {
            return Standing::AuditDue;
        }
        if will_deny && !is_confirmed {
            self.auditor.count_denial(case.key_hash);
        }
        Standing::Ready(&answer.template)
    }

    fn standing_without_answer(&self, case: &Case) -> Standing<'_> {
        let standings = self.nearest_gaps(case).into_iter().filter_map(|gap| match gap {
            Gap::Anonymous | Gap::Lease if case.credentials.is_some() => Some(Standing::Credential),
            Gap::Value(feature, _) if matches!(feature.role, Role::Unknown | Role::Selector) => {
                Some(Standing::Unlisted(feature.kind))
            }
            _ => None,
        });
        standings.into_iter().next().unwrap_or(Standing::Learning)
    }

    /// The gaps of the confirmed answer that comes closest to covering the case.
    fn nearest_gaps<'a>(&self, case: &Case<'a>) -> Vec<Gap<'a>> {
        let confirmed = self.current_answers().filter(|answer| answer.keys.is_confirmed());
        let gaps = confirmed.map(|answer| answer.gaps(case, self.settings.trust_credentials_for));
        gaps.min_by_key(Vec::len).unwrap_or(vec![Gap::Key])
    }

    pub fn causes(&self, case: &Case) -> Vec<Cause> {
        Cause::of_gaps(case, &self.nearest_gaps(case))
    }

    /// Returns `None` if the absent answer to such a request is not known yet.
    pub fn differs_from_absent_answer(&self, case: &Case, seen: &Observation) -> Option<bool> {
        let template = &self.answer_for(case)?.template;
        Some(!seen.sample.as_ref().is_ok_and(|sample| template.fit(case, sample, false).is_ok()))
    }

    /// What the service says of stored keys shows when an outage ends.
    pub fn note_stored_key(&self, was_found: bool, now: Moment) {
        self.auditor.note_stored_key(was_found, now);
    }

    /// The service has refused the client under this key's parent.
    pub fn withdraw_access(&mut self, case: &Case) {
        self.answers.iter_mut().for_each(|answer| answer.evidence.withdraw_access(case));
    }

    pub fn observe(&mut self, case: &Case, seen: &Observation) -> Lesson {
        if proves_nothing(seen.status) || self.findings.is_exception(case.key_hash) {
            return Lesson::default();
        }
        let (status, is_word) = (seen.status, self.is_word(case));
        let was_denied = self.auditor.denials(case.key_hash) > 0;
        let was_covered = self.answer_for(case).is_some();
        let is_absent_status = self.settings.is_absent_status(status);
        let fits = match &seen.sample {
            Ok(sample) if is_absent_status => self.fit_all(case, sample),
            _ => vec![Err(Misfit::Differs); self.answers.len()],
        };
        let is_known = fits.iter().any(Result::is_ok);
        let has_csrf_token = fits.iter().any(|fit| matches!(fit, Err(Misfit::CsrfToken)));
        let gaps = self.weigh(case, status, fits, is_word || was_denied);

        let by_content = || was_covered.then_some(!is_known);
        let is_found = !(is_absent_status && is_known)
            && self
                .settings
                .status_says_found(status, by_content)
                .unwrap_or(!is_absent_status && status < 400);
        let is_rejected = !is_absent_status && !self.settings.is_refusal(status);
        let finding = if is_found && was_covered && !is_word {
            Some(Finding::Mismatch {
                is_suspended: self.findings.add_mismatch(case.key_hash, was_denied, seen.now),
            })
        } else if is_found || is_rejected && was_covered {
            self.findings.add_exception(case.key_hash).then_some(Finding::Exception)
        } else if is_known {
            self.findings
                .count_confirmed_miss(case.key_hash, seen.scanned_at, seen.now)
                .then_some(Finding::Cleared)
        } else {
            None
        };
        let causes = match gaps {
            Some(gaps) => Cause::of_gaps(case, &gaps),
            None if is_found && was_covered => Vec::new(),
            None if !is_absent_status => vec![Cause::Status(status)],
            None => vec![match self.add_answer(case, seen, is_word || was_denied) {
                Err(obstacle) => Cause::Unrepeatable(obstacle),
                Ok(()) if has_csrf_token => {
                    Cause::Unrepeatable("the absent answer holds a CSRF token")
                }
                Ok(()) => self.cause_of_new_answer(),
            }],
        };
        self.make_room();
        Lesson { finding, causes }
    }

    /// Compares the sample with each answer. Only an answer that came once may turn out to hold
    /// a fresh id, as in a later one a new value is rather that of a new deployment.
    fn fit_all(&self, case: &Case, sample: &Sample) -> Vec<Result<Template, Misfit>> {
        let fit = |answer: &Answer, may_add_ids| answer.template.fit(case, sample, may_add_ids);
        let mut fits: Vec<_> = self.answers.iter().map(|answer| fit(answer, false)).collect();
        if !fits.iter().any(Result::is_ok) {
            let single = self
                .answers
                .iter()
                .enumerate()
                .rev()
                .filter(|(_, answer)| answer.keys.support() == 1);
            let widened = single
                .map(|(index, answer)| (index, fit(answer, true)))
                .find(|(_, fit)| fit.is_ok());
            widened.into_iter().for_each(|(index, fit)| fits[index] = fit);
        }
        fits
    }

    /// Counts the response for or against each answer. Returns the fewest gaps of those that it fits.
    fn weigh<'a>(
        &mut self,
        case: &Case<'a>,
        status: u16,
        fits: Vec<Result<Template, Misfit>>,
        is_notable: bool,
    ) -> Option<Vec<Gap<'a>>> {
        let (settings, mut fits, mut fewest) = (&self.settings, fits.into_iter(), None::<Vec<Gap>>);
        let is_rejected =
            !settings.is_absent_status(status) && !settings.is_refusal(status) && status >= 400;
        self.answers.retain_mut(|answer| {
            let gaps = answer.gaps(case, settings.trust_credentials_for);
            match fits.next().unwrap_or(Err(Misfit::Differs)) {
                Ok(template) => {
                    answer.template = template;
                    answer.agree(case, settings.trust_credentials_for, is_notable);
                    if fewest.as_ref().is_none_or(|fewest| gaps.len() < fewest.len()) {
                        fewest = Some(gaps);
                    }
                }
                Err(Misfit::RepeatedId) if !answer.keys.is_confirmed() => return false,
                Err(_) => {
                    if matches!(gaps[..], [] | [Gap::Key]) {
                        answer.keys.disagree(case, is_rejected);
                    }
                    match gaps.is_empty() {
                        true => answer.evidence.doubt_all(case),
                        false => answer.evidence.doubt_gaps(case, &gaps),
                    }
                }
            }
            true
        });
        fewest
    }

    fn add_answer(
        &mut self,
        case: &Case,
        seen: &Observation,
        is_notable: bool,
    ) -> Result<(), &'static str> {
        let sample = seen.sample.as_ref().map_err(|obstacle| *obstacle)?;
        let template = match &self.settings.written {
            Some(written) => written
                .fit(case, sample, false)
                .map_err(|_| "the service's answer is not the one under absent:")?,
            None => Template::infer(case, sample)?,
        };
        let mut answer = Answer::new(template);
        answer.agree(case, self.settings.trust_credentials_for, is_notable);
        self.answers.push(answer);
        Ok(())
    }

    fn cause_of_new_answer(&self) -> Cause {
        match self.answers.iter().filter(|answer| answer.keys.support() == 1).count() {
            UNREPEATED_ANSWERS.. => {
                Cause::Unrepeatable("the absent answers differ from one another")
            }
            _ => Cause::Learning,
        }
    }

    /// Evicts unconfirmed answers first, so that a flood of new ones cannot displace the useful.
    /// But a share is left to them, or none would last until it is confirmed.
    fn make_room(&mut self) {
        while self.answers.len() > MAX_ANSWERS || self.size_bytes() > MAX_LEARNED_BYTES {
            let unconfirmed =
                self.answers.iter().filter(|answer| !answer.keys.is_confirmed()).count();
            let spares_confirmed = unconfirmed * 4 > self.answers.len();
            let weakest = self.answers.iter().enumerate().min_by_key(|(_, answer)| {
                (answer.keys.is_confirmed() == spares_confirmed, answer.given_at)
            });
            let Some((weakest, _)) = weakest else { return };
            self.answers.remove(weakest);
        }
    }

    fn size_bytes(&self) -> usize {
        self.answers.iter().map(Answer::size_bytes).sum()
    }

    pub fn forget_answers(&mut self) {
        self.answers.clear();
    }

    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    pub fn is_on_trial(&self) -> bool {
        self.settings.starts_with_trial && self.findings.trial_progress(Moment::NEVER).is_some()
    }

    pub fn progress(&self, now: Moment) -> Progress {
        Progress {
            answers: self.answers.len(),
            confirmed_classes: self
                .current_answers()
                .map(|answer| answer.keys.confirmed_shapes())
                .sum(),
            exceptions: self.findings.exceptions(),
            suspended_for_misses: self.findings.suspended_for_misses(),
            trial_needs: self
                .findings
                .trial_progress(now)
                .filter(|_| self.settings.starts_with_trial),
            size_bytes: self.size_bytes(),
        }
    }

    /// Returns `None` if there is nothing worth saving. Hashes of keys are left out unless
    /// `with_keys` is set, as they would let a reader of the file guess passwords.
    pub fn saved_answers(&self, with_keys: bool) -> Option<SavedAnswers> {
        let confirmed = self.answers.iter().filter(|answer| answer.keys.is_confirmed());
        let learned = confirmed.clone().filter(|answer| !answer.template.is_written);
        let copy = |answer: &Answer| {
            let mut copy = Answer::new(answer.template.clone());
            (copy.keys, copy.evidence) = (answer.keys.anonymised(), answer.evidence.clone());
            copy
        };
        (confirmed.count() > 0).then(|| SavedAnswers {
            seed: self.findings.seed,
            answers: learned.map(copy).collect(),
            denied_keys: if with_keys { self.auditor.denied_keys() } else { Vec::new() },
        })
    }

    /// The service must give each answer once more before it is used.
    pub fn restore(&mut self, saved: SavedAnswers) {
        if saved.seed == self.findings.seed {
            self.auditor.restore_denied_keys(&saved.denied_keys);
            self.answers = if self.settings.written.is_none() { saved.answers } else { Vec::new() };
        }
    }
}
