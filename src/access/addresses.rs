use crate::model::ClientId;
use crate::table::SplitMap;
use ahash::HashMap;
use parking_lot::Mutex;
use std::net::IpAddr;
use std::sync::Arc;

/// A listener's limit on the connections from one address.
///
/// It counts client ids, so that a device at the limit can still replace its own dead connection.
pub struct AddressLimit {
    limit: usize,
    counts: Arc<Mutex<SplitMap<IpAddr, HashMap<ClientId, usize>>>>,
}

/// Counts one connection against the limit until it is dropped.
pub struct AddressPermit {
    addresses: Arc<AddressLimit>,
    address: IpAddr,
    client_id: ClientId,
}

impl AddressLimit {
    pub fn new(limit: usize) -> Self {
        Self { limit, counts: Arc::default() }
    }

    /// Returns another limit that counts the same connections.
    pub fn with_limit(&self, limit: usize) -> Self {
        Self { limit, counts: self.counts.clone() }
    }

    /// Counts a connection. If the address is at the limit, returns the limit as the error.
    pub fn acquire(
        self: &Arc<Self>,
        address: IpAddr,
        client_id: &ClientId,
    ) -> Result<AddressPermit, usize> {
        let mut counts = self.counts.lock();
        let ids = counts.get_or_insert_with(address, HashMap::default);
        if ids.len() >= self.limit && !ids.contains_key(client_id) {
            return Err(self.limit);
        }
        *ids.entry(client_id.clone()).or_default() += 1;
        Ok(AddressPermit { addresses: self.clone(), address, client_id: client_id.clone() })
    }
}

impl Drop for AddressPermit {
    fn drop(&mut self) {
        let mut counts = self.addresses.counts.lock();
        let Some(ids) = counts.get_mut(&self.address) else { return };
        match ids.get_mut(&self.client_id) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                ids.remove(&self.client_id);
            }
        }
        if ids.is_empty() {
            counts.remove(&self.address);
        }
    }
}
