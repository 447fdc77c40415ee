use super::socket::Socket;
use crate::shard::ConnectionKey;

/// By the slot of their connection.
#[derive(Default)]
pub struct Sockets {
    slots: Vec<Option<(ConnectionKey, Socket)>>,
    /// Those whose slot was reused before the shard's effect for them was carried out.
    displaced: Vec<(ConnectionKey, Socket)>,
    /// Those that may have to be registered: new ones, and those that have just been full.
    pub new: Vec<ConnectionKey>,
}

impl Sockets {
    pub fn insert(&mut self, key: ConnectionKey, socket: Socket) {
        let slot = key.index();
        if self.slots.len() <= slot {
            self.slots.resize_with(slot + 1, || None);
        }
        let old = self.slots[slot].replace((key, socket));
        self.displaced.extend(old);
        self.new.push(key);
    }

    #[inline]
    pub fn get(&mut self, key: ConnectionKey) -> Option<&mut Socket> {
        let (current, socket) = self.slots.get_mut(key.index())?.as_mut()?;
        (*current == key).then_some(socket)
    }

    /// To be called after a socket may have been written to.
    #[inline]
    pub fn note_write(&mut self, key: ConnectionKey) {
        if self.get(key).is_some_and(|socket| socket.needs_registering()) {
            self.new.push(key);
        }
    }

    pub fn shrink(&mut self) {
        while self.slots.pop_if(|slot| slot.is_none()).is_some() {}
        self.slots.shrink_to(2 * self.slots.len());
    }

    pub fn remove(&mut self, key: ConnectionKey) -> Option<Socket> {
        let current = self.slots.get_mut(key.index())?.take_if(|(current, _)| *current == key);
        current.map(|(_, socket)| socket).or_else(|| {
            let at = self.displaced.iter().position(|&(other, _)| other == key)?;
            Some(self.displaced.swap_remove(at).1)
        })
    }
}
