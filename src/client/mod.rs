//! A synchronous MQTT client for any broker, which reconnects by itself.
//!
//! ```
//! use batonmq::client::{Client, Options};
//! use batonmq::{Message, QoS};
//! # let folder = tempfile::tempdir()?;
//! # let builder = batonmq::Broker::builder().listen("mqtt://127.0.0.1:0");
//! # let broker = builder.data_dir(folder.path()).start()?;
//! # let url = &broker.urls()[0];
//!
//! let client = Client::connect(Options::new(url))?;
//! client.subscribe("pumps/#", QoS::AtLeastOnce)?;
//! client.publish(&Message::new("pumps/7", "on")?.with_qos(QoS::AtLeastOnce))?;
//! assert_eq!(client.receive()?.payload(), b"on");
//! client.disconnect()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod connection;
mod embedded;
mod error;
mod handle;
mod inbox;
mod options;
mod packets;
mod properties;
mod requests;
mod worker;

pub(crate) use embedded::Embedded;
#[doc(hidden)]
pub use embedded::Subscription;
pub use error::Error;
pub use handle::Client;
pub use options::Options;
