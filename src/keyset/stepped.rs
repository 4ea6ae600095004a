//! A set without threads, whose follower and scans move only when a test says so.

use std::sync::mpsc::{Receiver, Sender};

use super::follower::{Follower, Message, ScanOrder};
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::FutureExt;

    use super::*;
    use crate::clock::{AtomicMoment, Moment, virtual_time};
    use crate::key::StoredKey;
    use crate::keyset::Lookup;
    use crate::source::list::ListCursor;
    use crate::source::{Result, Scan};

    /// While it is being opened, the service denies a key, which is then committed.
    struct SlowToOpen(Arc<AtomicMoment>);

    impl Source for SlowToOpen {
        fn describe(&self) -> String {
            String::new()
        }

        fn verify(&self) -> Result<()> {
            Ok(())
        }

        fn scan(&self, sink: &mut dyn FnMut(StoredKey)) -> Result<Scan> {
            self.0.set(Moment::now());
            sink(StoredKey::Text("new"));
            Ok(Scan::new(ListCursor::UNWATCHED))
        }
    }

    #[test]
    fn a_denial_from_during_a_scan_does_not_outlast_it() {
        virtual_time::start();
        let denied_at = Arc::<AtomicMoment>::default();
        let (set, mut follower) =
            Stepped::new(Settings::default(), Box::new(SlowToOpen(denied_at.clone())));
        follower.due_scan(&set).unwrap().scan()();
        follower.turn();
        let lookup = |denied_at| set.lookup_denied("new", Moment::now(), denied_at).now_or_never();
        assert!(matches!(lookup(denied_at.get()), Some(Lookup::Maybe)));
        assert!(matches!(lookup(Moment::now()), Some(Lookup::Missing(_))));
    }
}
