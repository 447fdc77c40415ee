//! WebSocket frames as a plain stream of bytes: a packet may span frames, and a frame may hold many
//! packets. [MQTT-6.0.0-2]
//!
//! Payloads pass through as they come. tungstenite's own reader gathers whole frames, so a declared
//! length would allocate, and an idle connection would keep the largest buffer that it ever needed.

use super::{Fault, WebSocketRules, upgrade};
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
    /// Of the page that opened it, to be checked again at a reload.
    pub origin: Option<Box<[u8]>>,
}

enum State {
    Request(Arc<WebSocketRules>),
    /// A client waits to be accepted with this key.
    Answer(Box<str>),
    Header,
    Payload {
        opcode: OpCode,
        left: u64,
        mask: [u8; 4],
    },
    /// The peer has sent Close.
    Closed,
}

impl WebSocket {
    pub fn new(rules: Arc<WebSocketRules>) -> Self {
        Self::starting(State::Request(rules), false)
    }

    /// Writes the request that opens it to `out`.
    pub fn client(host: &str, target: &str, out: &mut Vec<u8>) -> Self {
        Self::starting(State::Answer(upgrade::request(host, target, out).into()), true)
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
        !matches!(self.state, State::Request(_) | State::Answer(_))
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// Adds MQTT bytes to `plain`, and what WebSocket itself has to answer to `reply`.
    pub fn receive(
        &mut self,
        mut input: &[u8],
        plain: &mut Vec<u8>,
        reply: &mut Vec<u8>,
    ) -> Result<(), Fault> {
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
                    let accepted = upgrade::answer(&self.partial, rules, reply)?;
                    self.end_upgrade(accepted.as_ref().map(|request| request.length), &mut input);
                    self.origin = accepted.and_then(|request| request.origin);
                }
                State::Answer(accept) => {
                    self.partial.extend_from_slice(input);
                    let length = upgrade::check_answer(&self.partial, accept)?;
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
                    (input, *left) = (&input[count..], *left - count as u64);
                }
            }
        }
    }

    /// Leaves in `input` what follows the HTTP head, if that is whole and so has a `length`.
    fn end_upgrade(&mut self, length: Option<usize>, input: &mut &[u8]) {
        let beyond = length.map_or(0, |length| self.partial.len() - length);
        *input = &input[input.len() - beyond..];
        if length.is_some() {
            (self.partial, self.state) = (Vec::new(), State::Header);
        }
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Result<(), Fault> {
        let before = self.partial.len();
        self.partial.extend_from_slice(&input[..input.len().min(HEADER_BYTES_MAX)]);
        let mut cursor = Cursor::new(&self.partial);
        let (parsed, used) = (FrameHeader::parse(&mut cursor), cursor.position() as usize);
        let parsed = parsed.map_err(|error| self.fail(CLOSE_PROTOCOL_ERROR, &error.to_string()))?;
        let Some((header, left)) = parsed else {
            *input = &[];
            return Ok(());
        };
        *input = &input[used - before..];
        self.partial.clear();

        let fault = match (header.opcode, header.mask) {
            // [MQTT-6.0.0-1]
            (OpCode::Data(Data::Text), _) => {
                return Err(self.fail(CLOSE_UNSUPPORTED_DATA, "a text frame"));
            }
            _ if header.rsv1 || header.rsv2 || header.rsv3 => "a reserved bit is set",
            (_, None) if !self.is_client => "a frame is not masked",
            (_, Some(_)) if self.is_client => "a server's frame is masked",
            (OpCode::Control(_), _) if !header.is_final || left > CONTROL_BYTES_MAX => {
                "a control frame is fragmented or too long"
            }
            (OpCode::Control(Control::Close), _) if left == 1 => "a Close has half a status code",
            _ if left >> 63 != 0 => "the top bit of a length is set",
            (OpCode::Data(data), _) if (data == Data::Continue) != self.fragmented => {
                "a fragment is out of place"
            }
            (opcode, mask) => {
                self.fragmented = if matches!(opcode, OpCode::Data(_)) {
                    !header.is_final
                } else {
                    self.fragmented
                };
                self.state = State::Payload { opcode, left, mask: mask.unwrap_or_default() };
                return Ok(());
            }
        };
        Err(self.fail(CLOSE_PROTOCOL_ERROR, fault))
    }

    fn finish_frame(&mut self, opcode: OpCode, reply: &mut Vec<u8>) {
        if opcode == OpCode::Control(Control::Ping) {
            put_frame(OpCode::Control(Control::Pong), &self.partial, self.is_client, reply);
        }
        self.partial.clear();
        self.state =
            if opcode == OpCode::Control(Control::Close) { State::Closed } else { State::Header };
    }

    fn fail(&mut self, code: u16, why: &str) -> Fault {
        self.close_code = code;
        Fault(format!("WebSocket: {why}"))
    }

    /// Begins a frame for `length` bytes of MQTT.
    pub fn begin_frame(length: usize, out: &mut Vec<u8>) {
        put_header(OpCode::Data(Data::Binary), length, None, out);
    }

    /// A client's frame of MQTT bytes.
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

/// Leaves `mask` turned to where the next byte needs it.
fn unmask(bytes: &[u8], mask: &mut [u8; 4], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(bytes);
    let (words, rest) = out[start..].as_chunks_mut::<4>();
    let key = u32::from_ne_bytes(*mask);
    words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ key).to_ne_bytes());
    rest.iter_mut().zip(*mask).for_each(|(byte, key)| *byte ^= key);
    mask.rotate_left(bytes.len() % 4);
}
