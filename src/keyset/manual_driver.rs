//! A set without threads, whose follower and scans move only when a test says so.

use std::sync::mpsc::{Receiver, Sender};

use super::follower::{Follower, Message, ScanOrder};
use super::{KeySet, Settings};
use crate::source::Source;

pub struct ManualDriver {
    follower: Follower,
    inbox: Receiver<Message>,
}

impl ManualDriver {
    pub fn new(settings: Settings, source: Box<dyn Source>) -> (KeySet, Self) {
        let (set, follower, inbox) = KeySet::at_rest(settings, source);
        (set, Self { follower, inbox })
    }

    pub fn step(&mut self) {
        _ = self.follower.step(self.inbox.try_iter());
        self.follower.saver.finish_commit();
    }

    pub fn due_scan(&mut self, set: &KeySet) -> Option<Scanner> {
        Some(Scanner(self.follower.due_scan()?, set.follower.clone()))
    }
}

/// What a scan's thread would do.
pub struct Scanner(ScanOrder, Sender<Message>);

impl Scanner {
    /// Returns the last step, which tells the follower.
    pub fn scan(self) -> impl FnOnce() {
        let result = Box::new(self.0.run());
        move || drop(self.1.send(Message::Scanned(result)))
    }
}
