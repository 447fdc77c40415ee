//! A broker inside a program, which publishes and subscribes through the handle.

use batonmq::{Broker, Message, QoS};
use std::error::Error;
use std::time::Duration;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let start = || Broker::builder().listen("mqtt://127.0.0.1:0").data_dir(folder.path()).start();

    let broker = start()?;
    println!("clients can connect to {}", broker.urls()[0]);
    let reading = Message::new("plant/boiler/temperature", "71.5")?;
    // At QoS 1 this returns when the retained message is on disk.
    broker.publish(&reading.with_qos(QoS::AtLeastOnce).with_retain(true))?;
    broker.shutdown()?;

    let broker = start()?;
    let mut readings = broker.subscribe("plant/#", QoS::AtLeastOnce)?;
    let kept = readings.receive_timeout(Duration::from_secs(60))?.ok_or("nothing was kept")?;
    println!("after a restart, {} is {}", kept.topic(), str::from_utf8(kept.payload())?);
    drop(readings);
    broker.shutdown()?;
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
