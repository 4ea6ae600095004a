//! The absent answer: learned from the service, repeated in its place, and audited against it.
//!
//! A [`Template`] is one answer, and its evidence says which requests it is known to fit. The
//! [`Learner`] weighs each response against every answer of a route. [`Findings`] hold the keys
//! that only the service has, and [`Refusals`] the clients that it turns away.
//!
//! Nothing here reads a clock, a socket or a file; time is an argument.

mod answer;
mod audit;
mod case;
mod cause;
mod echo;
mod evidence;
mod findings;
mod fresh;
mod key_evidence;
mod language;
mod learner;
mod refusals;
mod template;
#[cfg(test)]
pub(crate) mod tests;
mod text;
mod timestamp;

pub use case::Case;
pub use cause::Cause;
pub use findings::{Findings, TrialProgress};
pub use learner::{
    Finding, Learner, Lesson, Observation, Progress, SavedAnswers, Settings, Standing,
};
pub use refusals::Refusals;
pub use template::Template;

/// Keeps a map within its limit by dropping about half of it, evenly.
fn thin_out<V>(map: &mut foldhash::HashMap<u64, V>, limit: usize) {
    if map.len() >= limit {
        let salt = map.keys().fold(0, |salt, key| salt ^ key);
        map.retain(|key, _| case::combine(*key, salt) & 1 == 0);
    }
}
