//! A table of who is online that stays right while devices take over their own connections.
//!
//! It needs no delay and no comparison of times: for one client id, the end of the old connection is
//! always told before the start of the new one.

mod device;

use batonmq::{Broker, Config, Connection, Ending, Observer};
use device::Device;
use std::collections::BTreeSet;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

const DEVICES: usize = 20;
const RIVALS: usize = 4;
const ROUNDS: usize = 10;

/// The lock is for the table's readers. The observer's calls never overlap.
#[derive(Clone, Default)]
struct Online(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    client_ids: BTreeSet<String>,
    connects: u64,
    /// Calls that found the table in the state that they were to bring about.
    surprises: u64,
}

impl Observer for Online {
    fn connected(&mut self, client: &Connection) {
        let mut table = self.0.lock().unwrap();
        table.connects += 1;
        table.surprises += u64::from(!table.client_ids.insert(client.client_id().into()));
    }

    fn disconnected(&mut self, client: &Connection, _: &Ending) {
        let mut table = self.0.lock().unwrap();
        table.surprises += u64::from(!table.client_ids.remove(client.client_id()));
    }

    fn connection_lost(&mut self, client: &Connection, ending: &Ending) {
        self.disconnected(client, ending);
    }

    fn wants_messages(&self) -> bool {
        false
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let online = Online::default();
    let broker = Broker::builder()
        .config(Config::from_toml("storage = 'memory'")?)
        .listen("mqtt://127.0.0.1:0")
        .observer(online.clone())
        .start()?;

    // Each rival connects as every device again and again, over the others' open connections.
    let client_ids: BTreeSet<_> = (0..DEVICES).map(|number| format!("device-{number}")).collect();
    let connect = |client_id: &String| Device::connect(broker.addresses()[0], client_id, None);
    let rival = || {
        let mut held = Vec::new();
        for _ in 0..ROUNDS {
            held = client_ids.iter().map(connect).collect::<io::Result<_>>()?;
        }
        Ok(held)
    };
    let held = thread::scope(|scope| {
        let rivals = [(); RIVALS].map(|()| scope.spawn(rival));
        rivals.into_iter().map(|rival| rival.join().unwrap()).collect::<io::Result<Vec<_>>>()
    })?;

    // The observer runs a little behind the broker.
    let deadline = Instant::now() + Duration::from_secs(60);
    let is_right =
        |table: &Table| table.connects == broker.stats().admitted && table.client_ids == client_ids;
    while !is_right(&online.0.lock().unwrap()) {
        assert!(Instant::now() < deadline, "the table is wrong");
        thread::sleep(Duration::from_millis(5));
    }
    println!("after {} connections, all {DEVICES} devices are online", broker.stats().admitted);

    drop(held);
    broker.shutdown()?;
    let table = online.0.lock().unwrap();
    assert_eq!((table.client_ids.len(), table.surprises), (0, 0));
    println!("after the shutdown none is, and no call came out of order");
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
