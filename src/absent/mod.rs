//! The absent answer: learned from the service, repeated in its place, and audited against it.
//!
//! Nothing here reads a clock or a socket; time is an argument.

mod audit;
mod case;
mod evidence;
mod learner;
mod template;
#[cfg(test)]
mod tests;
mod text;

pub use case::Case;
pub use learner::{Finding, Learner, Observation, Progress, Settings, Standing};
pub use template::Template;
