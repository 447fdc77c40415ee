use crate::model::ClientId;
use ahash::HashMap;
use parking_lot::Mutex;
use std::net::IpAddr;
use std::sync::Arc;

/// A listener's limit on the connections from one address.
///
/// It counts client ids, so that a device at the limit can still replace its own dead connection.
pub struct Addresses {
    limit: usize,
    seats: Arc<Mutex<HashMap<IpAddr, HashMap<ClientId, usize>>>>,
}

/// Counts for as long as it lives.
pub struct AddressSeat {
    addresses: Arc<Addresses>,
    address: IpAddr,
    client_id: ClientId,
}

impl Addresses {
    pub fn new(limit: usize) -> Self {
        Self { limit, seats: Arc::default() }
    }

    /// Another limit for the same connections.
    pub fn with_limit(&self, limit: usize) -> Self {
        Self { limit, seats: self.seats.clone() }
    }

    /// The error is the limit.
    pub fn seat(
        self: &Arc<Self>,
        address: IpAddr,
        client_id: &ClientId,
    ) -> Result<AddressSeat, usize> {
        let mut seats = self.seats.lock();
        let ids = seats.entry(address).or_default();
        if ids.len() >= self.limit && !ids.contains_key(client_id) {
            return Err(self.limit);
        }
        *ids.entry(client_id.clone()).or_default() += 1;
        Ok(AddressSeat { addresses: self.clone(), address, client_id: client_id.clone() })
    }
}

impl Drop for AddressSeat {
    fn drop(&mut self) {
        let mut seats = self.addresses.seats.lock();
        let Some(ids) = seats.get_mut(&self.address) else { return };
        match ids.get_mut(&self.client_id) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = ids.remove(&self.client_id),
        }
        if ids.is_empty() {
            seats.remove(&self.address);
        }
    }
}
