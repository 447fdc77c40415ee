//! A disk that loses, tears and reorders whatever was not synced when the power fails.

use batonmq::Disk;
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::io;

const SECTOR_BYTES: usize = 64;

#[derive(Default)]
pub struct LossyDisk(Mutex<State>);

#[derive(Default)]
pub struct State {
    files: BTreeMap<String, File>,
    /// Removals that may not have reached the disk.
    removed: BTreeMap<String, File>,
    /// Those that change something.
    pub operations: u64,
    /// The operation that the power fails in.
    pub fails_at: Option<u64>,
    pub is_dead: bool,
    pub is_full: bool,
    /// The most that its files have taken together.
    pub peak_bytes: usize,
}

#[derive(Clone, Default)]
struct File {
    bytes: Vec<u8>,
    synced: Vec<u8>,
}

impl LossyDisk {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn copy(&self) -> Self {
        Self(Mutex::new(State { files: self.state().files.clone(), ..State::default() }))
    }

    /// Runs `change`, which may or may not take effect if the power fails in it.
    fn operate(&self, change: impl FnOnce(&mut State) -> io::Result<()>) -> io::Result<()> {
        let state = &mut *self.state();
        let dies = state.fails_at == Some(state.operations) && !state.is_dead;
        let takes_effect = !state.is_dead && (!dies || state.operations.is_multiple_of(2));
        state.operations += 1;
        state.is_dead |= dies;
        let result = if takes_effect { change(state) } else { Ok(()) };
        let bytes = state.files.values().map(|file| file.bytes.len()).sum();
        state.peak_bytes = state.peak_bytes.max(bytes);
        if state.is_dead { Err(io::Error::other("the power has failed")) } else { result }
    }

    /// With `power_lost`, unsynced sectors survive one by one. Without, only the process died.
    pub fn restart(&self, rng: &mut Rng, power_lost: bool) {
        let state = &mut *self.state();
        state.is_dead = false;
        state.is_full = false;
        state.fails_at = None;
        if !power_lost {
            return;
        }
        let removed = std::mem::take(&mut state.removed).into_iter();
        for (name, file) in removed.filter(|_| rng.bool()) {
            state.files.entry(name).or_insert(file);
        }
        for File { bytes, synced } in state.files.values_mut() {
            // Its own generator, so that how long a file is does not steer the rest of the run.
            let mut rng = rng.fork();
            let length = rng.usize(bytes.len().min(synced.len())..=bytes.len().max(synced.len()));
            let new = std::mem::replace(bytes, synced.clone());
            bytes.resize(length, if rng.bool() { 0 } else { 0x5a });
            let survival = rng.f32() * 1.5;
            for (old, new) in bytes.chunks_mut(SECTOR_BYTES).zip(new.chunks(SECTOR_BYTES)) {
                if rng.f32() < survival {
                    for (old, new) in old.iter_mut().zip(new) {
                        *old = *new;
                    }
                }
            }
            synced.clone_from(bytes);
        }
    }
}

impl State {
    pub fn is_sound(&self) -> bool {
        !self.is_full && self.fails_at.is_none()
    }
    fn file(&mut self, name: &str) -> io::Result<&mut File> {
        self.files.get_mut(name).ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Disk for LossyDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        Ok(self
            .state()
            .files
            .iter()
            .map(|(name, file)| (name.clone(), file.bytes.len() as u64))
            .collect())
    }

    fn read(&self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.copy_from_slice(&self.state().file(name)?.bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn append(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.operate(|state| {
            let taken = if state.is_full { bytes.len() / 2 } else { bytes.len() };
            state.files.entry(name.into()).or_default().bytes.extend(&bytes[..taken]);
            if state.is_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        self.operate(|state| state.file(name).map(|file| file.bytes.truncate(length as usize)))
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        self.operate(|state| state.file(name).map(|file| file.synced.clone_from(&file.bytes)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.operate(|state| {
            let file = state.files.remove(from).ok_or(io::ErrorKind::NotFound)?;
            state.files.insert(to.into(), file);
            Ok(())
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.operate(|state| {
            let file = state.files.remove(name).ok_or(io::ErrorKind::NotFound)?;
            state.removed.insert(name.into(), file);
            Ok(())
        })
    }
}
