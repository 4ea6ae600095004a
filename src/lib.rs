//! A reverse proxy that answers "this key does not exist" from a Bloom filter.
//!
//! The promise: **never a wrong "absent"; any doubt forwards.**
//!
//! A module imports only from the rows above its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `sync` | atomics that the model check can replace |
//! | [`clock`], [`counter`], [`tls`], [`compression`], [`state`], [`batch`] | time, counts, certificates, files and tasks |
//! | [`filter`], [`key`], [`message`] | membership filters; folding and plain keys; views of HTTP |
//! | [`keyfilter`], [`traffic`] | a filter of folded keys, and its file format; who misses what |
//! | [`route`], [`source`] | which requests are plain lookups; where keys come from |
//! | [`absent`], [`cache`], [`keyset`] | the learned answer and its audit; stored responses; a current filter and its barrier |
//! | [`decide`] | facts in, decision and reason out |
//! | [`gate`] | the steps of one request |
//! | [`proxy`] | connections from clients, and to the service |
//! | [`admin`], [`config`] | the operator's listener; the YAML file |
//! | [`server`] | wiring and signals |
//! | [`cli`] | the commands |

pub mod absent;
pub mod admin;
pub mod batch;
pub mod cache;
pub mod cli;
pub mod clock;
pub mod compression;
pub mod config;
pub mod counter;
pub mod decide;
pub mod filter;
pub mod gate;
pub mod key;
pub mod keyfilter;
pub mod keyset;
pub mod message;
pub mod proxy;
pub mod route;
pub mod server;
#[cfg(test)]
mod simulation;
pub mod source;
pub mod state;
mod sync;
pub mod tls;
pub mod traffic;
