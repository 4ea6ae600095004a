//! Tests of the real binary, against real databases and a scripted service.

mod answers;
mod contract;
mod forwarding;
mod harness;
mod operating;
mod servers;
mod sqlite;
