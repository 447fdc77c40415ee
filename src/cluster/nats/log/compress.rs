//! Compresses appends. Each server writes each byte twice, which takes several times the CPU that LZ4
//! does, and a log repeats its topics and ids all the time.

use std::io;

/// The most that is compressed at once. LZ4 looks no further back, and four fit into an entry even if
/// they do not shrink.
pub const PIECE_BYTES_MAX: usize = 63 << 10;
/// A server spends about the same on any entry this small.
const PIECE_BYTES_MIN: usize = 1024;

/// Returns the piece's length and its LZ4 block, if those are smaller than the piece.
pub fn compress(piece: &[u8]) -> Option<Vec<u8>> {
    assert!(piece.len() <= PIECE_BYTES_MAX, "a reader would refuse it");
    let compressed =
        (piece.len() >= PIECE_BYTES_MIN).then(|| lz4_flex::block::compress_prepend_size(piece));
    compressed.filter(|compressed| compressed.len() < piece.len())
}

pub fn decompress(compressed: &[u8]) -> io::Result<Vec<u8>> {
    let decompress = || {
        let (length, block) = compressed.split_first_chunk()?;
        let length = Some(u32::from_le_bytes(*length) as usize);
        let mut piece = vec![0; length.filter(|&length| length <= PIECE_BYTES_MAX)?];
        let filled = lz4_flex::block::decompress_into(block, &mut piece).ok()?;
        (filled == piece.len()).then_some(piece)
    };
    let damage = || io::Error::new(io::ErrorKind::InvalidData, "an append cannot be decompressed");
    decompress().ok_or_else(damage)
}
