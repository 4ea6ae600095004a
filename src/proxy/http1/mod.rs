//! HTTP/1 connections from clients.
//!
//! A request is read in one of two lanes. The fast lane parses a bodiless HTTP/1.1 GET or HEAD in
//! place, and Pingora's session reads every other request.

pub(super) mod connection;
mod fast_lane;
#[cfg(any(test, feature = "fuzzing"))]
pub mod framing_checks;
mod outbox;
mod pingora_lane;
