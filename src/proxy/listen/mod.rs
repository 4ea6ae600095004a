//! Listening sockets, and the threads that take in and serve their connections.

mod admission;
pub(super) mod connection_table;
pub(super) mod listener;
mod pacing;
pub(super) mod workers;
