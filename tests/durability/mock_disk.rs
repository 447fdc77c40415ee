//! A disk in memory that a test can hold up, fill or break, and a broker in this process to use it.

use crate::support::{Api, Client, Connect, Embedded, Publish, wait_for};
use batonmq::{Broker, Builder, Disk};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

#[derive(Default)]
pub struct MockDisk {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
pub struct State {
    files: BTreeMap<String, File>,
    holds_syncs: bool,
    held_syncs: usize,
    /// An append writes half of its bytes and fails.
    pub full: bool,
    /// The same, for snapshots alone.
    pub refuses_snapshots: bool,
    pub refused_appends: usize,
    pub fails_next_sync: bool,
    pub syncs: usize,
}

#[derive(Clone, Default)]
struct File {
    bytes: Vec<u8>,
    synced_bytes: usize,
}

impl MockDisk {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    #[track_caller]
    pub fn await_state(&self, what: &str, reached: impl Fn(&State) -> bool) {
        wait_for(what, || reached(&self.state()).then_some(()));
    }

    pub fn hold_syncs(&self) {
        self.state().holds_syncs = true;
    }

    #[track_caller]
    pub fn await_held_sync(&self) {
        self.await_state("a sync", |state| state.held_syncs > 0);
    }

    pub fn release_syncs(&self) {
        self.state().holds_syncs = false;
        self.released.notify_all();
    }

    /// Returns a disk with only what has been synced.
    pub fn after_power_loss(&self) -> Arc<Self> {
        let mut files = self.state().files.clone();
        for file in files.values_mut() {
            file.bytes.truncate(file.synced_bytes);
        }
        Arc::new(Self { state: State { files, ..State::default() }.into(), ..Self::default() })
    }
}

impl State {
    pub fn total_bytes(&self) -> usize {
        self.files.values().map(|file| file.bytes.len()).sum()
    }

    pub fn has_synced(&self, text: &str) -> bool {
        let mut synced = self.files.values().map(|file| &file.bytes[..file.synced_bytes]);
        synced.any(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
    }

    /// Returns whether one snapshot and one segment are all there is, and the snapshot is larger.
    pub fn is_compacted(&self) -> bool {
        let is_most = |(name, file): (&String, &File)| {
            name.ends_with(".snap") && 2 * file.bytes.len() > self.total_bytes()
        };
        self.files.len() == 2 && self.files.iter().any(is_most)
    }

    fn file(&mut self, name: &str) -> io::Result<&mut File> {
        self.files.get_mut(name).ok_or(ErrorKind::NotFound.into())
    }
}

impl Disk for MockDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let entry = |(name, file): (&String, &File)| (name.clone(), file.bytes.len() as u64);
        Ok(self.state().files.iter().map(entry).collect())
    }

    fn read(&self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut state = self.state();
        let start = offset as usize;
        let bytes = state.file(name)?.bytes.get(start..start + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn append(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        let refused = state.full || (state.refuses_snapshots && name.contains(".snap"));
        state.refused_appends += usize::from(refused);
        let written = if refused { &bytes[..bytes.len() / 2] } else { bytes };
        state.files.entry(name.into()).or_default().bytes.extend_from_slice(written);
        if refused { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        let mut state = self.state();
        let file = state.file(name)?;
        file.bytes.truncate(length as usize);
        file.synced_bytes = file.synced_bytes.min(file.bytes.len());
        Ok(())
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        state.held_syncs += 1;
        self.released.wait_while(&mut state, |state| state.holds_syncs);
        state.held_syncs -= 1;
        state.syncs += 1;
        if std::mem::take(&mut state.fails_next_sync) {
            return Err(io::Error::other("the medium is failing"));
        }
        let file = state.file(name)?;
        file.synced_bytes = file.bytes.len();
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let file = state.files.remove(from).ok_or(ErrorKind::NotFound)?;
        state.files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.state().files.remove(name).map(drop).ok_or(ErrorKind::NotFound.into())
    }
}

pub struct MockDiskBroker {
    pub disk: Arc<MockDisk>,
    pub address: SocketAddr,
    broker: Option<Embedded>,
}

impl MockDiskBroker {
    /// `config` is TOML. Without `threads` in it there is one shard.
    pub fn start(config: &str) -> Self {
        Self::on(Arc::default(), config)
    }

    pub fn on(disk: Arc<MockDisk>, config: &str) -> Self {
        let threads = if config.contains("threads =") { "" } else { "threads = 1\n" };
        Self::launch(disk, Embedded::configure(Broker::builder(), &[threads, config].concat()))
    }

    pub fn launch(disk: Arc<MockDisk>, builder: Builder) -> Self {
        let broker = Embedded::launch(builder.disk(disk.clone()));
        Self { disk, address: broker.address, broker: Some(broker) }
    }

    pub fn api(&self) -> Api {
        self.broker.as_ref().unwrap().api()
    }

    pub fn stats(&self) -> batonmq::Stats {
        self.broker.as_ref().unwrap().handle.stats()
    }

    pub fn shutdown(&mut self) -> Result<(), batonmq::Error> {
        self.broker.take().unwrap().handle.shutdown().map(drop)
    }

    #[track_caller]
    pub fn connect(&self, connect: &Connect) -> Client {
        Client::connect(self.address, connect)
    }

    #[track_caller]
    pub fn client(&self, client_id: &str) -> Client {
        self.connect(&Connect::new(5, client_id))
    }

    /// Clean sessions connect, subscribe and exchange messages at every QoS. With one shard, these
    /// many turns also flush whatever the broker was free to send to anyone else.
    #[track_caller]
    pub fn expect_other_traffic(&self) {
        let mut reader = self.client("");
        let mut writer = self.client("");
        reader.subscribe("transient", 2);
        for qos in 0..=2 {
            writer.publish(Publish::new("transient", "flows", qos));
            assert_eq!(reader.receive().qos, qos);
        }
        reader.disconnect();
        writer.disconnect();
    }

    /// Expects that nothing has come for `client`, though other traffic flows.
    #[track_caller]
    pub fn expect_silence(&self, client: &Client) {
        self.expect_other_traffic();
        let mut bytes = [0; 16];
        client.stream.set_nonblocking(true).unwrap();
        let peeked = client.stream.peek(&mut bytes).map_err(|error| error.kind());
        client.stream.set_nonblocking(false).unwrap();
        assert_eq!(peeked, Err(ErrorKind::WouldBlock), "the broker sent {bytes:02x?}");
    }
}

impl Drop for MockDiskBroker {
    /// Else a test that fails would wait for ever for the store's thread.
    fn drop(&mut self) {
        self.disk.release_syncs();
    }
}
