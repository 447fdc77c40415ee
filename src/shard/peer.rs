use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Where a connection comes from, and through which listener.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub address: IpAddr,
    pub port: u16,
    /// The number of its listener. The broker's own connections come through none.
    pub listener: Option<u16>,
    pub listener_port: u16,
    /// It comes from this machine.
    pub is_local: bool,
}

impl Peer {
    /// For the connections of the embedding program, and of bridges and webhooks.
    pub const EMBEDDED: Self = Self {
        address: IpAddr::V4(Ipv4Addr::LOCALHOST),
        port: 0,
        listener: None,
        listener_port: 0,
        is_local: true,
    };

    pub fn is_embedded(self) -> bool {
        self.listener.is_none()
    }

    pub fn socket_address(self) -> SocketAddr {
        (self.address, self.port).into()
    }
}
