//! WebSocket frames as a plain stream of bytes: a packet may span frames, and a frame may hold many
//! packets. [MQTT-6.0.0-2]
//!
//! Payloads pass through as they come. tungstenite's own reader gathers whole frames, so a declared
//! length would allocate, and an idle connection would keep the largest buffer that it ever needed.

use super::{Fault, WebSocketRules, upgrade};
use std::io::Cursor;
use std::mem;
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
}

enum State {
    Request(Arc<WebSocketRules>),
    Header,
    Payload {
        opcode: OpCode,
        left: u64,
        mask: [u8; 4],
    },
    /// The client has sent Close.
    Closed,
}

impl WebSocket {
    pub fn new(rules: Arc<WebSocketRules>) -> Self {
        Self {
            state: State::Request(rules),
            partial: Vec::new(),
            fragmented: false,
            close_code: CLOSE_NORMAL,
        }
    }

    pub fn is_upgraded(&self) -> bool {
        !matches!(self.state, State::Request(_))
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
                    let before = self.partial.len();
                    self.partial.extend_from_slice(input);
                    let Some(length) = upgrade::answer(&self.partial, rules, reply)? else {
                        return Ok(());
                    };
                    (input, self.partial, self.state) =
                        (&input[length - before..], Vec::new(), State::Header);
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
            (_, None) => "a frame is not masked",
            (OpCode::Control(_), _) if !header.is_final || left > CONTROL_BYTES_MAX => {
                "a control frame is fragmented or too long"
            }
            (OpCode::Control(Control::Close), _) if left == 1 => "a Close has half a status code",
            _ if left >> 63 != 0 => "the top bit of a length is set",
            (OpCode::Data(data), _) if (data == Data::Continue) != self.fragmented => {
                "a fragment is out of place"
            }
            (opcode, Some(mask)) => {
                self.fragmented = if matches!(opcode, OpCode::Data(_)) {
                    !header.is_final
                } else {
                    self.fragmented
                };
                self.state = State::Payload { opcode, left, mask };
                return Ok(());
            }
        };
        Err(self.fail(CLOSE_PROTOCOL_ERROR, fault))
    }

    fn finish_frame(&mut self, opcode: OpCode, reply: &mut Vec<u8>) {
        if opcode == OpCode::Control(Control::Ping) {
            put_header(OpCode::Control(Control::Pong), self.partial.len(), reply);
            reply.extend_from_slice(&self.partial);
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
        put_header(OpCode::Data(Data::Binary), length, out);
    }

    pub fn close(&mut self, out: &mut Vec<u8>) {
        if !matches!(mem::replace(&mut self.state, State::Closed), State::Request(_)) {
            put_header(OpCode::Control(Control::Close), 2, out);
            out.extend(self.close_code.to_be_bytes());
        }
    }
}

fn put_header(opcode: OpCode, length: usize, out: &mut Vec<u8>) {
    // Writing to memory cannot fail.
    let _ = FrameHeader { opcode, ..FrameHeader::default() }.format(length as u64, out);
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
