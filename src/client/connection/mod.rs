//! One MQTT connection from the client's side, to a remote broker or to that of this process.

mod backoff;
mod error;
mod local;
mod negotiated;
mod poison;
mod poller;
mod remote;
mod settings;
mod stream;

pub use backoff::Backoff;
pub use error::ConnectionError;
pub use local::LocalConnection;
pub use negotiated::Negotiated;
pub use poison::PoisonDetector;
pub use poller::{Blocking, Poller, Wait, Waker};
pub use remote::RemoteConnection;
pub use settings::{ConnectSettings, InvalidConnect};
pub use stream::{PacketStream, StreamSocket};
