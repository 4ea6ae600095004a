//! Tests of the real binary, against real servers and a scripted service.

mod answers;
mod browser;
mod cache;
mod chaos;
mod commands;
mod contract;
mod examples;
mod forwarding;
mod harness;
mod limits;
mod lists;
mod monitoring;
mod operating;
mod protocols;
mod resilience;
mod servers;
mod snapshots;
mod sqlite;
