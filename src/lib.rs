//! A reverse proxy that answers "this key does not exist" from a Bloom filter.
//!
//! The promise: **never a wrong "absent"; any doubt forwards.**
//!
//! A module imports only from the rows above its own.
//!
//! | Modules | Job |
//! |---|---|
//! | [`clock`], [`counter`], [`tls`], [`compression`], [`state`], [`turn`] | time, counts, certificates, files and tasks |
//! | [`filter`], [`key`], [`message`] | membership filters; folding and plain keys; views of HTTP |
//! | [`keyfilter`] | a filter of folded keys, and its file format |
//! | [`route`], [`source`] | which requests are plain lookups; where keys come from |
//! | [`ledger`] | the writes since an export: journal and Redis |
//! | [`absent`], [`cache`], [`keyset`] | the learned answer and its audit; stored responses; a current filter and its barrier |
//! | [`decide`] | facts in, decision and reason out |
//! | [`gate`] | the steps of one request |
//! | [`proxy`], [`admin`], [`config`] | connections; the operator's listener; the YAML file |
//! | [`server`], [`cli`] | wiring and signals; the commands |

pub mod absent;
pub mod admin;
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
pub mod ledger;
pub mod message;
pub mod proxy;
pub mod route;
pub mod server;
pub mod source;
pub mod state;
pub mod tls;
pub mod turn;
