use super::NatsError;
use bytes::Bytes;

/// A key-value bucket. Reads come from its leader, and each call gives up after about a second.
#[derive(Clone)]
pub struct Bucket {}

pub struct Entry {
    pub revision: u64,
    pub value: Bytes,
}

/// A short token that is valid in a key, a subject and a stream's name, for any text.
pub fn key_of(_text: &str) -> String {
    todo!()
}

impl Bucket {
    pub async fn get(&self, _key: &str) -> Result<Option<Entry>, NatsError> {
        todo!()
    }

    /// Writes if the key is at `revision`, where 0 is absent, and returns the new revision. `None`
    /// if it is not. After an error it may have been written or not.
    pub async fn swap(
        &self,
        _key: &str,
        _revision: u64,
        _value: Bytes,
    ) -> Result<Option<u64>, NatsError> {
        todo!()
    }

    /// Removes the key that is at `revision`, and leaves no marker. It does nothing if none is.
    pub async fn delete(&self, _revision: u64) -> Result<(), NatsError> {
        todo!()
    }

    /// Shows `found` every key written after `revision`, oldest first, up to the bucket's last
    /// revision when the call began at least. Returns the revision to go on from.
    pub async fn changes(
        &self,
        _revision: u64,
        _found: impl FnMut(&str, Entry),
    ) -> Result<u64, NatsError> {
        todo!()
    }
}
