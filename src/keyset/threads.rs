//! Runs a set's follower, and each of its scans, on a thread of its own.

use std::sync::mpsc::{Receiver, Sender};
use std::thread::Builder;

use super::follower::{Follower, Message, ScanOrder};
use crate::clock::Moment;

/// `mailbox` leads to `inbox`.
pub(super) fn spawn(
    mut follower: Follower,
    mailbox: Sender<Message>,
    inbox: Receiver<Message>,
) -> std::io::Result<()> {
    let run = move || loop {
        if let Some(order) = follower.due_scan() {
            start_scan(order, &mailbox);
        }
        let first = inbox.recv_timeout(follower.wake_at().since(Moment::now())).ok();
        if follower.step(first.into_iter().chain(inbox.try_iter())).is_break() {
            return;
        }
    };
    Builder::new().name("follower".into()).spawn(run).map(drop)
}

/// The old generation goes on answering meanwhile.
fn start_scan(order: ScanOrder, mailbox: &Sender<Message>) {
    let report = |mailbox: &Sender<Message>, result| {
        mailbox.send(Message::Scanned(Box::new(result))).ok();
    };
    let own = mailbox.clone();
    if let Err(error) = Builder::new().name("scan".into()).spawn(move || report(&own, order.run()))
    {
        report(mailbox, Err(error.into()));
    }
}
