//! Makes a log's files from a fuzzer's input, with the checksums that the fuzzer could not guess.
//!
//! The input is records, and between them the commands below, each a byte that is no record's tag.
//! All other bytes are skipped. The layout is that of docs/internals/log-format.md.

use super::Files;
use batonmq::internals::Record;

/// Ends the frame.
pub const FRAME: u8 = 0xf0;
/// Writes a mark.
pub const MARK: u8 = 0xf1;
/// Ends the file as a segment, and begins the next.
pub const SEGMENT: u8 = 0xf2;
/// Ends the file as a snapshot, and begins the segment of the same number.
pub const SNAPSHOT: u8 = 0xf3;
/// Writes the file `end`, which then covers all so far.
pub const END: u8 = 0xf4;
/// Adds the next 8 bytes to the frame, whether or not they are a record.
const RAW_RECORD: u8 = 0xf5;
/// Adds the next 8 bytes to the file, outside any frame.
const RAW_BYTES: u8 = 0xf6;
/// Writes a sound frame header with the next 8 bytes as its length and its records' checksum.
const RAW_FRAME_HEADER: u8 = 0xf7;
/// Changes the byte of the file at the next 2 bytes' offset, by XOR with the third.
const FLIP: u8 = 0xf8;
/// Cuts as many bytes off the file as the next byte says.
const CUT: u8 = 0xf9;
/// Gives the file the next 8 bytes as its number.
pub const RENUMBER: u8 = 0xfa;
/// Writes the file `end` with the next 16 bytes as its fields.
pub const RAW_END: u8 = 0xfb;
/// Begins the file again, with the next byte as its format and a wrong length of the one before.
const FORMAT: u8 = 0xfc;

const SALT: u32 = 0x5a17_5a17;

struct Builder {
    files: Files,
    number: u64,
    file: Vec<u8>,
    frame: Vec<u8>,
}

/// Returns the files that `input` describes, and shows `visit` each record.
pub fn build(mut input: &[u8], mut visit: impl FnMut(Record)) -> Files {
    let mut builder =
        Builder { files: Files::new(), number: 1, file: header(2, 0), frame: Vec::new() };
    while let [first, rest @ ..] = input {
        let before = input;
        if let Some(record) = Record::decode(&mut input) {
            builder.frame.extend_from_slice(&before[..before.len() - input.len()]);
            visit(record);
        } else {
            input = rest;
            builder.command(*first, &mut input);
        }
    }
    builder.end_file("log");
    builder.files
}

impl Builder {
    fn command(&mut self, command: u8, input: &mut &[u8]) {
        if (FRAME..=FORMAT).contains(&command) && command != RAW_RECORD {
            self.end_frame();
        }
        match command {
            MARK => self.put_frame_header([0; 8]),
            SEGMENT => {
                self.file = header(2, self.end_file("log"));
                self.number = self.number.wrapping_add(1);
            }
            SNAPSHOT => {
                self.end_file("snap");
                self.file = header(2, 0);
            }
            END => {
                let fields = [self.number, self.file.len() as u64].map(u64::to_le_bytes);
                self.files.insert("end".into(), with_checksum(fields.concat()));
            }
            RAW_RECORD => self.frame.extend(take::<8>(input)),
            RAW_BYTES => self.file.extend(take::<8>(input)),
            RAW_FRAME_HEADER => self.put_frame_header(take(input)),
            FLIP => {
                let [low, high, bits] = take(input);
                if let Some(byte) = self.file.get_mut(usize::from(u16::from_le_bytes([low, high])))
                {
                    *byte ^= bits;
                }
            }
            CUT => self.file.truncate(self.file.len().saturating_sub(take::<1>(input)[0].into())),
            RENUMBER => self.number = u64::from_le_bytes(take(input)),
            RAW_END => _ = self.files.insert("end".into(), with_checksum(take::<16>(input).into())),
            FORMAT => self.file = header(take::<1>(input)[0].into(), 0),
            _ => {}
        }
    }

    fn end_frame(&mut self) {
        if !self.frame.is_empty() {
            let checksum = u64::from(crc32fast::hash(&self.frame));
            self.put_frame_header((checksum << 32 | self.frame.len() as u64).to_le_bytes());
            self.file.append(&mut self.frame);
        }
    }

    fn put_frame_header(&mut self, fields: [u8; 8]) {
        let offset = (self.file.len() as u64).to_le_bytes();
        self.file.extend(fields);
        self.file.extend((crc32fast::hash([offset, fields].as_flattened()) ^ SALT).to_le_bytes());
    }

    /// Returns the file's length.
    fn end_file(&mut self, extension: &str) -> u64 {
        self.end_frame();
        self.files.insert(format!("{:012}.{extension}", self.number), self.file.clone());
        self.file.len() as u64
    }
}

fn header(format: u32, previous_bytes: u64) -> Vec<u8> {
    let words = [format, SALT].map(u32::to_le_bytes);
    with_checksum([b"batonmq\n", words.as_flattened(), &previous_bytes.to_le_bytes()].concat())
}

fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Takes a command's argument, with zeros for what the input lacks.
fn take<const N: usize>(input: &mut &[u8]) -> [u8; N] {
    [(); N].map(|()| input.split_off_first().copied().unwrap_or(0))
}

/// Returns the input that makes the frames of this file.
pub fn input_for(file: &[u8]) -> Vec<u8> {
    let mut rest = &file[header(2, 0).len()..];
    let mut input = Vec::new();
    while let Some(&[a, b, c, d, ..]) = rest.split_off(..12) {
        let records = rest.split_off(..u32::from_le_bytes([a, b, c, d]) as usize).unwrap();
        input.extend_from_slice(records);
        input.push(if records.is_empty() { MARK } else { FRAME });
    }
    input
}
