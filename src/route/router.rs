//! Finds the route of a request, in time that does not grow with the number of routes.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Pattern, Route};
use crate::message::Request;

pub struct Router {
    by_directory: HashMap<Box<[u8]>, Vec<Candidate>>,
    /// The lengths of the directories, longest first.
    lengths: Vec<usize>,
}

struct Candidate {
    index: usize,
    host: Option<String>,
    pattern: Pattern,
}

impl Router {
    pub fn new<'a>(routes: impl IntoIterator<Item = &'a Route>) -> Self {
        let mut by_directory = HashMap::<Box<[u8]>, Vec<Candidate>>::default();
        for (index, route) in routes.into_iter().enumerate() {
            let entry =
                Candidate { index, host: route.host.clone(), pattern: route.pattern.clone() };
            by_directory
                .entry(route.pattern.directory().as_bytes().into())
                .or_default()
                .push(entry);
        }
        for entries in by_directory.values_mut() {
            entries
                .sort_by_key(|entry| Reverse((entry.pattern.specificity(), entry.host.is_some())));
        }
        let mut lengths: Vec<usize> = by_directory.keys().map(|path| path.len()).collect();
        lengths.sort_by_key(|length| Reverse(*length));
        lengths.dedup();
        Self { by_directory, lengths }
    }

    /// The index of the most specific matching route.
    pub fn find(&self, request: &Request) -> Option<usize> {
        let directories = self.lengths.iter().filter_map(|length| {
            request.target.as_bytes().get(..*length).filter(|path| path.ends_with(b"/"))
        });
        directories
            .filter_map(|directory| self.by_directory.get(directory))
            .flatten()
            .filter(|entry| entry.host.as_deref().is_none_or(|host| is_for_host(request, host)))
            .find_map(|entry| entry.pattern.values(request).map(|_| entry.index))
    }
}

/// A host without a port stands for every port.
fn is_for_host(request: &Request, host: &str) -> bool {
    let sent = request.header("host").unwrap_or_default();
    sent.split_at_checked(host.len()).is_some_and(|(name, port)| {
        name.eq_ignore_ascii_case(host.as_bytes()) && matches!(port, [] | [b':', ..])
    })
}
