use super::wire::{self, PUBACK, PUBCOMP, PUBREC, PUBREL};
use super::{Connect, Packet, Properties, Publish, TIMEOUT};
use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

/// A blocking client that does only what it is told to.
pub struct Client<S = TcpStream> {
    pub stream: S,
    pub version: u8,
    pub session_present: bool,
    /// The properties of its CONNACK.
    pub properties: Properties,
    input: Vec<u8>,
    /// Packets that were read while it waited for another.
    skipped: VecDeque<Packet>,
    last_id: u16,
}

impl Client {
    pub fn dial(address: SocketAddr) -> TcpStream {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        stream
    }

    /// Opens the socket and sends nothing.
    pub fn open(address: SocketAddr, version: u8) -> Self {
        Self::over(Self::dial(address), version)
    }

    #[track_caller]
    pub fn connect(address: SocketAddr, connect: &Connect) -> Self {
        Self::try_connect(address, connect).expect("CONNACK's code")
    }

    #[track_caller]
    pub fn try_connect(address: SocketAddr, connect: &Connect) -> Result<Self, u8> {
        Self::open(address, connect.version).handshake(connect)
    }

    /// Closes the connection with a TCP reset.
    pub fn reset(self) {
        socket2::SockRef::from(&self.stream).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    }
}

impl<S: Read + Write> Client<S> {
    pub fn over(stream: S, version: u8) -> Self {
        Self {
            stream,
            version,
            session_present: false,
            properties: Properties::default(),
            input: Vec::new(),
            skipped: VecDeque::new(),
            last_id: 0,
        }
    }

    /// Sends CONNECT and reads CONNACK.
    #[track_caller]
    pub fn handshake(mut self, connect: &Connect) -> Result<Self, u8> {
        self.send(connect.encode());
        match self.next() {
            Packet::ConnAck { code: 0, session_present, properties } => {
                Ok(Self { session_present, properties, ..self })
            }
            Packet::ConnAck { code, .. } => Err(code),
            other => panic!("{other:?} came before CONNACK"),
        }
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write_all(bytes.as_ref()).and_then(|()| self.stream.flush()).unwrap();
    }

    #[track_caller]
    pub fn next(&mut self) -> Packet {
        self.try_next().expect("the broker closed the connection")
    }

    /// Returns the next packet, or `None` once the broker has closed the connection.
    #[track_caller]
    pub fn try_next(&mut self) -> Option<Packet> {
        self.skipped.pop_front().or_else(|| self.read())
    }

    #[track_caller]
    fn read(&mut self) -> Option<Packet> {
        loop {
            let mut rest = &self.input[..];
            if let Some(packet) = Packet::take(&mut rest, self.version) {
                self.input.drain(..self.input.len() - rest.len());
                return Some(packet);
            }
            let mut buffer = [0; 16 << 10];
            match self.stream.read(&mut buffer) {
                Ok(0) => return None,
                Ok(count) => self.input.extend(&buffer[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("no packet came"),
                Err(_) => return None,
            }
        }
    }

    /// Returns the first packet that `pick` accepts, and keeps those before it for `next`.
    #[track_caller]
    pub fn find<T>(&mut self, pick: impl Fn(&Packet) -> Option<T>) -> T {
        if let Some((at, found)) =
            self.skipped.iter().enumerate().find_map(|(at, p)| Some((at, pick(p)?)))
        {
            self.skipped.remove(at);
            return found;
        }
        loop {
            let Some(packet) = self.read() else { panic!("closed after {:?}", self.skipped) };
            match pick(&packet) {
                Some(found) => return found,
                None => self.skipped.push_back(packet),
            }
        }
    }

    /// Waits for an acknowledgement, and returns its reason code.
    #[track_caller]
    pub fn await_ack(&mut self, wanted: u8, wanted_id: u16) -> u8 {
        self.find(|packet| match *packet {
            Packet::Ack { kind, id, code, .. } if (kind, id) == (wanted, wanted_id) => Some(code),
            _ => None,
        })
    }

    pub fn next_id(&mut self) -> u16 {
        self.last_id = self.last_id % u16::MAX + 1;
        self.last_id
    }

    /// Goes through the whole flow of its QoS, and returns the reason code of PUBACK or PUBREC.
    #[track_caller]
    pub fn publish(&mut self, publish: Publish) -> u8 {
        let qos = publish.qos;
        let id = self.next_id();
        self.send(Publish { id, ..publish }.encode(self.version));
        let code =
            if qos == 0 { 0 } else { self.await_ack(if qos == 1 { PUBACK } else { PUBREC }, id) };
        if qos == 2 && code < 0x80 {
            self.send(wire::ack(PUBREL, id));
            self.await_ack(PUBCOMP, id);
        }
        code
    }

    /// Returns SUBACK's code.
    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, options: u8) -> u8 {
        self.subscribe_all(&[(filter, options)], &Properties::default())[0]
    }

    #[track_caller]
    pub fn subscribe_all(&mut self, filters: &[(&str, u8)], properties: &Properties) -> Vec<u8> {
        let id = self.next_id();
        self.send(wire::subscribe(self.version, id, filters, properties));
        self.find(|packet| {
            if let Packet::SubAck { codes, .. } = packet { Some(codes.clone()) } else { None }
        })
    }

    #[track_caller]
    pub fn unsubscribe(&mut self, filters: &[&str]) -> Vec<u8> {
        let id = self.next_id();
        self.send(wire::unsubscribe(self.version, id, filters));
        self.find(|packet| {
            if let Packet::UnsubAck { codes, .. } = packet { Some(codes.clone()) } else { None }
        })
    }

    /// Returns the next PUBLISH, and does not acknowledge it.
    #[track_caller]
    pub fn next_publish(&mut self) -> Publish {
        self.find(
            |packet| {
                if let Packet::Publish(publish) = packet { Some(publish.clone()) } else { None }
            },
        )
    }

    /// Returns the next PUBLISH, after completing the flow of its QoS.
    #[track_caller]
    pub fn receive(&mut self) -> Publish {
        let publish = self.next_publish();
        match publish.qos {
            0 => {}
            1 => self.send(wire::ack(PUBACK, publish.id)),
            _ => {
                self.send(wire::ack(PUBREC, publish.id));
                self.await_ack(PUBREL, publish.id);
                self.send(wire::ack(PUBCOMP, publish.id));
            }
        }
        publish
    }

    /// Returns once the broker has handled all that was sent before, with whatever came meanwhile.
    #[track_caller]
    pub fn ping(&mut self) -> &VecDeque<Packet> {
        self.send(wire::PINGREQ);
        self.find(|packet| (*packet == Packet::PingResp).then_some(()));
        &self.skipped
    }

    /// Reads until the broker closes, and returns the code of its DISCONNECT, if it sent one.
    #[track_caller]
    pub fn await_close(&mut self) -> Option<u8> {
        let mut code = None;
        while let Some(packet) = self.try_next() {
            assert_eq!(code, None, "{packet:?} followed DISCONNECT");
            if let Packet::Disconnect { code: sent, .. } = packet {
                code = Some(sent);
            }
        }
        code
    }

    /// Sends DISCONNECT, and waits until the broker has closed.
    #[track_caller]
    pub fn disconnect(mut self) {
        self.send(wire::DISCONNECT);
        self.await_close();
    }
}
