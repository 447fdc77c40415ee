//! How a shard answers another thread.

use super::keys::Cursor;

/// Takes the answer to a command. A shard that stops drops it.
pub struct Reply<T>(Box<dyn FnOnce(T) + Send>);

/// The result for some of a shard's sessions.
pub struct Paged<T> {
    pub value: T,
    /// Where to go on, unless these were the last.
    pub next: Option<Cursor>,
}

impl<T> Reply<T> {
    /// `take` runs on the shard's thread or the cluster's, so it must not block.
    pub fn new(take: impl FnOnce(T) + Send + 'static) -> Self {
        Self(Box::new(take))
    }

    pub fn send(self, answer: T) {
        (self.0)(answer);
    }
}

impl<T: Send + 'static> Reply<T> {
    /// Returns a reply and its receiving end, which can be awaited or waited for.
    pub fn channel() -> (Self, oneshot::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        // The asker may have stopped waiting.
        (Self::new(|answer| drop(sender.send(answer))), receiver)
    }
}
