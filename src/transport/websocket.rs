//! WebSocket frames as a plain stream of bytes: a packet may span frames, and a frame may hold many
//! packets. [MQTT-6.0.0-2]
//!
//! Payloads pass through as they come. tungstenite's own reader gathers whole frames, so a declared
//! length would allocate, and an idle connection would keep the largest buffer that it ever needed.

use super::upgrade::{self, UpgradeError};
use super::{TransportError, WebSocketRules};
use std::io::Cursor;
use std::sync::Arc;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

const HEADER_BYTES_MAX: usize = 14;
const CONTROL_BYTES_MAX: u64 = 125;
const CLOSE_NORMAL: u16 = 1000;
const CLOSE_PROTOCOL_ERROR: u16 = 1002;
const CLOSE_UNSUPPORTED_DATA: u16 = 1003;

pub struct WebSocket {
    state: State,
    /// The start of a request, of a frame's header, or of a control frame's payload.
    partial: Vec<u8>,
    /// A message has had its first frame and not its last.
    fragmented: bool,
    close_code: u16,
    /// A client masks what it sends, and a server does not.
    is_client: bool,
    /// The origin of the page that opened the connection. A reload checks it again.
    pub origin: Option<Box<[u8]>>,
}

enum State {
    Request(Arc<WebSocketRules>),
    /// A client waits for a response with this Sec-WebSocket-Accept key.
    Response(Box<str>),
    Header,
    Payload {
        opcode: OpCode,
        left: u64,
        mask: [u8; 4],
    },
    /// The peer has sent Close.
    Closed,
}

/// How a peer broke the WebSocket protocol.
#[derive(Debug, thiserror::Error)]
pub enum WebSocketError {
    #[error(transparent)]
    Upgrade(UpgradeError),
    #[error(transparent)]
    Header(Box<tungstenite::Error>),
    #[error("a text frame")]
    TextFrame,
    #[error("a reserved bit is set")]
    ReservedBit,
    #[error("a frame is not masked")]
    Unmasked,
    #[error("a server's frame is masked")]
    Masked,
    #[error("a control frame is fragmented or too long")]
    ControlFrame,
    #[error("a Close has half a status code")]
    CloseStatus,
    #[error("the top bit of a length is set")]
    Length,
    #[error("a fragment is out of place")]
    Fragment,
}

impl WebSocket {
    pub fn new(rules: Arc<WebSocketRules>) -> Self {
        Self::starting(State::Request(rules), false)
    }

    /// Starts a client's connection, and writes its upgrade request to `out`.
    pub fn client(host: &str, target: &str, out: &mut Vec<u8>) -> Self {
        Self::starting(State::Response(upgrade::request(host, target, out).into()), true)
    }

    fn starting(state: State, is_client: bool) -> Self {
        Self {
            state,
            partial: Vec::new(),
            fragmented: false,
            close_code: CLOSE_NORMAL,
            is_client,
            origin: None,
        }
    }

    pub fn is_upgraded(&self) -> bool {
        !matches!(self.state, State::Request(_) | State::Response(_))
    }

    pub fn buffered_bytes(&self) -> usize {
        self.partial.capacity() + self.origin.as_ref().map_or(0, |origin| origin.len())
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// Appends MQTT bytes to `plain`, and WebSocket's own responses to `reply`.
    pub fn receive(
        &mut self,
        mut input: &[u8],
        plain: &mut Vec<u8>,
        reply: &mut Vec<u8>,
    ) -> Result<(), TransportError> {
        loop {
            match &mut self.state {
                State::Payload { opcode, left: 0, .. } => {
                    let opcode = *opcode;
                    self.finish_frame(opcode, reply);
                }
                _ if input.is_empty() => return Ok(()),
                State::Closed => return Ok(()),
                State::Request(rules) => {
                    self.partial.extend_from_slice(input);
                    let accepted = upgrade::respond(&self.partial, rules, reply)
                        .map_err(WebSocketError::Upgrade)?;
                    self.end_upgrade(accepted.as_ref().map(|request| request.length), &mut input);
                    self.origin = accepted.and_then(|request| request.origin);
                }
                State::Response(accept) => {
                    self.partial.extend_from_slice(input);
                    let length = upgrade::check_response(&self.partial, accept)
                        .map_err(WebSocketError::Upgrade)?;
                    self.end_upgrade(length, &mut input);
                }
                State::Header => self.read_header(&mut input)?,
                State::Payload { opcode, left, mask } => {
                    let count = input.len().min(usize::try_from(*left).unwrap_or(usize::MAX));
                    let into = if matches!(opcode, OpCode::Data(_)) {
                        &mut *plain
                    } else {
                        &mut self.partial
                    };
                    unmask(&input[..count], mask, into);
                    input = &input[count..];
                    *left -= count as u64;
                }
            }
        }
    }

    /// Consumes the HTTP head from `input`. `length` is the head's length, if it is complete.
    fn end_upgrade(&mut self, length: Option<usize>, input: &mut &[u8]) {
        let beyond = length.map_or(0, |length| self.partial.len() - length);
        *input = &input[input.len() - beyond..];
        if length.is_some() {
            self.partial = Vec::new();
            self.state = State::Header;
        }
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Result<(), TransportError> {
        let before = self.partial.len();
        self.partial.extend_from_slice(&input[..input.len().min(HEADER_BYTES_MAX)]);
        let mut cursor = Cursor::new(&self.partial);
        let parsed = FrameHeader::parse(&mut cursor);
        let used = cursor.position() as usize;
        let parsed = parsed.map_err(|error| self.fail(WebSocketError::Header(Box::new(error))))?;
        let Some((header, left)) = parsed else {
            *input = &[];
            return Ok(());
        };
        *input = &input[used - before..];
        self.partial.clear();

        let error = match (header.opcode, header.mask) {
            // [MQTT-6.0.0-1]
            (OpCode::Data(Data::Text), _) => WebSocketError::TextFrame,
            _ if header.rsv1 || header.rsv2 || header.rsv3 => WebSocketError::ReservedBit,
            (_, None) if !self.is_client => WebSocketError::Unmasked,
            (_, Some(_)) if self.is_client => WebSocketError::Masked,
            (OpCode::Control(_), _) if !header.is_final || left > CONTROL_BYTES_MAX => {
                WebSocketError::ControlFrame
            }
            (OpCode::Control(Control::Close), _) if left == 1 => WebSocketError::CloseStatus,
            _ if left >> 63 != 0 => WebSocketError::Length,
            (OpCode::Data(data), _) if (data == Data::Continue) != self.fragmented => {
                WebSocketError::Fragment
            }
            (opcode, mask) => {
                if matches!(opcode, OpCode::Data(_)) {
                    self.fragmented = !header.is_final;
                }
                self.state = State::Payload { opcode, left, mask: mask.unwrap_or_default() };
                return Ok(());
            }
        };
        Err(self.fail(error))
    }

    fn finish_frame(&mut self, opcode: OpCode, reply: &mut Vec<u8>) {
        if opcode == OpCode::Control(Control::Ping) {
            put_frame(OpCode::Control(Control::Pong), &self.partial, self.is_client, reply);
        }
        self.partial.clear();
        self.state =
            if opcode == OpCode::Control(Control::Close) { State::Closed } else { State::Header };
    }

    /// Sets the status code of the Close frame that follows a bad frame.
    fn fail(&mut self, error: WebSocketError) -> TransportError {
        self.close_code = match error {
            WebSocketError::TextFrame => CLOSE_UNSUPPORTED_DATA,
            _ => CLOSE_PROTOCOL_ERROR,
        };
        error.into()
    }

    /// Begins a frame for `length` bytes of MQTT.
    pub fn begin_frame(length: usize, out: &mut Vec<u8>) {
        put_header(OpCode::Data(Data::Binary), length, None, out);
    }

    /// Writes a client's frame of MQTT bytes to `out`.
    pub fn masked_frame(payload: &[u8], out: &mut Vec<u8>) {
        put_frame(OpCode::Data(Data::Binary), payload, true, out);
    }

    pub fn close(&mut self, out: &mut Vec<u8>) {
        if self.is_upgraded() {
            let code = self.close_code.to_be_bytes();
            put_frame(OpCode::Control(Control::Close), &code, self.is_client, out);
        }
        self.state = State::Closed;
    }
}

fn put_frame(opcode: OpCode, payload: &[u8], is_masked: bool, out: &mut Vec<u8>) {
    let mut mask = [0; 4];
    if is_masked {
        // AWS-LC aborts where it has no entropy, and so never reports a failure.
        let _ = aws_lc_rs::rand::fill(&mut mask);
    }
    put_header(opcode, payload.len(), is_masked.then_some(mask), out);
    unmask(payload, &mut mask, out);
}

fn put_header(opcode: OpCode, length: usize, mask: Option<[u8; 4]>, out: &mut Vec<u8>) {
    // Writing to memory cannot fail.
    let _ = FrameHeader { opcode, mask, ..FrameHeader::default() }.format(length as u64, out);
}

/// Appends `bytes` to `out`, XORed with `mask`, and rotates `mask` to where the next byte needs it.
fn unmask(bytes: &[u8], mask: &mut [u8; 4], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(bytes);
    let (words, rest) = out[start..].as_chunks_mut::<4>();
    let key = u32::from_ne_bytes(*mask);
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ key).to_ne_bytes();
    }
    for (byte, key) in rest.iter_mut().zip(*mask) {
        *byte ^= key;
    }
    mask.rotate_left(bytes.len() % 4);
}
