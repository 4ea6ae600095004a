//! A set without threads, whose follower and scans move only when a test says so.

use std::sync::mpsc::Receiver;

use super::follower::{Follower, Message};
use super::{KeySet, Settings};
use crate::source::Source;

pub struct Stepped {
    follower: Follower,
    inbox: Receiver<Message>,
}

impl Stepped {
    pub fn new(settings: Settings, source: Box<dyn Source>) -> (KeySet, Self) {
        let (set, follower, inbox) = KeySet::at_rest(settings, source).unwrap();
        (set, Self { follower, inbox })
    }

    pub fn turn(&mut self) {
        _ = self.follower.turn(self.inbox.try_iter());
        self.follower.saver.finish_commit();
    }

    /// What a scan's thread would run.
    pub fn due_scan(&mut self, set: &KeySet) -> Option<impl FnOnce() + use<>> {
        let (order, mailbox) = (self.follower.due_scan()?, set.follower.clone());
        Some(move || drop(mailbox.send(Message::Scanned(Box::new(order.run())))))
    }
}
