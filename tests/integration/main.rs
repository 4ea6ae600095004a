//! Tests of the real binary, against real databases and a scripted service.

mod answers;
mod contract;
mod forwarding;
mod harness;
mod lists;
mod operating;
mod servers;
mod snapshots;
mod sqlite;
