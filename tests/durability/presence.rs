//! Nobody is told of a connection that a crash could erase.

use super::mock_disk::{MockDisk, MockDiskBroker};
use crate::support::{Client, Connect, Packet, Publish, TIMEOUT};
use batonmq::{Broker, Connection, Observer};
use crossbeam_channel::{Sender, unbounded};
use std::sync::Arc;

#[test]
fn clean_subscriber_hears_of_a_connection_only_once_that_is_synced() {
    for qos in [0, 1] {
        let broker = MockDiskBroker::start("");
        let mut observer = broker.client("observer");
        observer.subscribe("$SYS/brokers/+/clients/device/+", qos);
        broker.disk.hold_syncs();
        let _device = broker.client("device");
        broker.disk.await_held_sync();
        broker.expect_silence(&observer);
        broker.disk.release_syncs();
        assert!(observer.receive().topic.ends_with("/connected"));
        assert!(broker.disk.state().has_synced("device"));
    }
}

#[test]
fn observer_hears_of_a_connection_only_once_that_is_synced() {
    /// Sends whether the disk had the connection when it was told of it.
    struct Checker(Arc<MockDisk>, Sender<bool>);

    impl Observer for Checker {
        fn connected(&mut self, client: &Connection) {
            let _ = self.1.send(self.0.state().has_synced(client.client_id()));
        }
    }

    let disk = Arc::<MockDisk>::default();
    let (sender, told) = unbounded();
    let builder = Broker::builder().listen("mqtt://127.0.0.1:0").threads(1);
    let broker = MockDiskBroker::launch(disk.clone(), builder.observer(Checker(disk, sender)));
    broker.disk.hold_syncs();
    let mut device = broker.client("device");
    broker.disk.await_held_sync();
    device.ping();
    broker.disk.release_syncs();
    assert_eq!(told.recv_timeout(TIMEOUT), Ok(true));
}

#[test]
fn connack_of_a_clean_session_waits_until_its_will_is_synced() {
    let broker = MockDiskBroker::start("");
    let mut device = Client::open(broker.address, 5);
    broker.disk.hold_syncs();
    device.send(Connect::new(5, "device").will(Publish::new("status", "last words", 1)).encode());
    broker.disk.await_held_sync();
    broker.expect_silence(&device);
    broker.disk.release_syncs();
    assert!(matches!(device.next(), Packet::ConnAck { code: 0, .. }));
    assert!(broker.disk.state().has_synced("last words"));
}
