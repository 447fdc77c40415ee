//! The admin port's streams of presence events. Each hears of an event once a crash can no longer
//! erase it.

use super::command::PresenceSink;
use super::connections::Connections;
use super::context::Context;
use super::keys::Cursor;
use super::sessions::Sessions;
use crate::model::PresenceEvent;
use crate::session::SessionKey;
use parking_lot::Mutex;
use std::sync::Arc;

#[derive(Default)]
pub struct Watchers(Vec<Watcher>);

struct Watcher {
    id: u64,
    /// `None` once it wants no more.
    sink: Arc<Mutex<Option<PresenceSink>>>,
    /// Sessions from here on are still to be listed, and so it is told nothing of them yet.
    unlisted: Option<Cursor>,
}

impl Watchers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// With `snapshot`, [`Watchers::list_more`] has to be called until it is done.
    pub fn begin(&mut self, id: u64, snapshot: bool, sink: PresenceSink) {
        let sink = Arc::new(Mutex::new(Some(sink)));
        self.0.push(Watcher { id, sink, unlisted: snapshot.then(Cursor::default) });
    }

    pub fn end(&mut self, id: u64) {
        self.0.retain(|watcher| watcher.id != id);
    }

    /// Tells the watchers of a change to a session's connection.
    pub fn tell(&mut self, cx: &mut Context, session: SessionKey, event: &PresenceEvent) {
        self.0.retain(|watcher| watcher.sink.lock().is_some());
        for watcher in &self.0 {
            if watcher.unlisted.is_none_or(|unlisted| session < unlisted.session()) {
                watcher.send(cx, vec![event.to_static()], false);
            }
        }
    }

    /// Tells a watcher of the next few open connections. Returns whether there are more.
    pub fn list_more(
        &mut self,
        cx: &mut Context,
        connections: &Connections,
        sessions: &Sessions,
        id: u64,
    ) -> bool {
        let Some(watcher) = self.0.iter_mut().find(|watcher| watcher.id == id) else {
            return false;
        };
        let Some(from) = watcher.unlisted else { return false };
        let page =
            sessions.list(from, usize::MAX, |key| sessions.connected_event(connections, key));
        watcher.unlisted = page.next;
        watcher.send(cx, page.value, true);
        page.next.is_some()
    }
}

impl Watcher {
    fn send(&self, cx: &mut Context, events: Vec<PresenceEvent<'static>>, is_listing: bool) {
        let sink = self.sink.clone();
        cx.when_synced(move || {
            sink.lock().take_if(|sink| !events.into_iter().all(|event| sink(event, is_listing)));
        });
    }
}
