//! How MQTT bytes are carried: what a listener's URL means, and the layers between socket and shard.

mod url;

pub use url::ListenUrl;
