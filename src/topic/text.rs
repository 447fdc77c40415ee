//! The code points for which MQTT lets a receiver close the connection: 1.5.4 and 5.4.9.

const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// Returns whether `character` is a control character or a noncharacter.
pub fn is_disallowed(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{fdd0}'..='\u{fdef}')
        || u32::from(character) & 0xfffe == 0xfffe
}

/// Returns the first control character or noncharacter in `text`, which is UTF-8.
#[inline]
pub fn first_disallowed(text: &[u8]) -> Option<char> {
    if is_ascii_from(b' ', text) { None } else { search(text) }
}

#[inline(never)]
fn search(text: &[u8]) -> Option<char> {
    // Past ASCII, each of them starts with 0xC2, or with 0xEF or more.
    let may_start_one = |byte: u8| matches!(byte, ..b' ' | 0x7f | 0xc2 | 0xef..);
    let start = text.iter().position(|&byte| may_start_one(byte))?;
    let chunks = text[start..].utf8_chunks();
    chunks.flat_map(|chunk| chunk.valid().chars()).find(|&character| is_disallowed(character))
}

/// Returns whether every byte is from `lowest` to `~`. It checks eight bytes at a time.
#[inline(always)]
pub(super) fn is_ascii_from(lowest: u8, bytes: &[u8]) -> bool {
    let Some(last) = bytes.last_chunk::<8>() else {
        return bytes.iter().all(|byte| (lowest..=b'~').contains(byte));
    };
    // A byte that is too low or is 0xFF has its top bit set by the subtraction, and any other that
    // is too high by the addition. The lowest such byte gets no carry from a neighbour.
    let out_of_range = |chunk: &[u8; 8]| {
        let word = u64::from_ne_bytes(*chunk);
        word.wrapping_add(ONES) | word.wrapping_sub(ONES * u64::from(lowest))
    };
    let chunks = bytes.as_chunks::<8>().0;
    chunks.iter().fold(out_of_range(last), |seen, chunk| seen | out_of_range(chunk)) & (ONES * 0x80)
        == 0
}
