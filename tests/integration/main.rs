//! Tests of the real binary, against real servers and a scripted service.

mod answers;
mod browser;
mod cache;
mod chaos;
mod clients;
mod commands;
mod contract;
mod examples;
mod findings;
mod forwarding;
mod harness;
mod leaks;
mod limits;
mod lists;
mod monitoring;
mod operating;
mod protocols;
mod replicated;
mod resilience;
mod servers;
mod snapshots;
mod sqlite;
