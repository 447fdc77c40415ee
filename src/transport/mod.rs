//! How MQTT bytes are carried: what a listener's URL means, and the layers between socket and shard.

mod certificates;
mod dial;
mod layers;
mod proxy;
mod tcp;
mod tls;
mod trust;
mod upgrade;
mod url;
mod websocket;

pub use certificates::{Renewal, ServerTls, TlsSettings};
pub use dial::{ClientLayers, Dialer};
pub use layers::{Fault, Layers, Progress, Stack};
pub use tcp::{TCP_TIMEOUT, has_input, set_tcp_timeout};
pub use trust::ClientTls;
pub use upgrade::WebSocketRules;
pub use url::ListenUrl;
